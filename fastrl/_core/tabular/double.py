"""Double Q-learning (van Hasselt, 2010; Sutton and Barto, section 6.7)."""

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.intrinsics import low_half
from fastrl._core.jit.spans import Mask
from fastrl._core.random import draw
from fastrl._core.tabular.one_step import Tabular
from fastrl._core.td import td_error
from fastrl._core.values.tables import Table


class DoubleQLearning(Tabular):
    """It acts on `table`, the mean of the two `halves`."""

    halves: Table
    second_table_offset: int

    def learn(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        halves, bits = self.halves, draw(agent)
        # One random bit picks the half that learns.
        own = self.second_table_offset * low_half(bits >> np.uint64(63))
        next_value = 0.0
        if not terminated:  # it names the best next action, and the other half values that
            best = halves.choose(agent, state + own, mask, 0.0, bits)
            next_value = halves.value(agent, state + self.second_table_offset - own, best)

        previous, action = agent.state + own, agent.action
        old = halves.value(agent, previous, action)
        other = halves.value(agent, agent.state + self.second_table_offset - own, action)
        error = td_error(old, reward, agent.gamma, next_value)
        new = halves.update(agent, previous, action, self.step_size(agent, previous, action), error)
        self.table.on_change(agent, agent.state, action, 0.5 * (old + other), 0.5 * (new + other))

    def begin_chunk(self, agent: AgentState, worker_slot: int) -> None:
        self.halves.begin_chunk(agent, worker_slot)
        self.table.begin_chunk(agent, worker_slot)
