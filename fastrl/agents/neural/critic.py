"""The SARSA critic on its own: the values of a policy that the user gives."""

from __future__ import annotations

import dataclasses
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastrl._common import checks
from fastrl._core.entry import network_batch
from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl.agents import schedules
from fastrl.agents.base import Backend
from fastrl.agents.history import History
from fastrl.agents.neural.architecture import sparse_view
from fastrl.agents.neural.base import Activation, NeuralAgent, Optimizer, Rate
from fastrl.agents.user_policy import GivenPolicy
from fastrl.backends import select
from fastrl.backends.env_pool import EnvPool
from fastrl.backends.job import Placement, length_of
from fastrl.embedding._network_batch import BatchCalls
from fastrl.envs.compile import spaces_of
from fastrl.spaces.network_inputs import InputLayout


class SarsaCritic(NeuralAgent):
    """A network q from a state to one value for each action, fitted to a policy that you choose.

    Each update is a gradient step, with the target held fixed, on the mean of::

        ½ [r + γ q(s′, a′) − q(s, a)]²

    Here a′ is the action that the policy takes next, and q(s′, a′) is 0 on `terminated`. Inputs
    and rewards are not scaled. What is written into `weights` and `biases` is obeyed. `act` and
    `evaluate` play greedily on the values. A schedule's steps are transitions.

    Source: semi-gradient SARSA, in Sutton and Barto, *Reinforcement Learning: An Introduction*,
    2nd ed., section 10.1.

    Args:
        n_inputs: The numbers in a state. `for_env` counts them, one-hot for Discrete parts.
        n_actions: A count, or a finite Gymnasium space.
    """

    observation_space = NeuralAgent.observation_space.replace(
        doc="The states, as an unbounded `Box` of `n_inputs` numbers."
    )
    use_action_mask = NeuralAgent.use_action_mask.replace(
        doc='Whether to refuse actions that `info["action_mask"]` of a Gymnasium env forbids.'
    )

    _improves_policy, _scales, _output_gain = False, False, 1.0

    # Written out, as this class alone takes options by position.
    def __init__(
        self,
        n_inputs: int | spaces.Space[Any],
        n_actions: int | spaces.Space[Any],
        hidden: Sequence[int] = NeuralAgent.hidden.default,
        activation: Activation = NeuralAgent.activation.default,
        learning_rate: Rate = NeuralAgent.learning_rate.default,
        gamma: ArrayLike = NeuralAgent.gamma.default,
        optimizer: Optimizer = NeuralAgent.optimizer.default,
        target_sync: int | None = NeuralAgent.target_sync.default,
        seed: ArrayLike | None = NeuralAgent.seed.default,
        *,
        batch_size: int = NeuralAgent.batch_size.default,
        dtype: DTypeLike = NeuralAgent.dtype.default,
        n_agents: int | None = NeuralAgent.n_agents.default,
        use_action_mask: bool = NeuralAgent.use_action_mask.default,
    ) -> None:
        name = type(self).__name__
        if isinstance(n_inputs, spaces.Space) or hasattr(n_inputs, "observation_space"):
            n_inputs = InputLayout(n_inputs).width
        if isinstance(n_actions, numbers.Number):
            n_actions = checks.count(f"{name}: n_actions", n_actions)
        shape = (checks.count(f"{name}: n_inputs", n_inputs, most=2**24),)
        super().__init__(
            spaces.Box(-np.inf, np.inf, shape),
            n_actions,
            hidden=hidden,
            activation=activation,
            learning_rate=learning_rate,
            gamma=gamma,
            optimizer=optimizer,
            target_sync=target_sync,
            batch_size=batch_size,
            dtype=dtype,
            n_agents=n_agents,
            seed=seed,
            use_action_mask=use_action_mask,
        )

    def predict(self, states: ArrayLike) -> NDArray[np.float64]:  # type: ignore[override]
        """Return the value of each action.

        Args:
            states: `[batch, input]`, or `[input]` for one state.

        Returns:
            `[batch, action]`, or `[action]` for one state. A population adds a leading axis.

        Raises:
            ValueError: If `states` has the wrong shape, or a number that is not finite.
        """
        return self._calls.predict(states)

    def action_values(self, observation: Any) -> NDArray[np.float64]:
        """Return the value of each action, as `predict` does.

        Args:
            observation: One observation, or a batch.

        Returns:
            `[action]`, or `[observation, action]` for a batch. A population adds a leading axis.

        Raises:
            ValueError: If an observation is outside the space, or is not finite.
        """
        return self.predict(observation)

    def update(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        next_actions: ArrayLike,
        terminated: ArrayLike,
    ) -> NDArray[np.float64]:
        """Take one step on a batch's mean loss. After an error the weights are as they were.

        Args:
            states: `[batch, input]`.
            actions: `[batch]`, counted from 0.
            rewards: `[batch]`.
            next_states: `[batch, input]`.
            next_actions: `[batch]`, the actions that the policy takes in `next_states`.
            terminated: `[batch]`, true where the next state's value is 0.

        Returns:
            The TD errors from before the step, r + γ q(s′, a′) − q(s, a), as `[batch]`. A
            population adds a leading axis.

        Raises:
            ValueError: For a wrong shape, an action out of range or a number that is not finite.
            DivergenceError: If the step would not be finite.
        """
        return self._calls.update(
            self, states, actions, rewards, next_states, next_actions, terminated
        )

    def learn(  # type: ignore[override]
        self,
        env: Any,
        policy: Callable[[Any], Any],
        steps: float | None = None,
        *,
        episodes: float | None = None,
        points: int | None = None,
        backend: Backend = "auto",
        threads: int | None = None,
        progress: bool = False,
        callback: Callable[[Self, History], object] | None = None,
    ) -> History:
        """Follow a policy in an env, and fit its action values.

        Args:
            env: As in `Agent.learn`. The network sees the Discrete parts of its observations
                one-hot, if that makes `n_inputs` numbers.
            policy: A function from the env's own observation to an action. An `@njit` function
                runs inside the compiled loop.
            steps: The steps that each agent takes.
            episodes: The episodes that each agent finishes, in place of `steps`.
            points: As in `Agent.learn`.
            backend: As in `Agent.learn`.
            threads: As in `Agent.learn`.
            progress: As in `Agent.learn`.
            callback: As in `Agent.learn`.

        Returns:
            The `History` of the policy's own returns.

        Raises:
            ValueError: If the env's observations do not make `n_inputs` numbers, or the policy
                returns an action that is not legal.
            TypeError: If `policy` is not a function, or Numba cannot compile it for this env.
            DivergenceError: If an update is not finite.
        """
        if not callable(policy):
            raise TypeError(
                f"policy must be a function (observation) -> action, got {policy!r:.80}"
            )
        length = length_of(steps, episodes, points)
        with EnvPool(env, self._agent_states) as envs:
            layout, plan = self._layout_of(envs.first), self._plan(envs.first, backend)
            given = GivenPolicy(policy, layout, self._actions, plan.backend == "compiled")
            learner = functools.partial(self._learner_of, given, layout)
            with given.errors_raised():
                return self._learn(
                    learner, envs, plan, length, threads, progress, callback, not given.is_compiled
                )

    def _build(self) -> None:
        size = self._options["batch_size"]
        rows = 2 * max(size, network_batch.ROWS)
        self._allocate_networks(self._critic_architecture(), capacity=size, rows=rows)

    def _layout_of(self, env: Any) -> InputLayout:
        """The critic knows only its number of inputs, so each env's space is read anew."""
        space, width = spaces_of(env)[0], self._layout.width
        layout = InputLayout(space)
        if layout.width == width:
            return layout
        if layout.space.n_inputs != width:
            raise ValueError(
                f"the env's observation_space {layout.space.gym} makes {layout.width} "
                f"inputs, but the critic has n_inputs={width}"
            )
        return InputLayout(space, one_hot=False)

    def _plan(self, env: Any, backend: str) -> select.RunPlan:
        space, masked = self._layout_of(env).space, self._options["use_action_mask"]
        plan = select.choose(env, space, self._actions, masked, backend)
        if plan.compiled is None:
            return plan
        return plan._replace(compiled=dataclasses.replace(plan.compiled, users_code=True))

    def _learner_of(self, given: GivenPolicy, layout: InputLayout, placement: Placement) -> Learner:
        memory = self._memory_for(placement.lanes or self._count, layout)
        policy, context, refused = given.fields
        fields = {"policy": policy, "context": context, "refused": refused}
        if layout.n_entries:
            architecture, rows = self._architectures["critic"], 2 * self.batch_size
            fields["critic"] = architecture.build(self._memory, rows, True, layout.n_entries)
        return self._assemble(learners.SarsaOfPolicy, memory, layout, **fields)

    def _greedy_in(self, plan: select.RunPlan) -> Learner:
        return self._greedy_by("critic", self._layout_of(plan.env))

    def _rebuild(self) -> None:
        learner = self._assemble(learners.Sarsa, self._memory, self._layout)
        self._connect_to(self, self._handle(learner, self._agent_states))
        updater = network_batch.Batches(
            network=learner.critic,
            sparse=sparse_view(learner.critic, 2 * network_batch.ROWS),
            alpha=schedules.rule_for(self.learning_rate),
            agent_states=self._agent_states,
        )
        predictor = self._architectures["critic"].build(
            self._memory, network_batch.ROWS, learns=False
        )
        self._calls = BatchCalls(updater, predictor, self._name, self.n_agents is None)
