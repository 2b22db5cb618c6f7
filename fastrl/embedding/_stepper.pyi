from typing import Any

from numpy.typing import ArrayLike

from fastrl.embedding._entries import Entries
from fastrl.spaces.space import Space

class Stepper:
    _entries: Entries
    _learning: bool
    _dropped_error: Exception | None
    def _raise_dropped_error(self) -> None: ...
    def _connect(
        self, entries: Entries, observations: Space, actions: Space, lone: bool
    ) -> None: ...
    def _predict(self, observation: Any, mask: ArrayLike | None, agents: Any) -> Any: ...
    def act(
        self, observation: Any, mask: ArrayLike | None = None, agents: ArrayLike | None = None
    ) -> Any:
        """Choose an action, exploring. `observe` then learns from what it led to.

        Args:
            observation: A value of the observation space. For a population, a batch with one for
                each agent, or one for all.
            mask: `[action]`, true where an action is legal. For a population, also
                `[agent, action]`.
            agents: Which agents of a population to step: an index, indices, or a flag for each.
                By default all. With one index nothing is batched.

        Returns:
            A value of the action space, or a batch of them for a population.

        Raises:
            TypeError: An argument is not of the kind above.
            ValueError: An observation is outside its space, or a mask has the wrong shape or
                allows no action.
            RuntimeError: The agent is inside `learn`.
        """

    def observe(
        self,
        next_observation: Any,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        mask: ArrayLike | None = None,
        agents: ArrayLike | None = None,
        *,
        action: Any = None,
    ) -> None:
        """Learn from the outcome of the last `act`, given in Gymnasium's order.

        For a population each argument is a batch, or one value for all, and the whole batch is
        checked before any agent learns.

        Args:
            next_observation: The observation that the action led to.
            reward: A finite number.
            terminated: Whether the episode reached its end, so that nothing more can be earned.
            truncated: Whether it was cut short. The target then still uses the next state's value.
            mask: `[action]`, true where an action is legal in the next state.
            agents: Which agents of a population to step: an index, indices, or a flag for each.
                By default all. With one index nothing is batched.
            action: The action that was really taken, if it was not the one that `act` returned.

        Raises:
            TypeError: An argument is not of the kind above.
            ValueError: An observation is outside its space, a reward is not finite, or a mask has
                the wrong shape or allows no action in a state that is not terminal.
            RuntimeError: There was no `act` to learn from, or the agent is inside `learn`.
            DivergenceError: The update would not be finite, and was not made.
        """
