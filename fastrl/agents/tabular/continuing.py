"""The algorithms that maximise the reward per step, for tasks that never end."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._core.tabular import average_reward
from fastrl.agents.allowed import Range
from fastrl.agents.linear.control import LinearAgent
from fastrl.agents.memory import Block
from fastrl.agents.options import Option


class _Undiscounted(Range):
    def __str__(self) -> str:
        return "1, as the reward per step has no discount"

    def describe(self) -> str:
        return ""


class DifferentialAgent(LinearAgent):
    """The base of the agents whose values are relative to the average reward R̄."""

    eta: Option[ArrayLike] = Option(
        default=0.02, allowed=Range(0), doc="The step size of R̄, as a multiple of α."
    )
    gamma = LinearAgent.gamma.replace(
        default=1.0, allowed=_Undiscounted(1, 1), doc="Nothing is discounted, so it must be 1."
    )

    _prefetchable = False

    @property
    def average_reward(self) -> Any:
        """The estimate R̄ of the reward per step, as a float or `[agent]`."""
        averages = self._unbatched(self._memory["average_reward"][:, 0])
        return averages.copy() if self.n_agents else float(averages)

    def _states_held(self) -> int:
        return 3

    def _own_blocks(self) -> dict[str, Block]:
        return {"average_reward": Block((self._count, 8), np.float64)}

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        return {
            "held_states": Block((lanes, 8), np.int64, self._state_bounds()),
            "held_actions": Block((lanes, 8), np.int64, (0, self._actions.size)),
            "held_rewards": Block((lanes, 8), np.float64),
        }

    def _rule_fields(self, memory: dict[str, Any]) -> dict[str, Any]:
        held = {name: memory[name] for name in self._episode_blocks(1)}
        return {"averages": memory["average_reward"], "eta": self._per_agent("eta"), **held}


class DifferentialQLearning(DifferentialAgent):
    """Differential Q-learning, which finds the highest reward per step, however it explores.

    After a step from s by a, with reward r, to s′, where γ = 1::

        δ = r − R̄ + γ max Q(s′, ·) − Q(s, a)
        Q(s, a) += α δ
        R̄ += η α δ

    After `terminated` the task goes on, with the next episode's first state as s′, as it does for
    `relative_value_iteration`. On `truncated` the next state's value is kept.

    Source: Wan, Naik and Sutton (2021).
    """

    _rule = average_reward.DifferentialQLearning


class DifferentialSarsa(DifferentialAgent):
    """Differential SARSA, which learns the values and the reward per step of its exploring policy.

    After a step from s by a, with reward r, to s′, where γ = 1::

        δ = r − R̄ + γ Q(s′, a′) − Q(s, a)
        Q(s, a) += α δ
        R̄ += η α δ

    After `terminated` the task goes on, with the next episode's first state as s′. On `truncated`
    the next state's value is kept.

    Source: Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd ed., section 10.3,
    whose β is η α.
    """

    _rule = average_reward.DifferentialSarsa
