"""Double Q-learning (van Hasselt, 2010; Sutton and Barto, section 6.7)."""

import numpy as np

from fastrl._core.agent_state import Mind
from fastrl._core.jit.intrinsics import low_half
from fastrl._core.jit.spans import Span
from fastrl._core.random import draw
from fastrl._core.tabular.one_step import Tabular
from fastrl._core.td import td_error
from fastrl._core.values.tables import Table


class DoubleQLearning(Tabular):
    """It acts on `table`, the mean of the two `halves`."""

    halves: Table
    twin: int

    def learn(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        halves, bits = self.halves, draw(mind)
        own = self.twin * low_half(bits >> np.uint64(63))  # a coin picks the half that learns
        next_value = 0.0
        if not terminated:  # it names the best next action, and the other half values that
            best = halves.choose(mind, state + own, mask, 0.0, bits)
            next_value = halves.value(mind, state + self.twin - own, best)

        previous, action = mind.state + own, mind.action
        old = halves.value(mind, previous, action)
        other = halves.value(mind, mind.state + self.twin - own, action)
        error = td_error(old, reward, mind.gamma, next_value)
        new = halves.update(mind, previous, action, self.step_size(mind, previous, action), error)
        self.table.notice(mind, mind.state, action, 0.5 * (old + other), 0.5 * (new + other))

    def sit(self, mind: Mind, seat: int) -> None:
        self.halves.sit(mind, seat)
        self.table.sit(mind, seat)
