"""The SARSA critic on its own: the values of a policy that the user gives."""

import contextvars
import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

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
from fastrl.agents.neural.base import Activation, NeuralAgent, Optimizer, Rate
from fastrl.agents.user_policy import GivenPolicy
from fastrl.backends import select
from fastrl.backends.env_pool import EnvPool
from fastrl.backends.job import Placement, length_of
from fastrl.embedding._network_batch import BatchCalls
from fastrl.envs.compile import spaces_of
from fastrl.spaces.network_inputs import InputLayout

# What one call of `learn` is about, which the critic itself does not keep.
_lesson: contextvars.ContextVar[tuple[InputLayout, GivenPolicy]] = contextvars.ContextVar("lesson")


class SarsaCritic(NeuralAgent):
    """A network from a state to one value for each action, fitted to a policy that you choose.

    It minimises ½ (q(s, a) − [r + γ q(s′, a′)])² with the target held fixed, where a′ is the action
    that the policy takes next. Inputs and rewards are not scaled. `weights` and `biases` are live:
    what is written into them is obeyed. `act` and `evaluate` play greedily on the values.

    Args:
        n_inputs: The numbers in a state. `for_env` counts them, one-hot for Discrete parts.
        n_actions: A count, or a finite Gymnasium space.
        hidden: The width of each hidden layer; `()` makes the network linear.
        activation: "tanh" or "relu".
        learning_rate: A number, or a schedule whose steps are transitions.
        gamma: The discount, from 0 to 1.
        optimizer: "adam" or "sgd".
        target_sync: If given, q(s′, a′) comes from a copy that is refreshed every so many updates.
        seed: For the first weights, and for what the envs and a Python policy draw in `learn`.
        batch_size: Fresh transitions in each update that `learn` makes.
        dtype: float32 or float64.
        n_agents: The size of a population, which adds a leading axis to every result.
            `learning_rate` and `gamma` may then hold one value for each.
        use_action_mask: Refuse actions that `info["action_mask"]` of a Gymnasium env forbids.
    """

    _scales, _output_gain = False, 1.0
    _settings: ClassVar = {"learning_rate": "alpha"}

    def __init__(
        self,
        n_inputs: int | spaces.Space[Any],
        n_actions: int | spaces.Space[Any],
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "tanh",
        learning_rate: Rate = 1e-3,
        gamma: ArrayLike = 0.99,
        optimizer: Optimizer = "adam",
        target_sync: int | None = None,
        seed: ArrayLike | None = None,
        *,
        batch_size: int = 1,
        dtype: DTypeLike = "float32",
        n_agents: int | None = None,
        use_action_mask: bool = False,
    ) -> None:
        name = type(self).__name__
        if isinstance(n_inputs, spaces.Space) or hasattr(n_inputs, "observation_space"):
            n_inputs = InputLayout(n_inputs).width
        if isinstance(n_actions, numbers.Number):
            n_actions = checks.count(f"{name}: n_actions", n_actions)
        shape = (checks.count(f"{name}: n_inputs", n_inputs, most=2**24),)
        super().__init__(
            InputLayout(spaces.Box(-np.inf, np.inf, shape)),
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
        size = self._options["batch_size"]
        self._finish(size, 2 * max(size, network_batch.ROWS))

    def predict(self, states: ArrayLike) -> NDArray[np.float64]:  # type: ignore[override]
        """Return `[batch, action]` values for `[batch, input]` states, or `[action]` for one."""
        return self._calls.predict(states)

    def update(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        next_actions: ArrayLike,
        terminated: ArrayLike,
    ) -> NDArray[np.float64]:
        """Take one step on a batch's mean loss, and return its TD errors from before the step.

        States are `[batch, input]`, and the rest `[batch]`; actions count from 0. An error is
        r + γ q(s′, a′) − q(s, a), with no q(s′, a′) where `terminated`. A bad batch, or a step that
        would diverge, raises and leaves the weights as they were.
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
        """Follow `policy(observation) -> action` in an env, and fit its action values.

        The policy sees the env's own observations. The network sees Discrete parts one-hot, if
        that makes `n_inputs` numbers. An `@njit` policy runs inside the fused loop. The other
        arguments are those of every agent's `learn`.
        """
        if not callable(policy):
            raise TypeError(
                f"policy must be a function (observation) -> action, got {policy!r:.80}"
            )
        length = length_of(steps, episodes, points)
        with EnvPool(env, self._agent_states) as envs:
            layout, plan = self._layout_of(envs.first), self._plan(envs.first, backend)
            given = GivenPolicy(policy, layout, self._actions, plan.backend == "compiled")
            token = _lesson.set((layout, given))
            try:
                with given.errors_raised():
                    return self._learn(
                        envs, plan, length, threads, progress, callback, not given.is_compiled
                    )
            finally:
                _lesson.reset(token)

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

    def _learner(self, placement: Placement) -> Learner:
        layout, policy = _lesson.get()
        memory = self._memory_for(placement.lanes or self._count, layout)
        return self._assemble(learners.SarsaOfPolicy, memory, layout, *policy.fields)

    def _greedy_in(self, plan: select.RunPlan) -> Learner:
        return self._greedy_by("critic", self._layout_of(plan.env))

    def _rebuild(self) -> None:
        learner = self._assemble(learners.Sarsa, self._memory, self._layout)
        self._plug(self, self._handle(learner, self._agent_states))
        updater = network_batch.Batches(
            learner.critic, schedules.rule_for(self.learning_rate), self._agent_states
        )
        predictor = self._architectures["critic"].build(
            self._memory, network_batch.ROWS, learns=False
        )
        self._calls = BatchCalls(updater, predictor, self._name, self.n_agents is None)
