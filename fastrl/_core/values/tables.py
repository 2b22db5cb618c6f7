"""Where action values are kept. A state is an integer, whatever the observation was."""

import math

import numpy as np

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.choice import epsilon_greedy
from fastrl._core.jit.intrinsics import mul_no_fma, unlikely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.row_scan import row_max
from fastrl._core.jit.spans import Mask, Span, on_stack, prefetch_all, spaced, window
from fastrl._core.td import apply_update


class Scratch(Part):
    """A row of float64 for each agent to work in."""

    values: Span[float]
    stride: Const  # whole cache lines, so that threads share none
    n_actions: Const

    def row(self, agent: AgentState) -> Span[float]:
        # A vector load stalls after scalar stores to the same bytes. Gaps between a short row's
        # values force scalar loads, which LLVM then serves from registers.
        room = window(self.values, agent.index * self.stride, self.stride)
        return spaced(room, self.n_actions, 2 if self.n_actions < 8 else 1)

    def fill(self, agent: AgentState, table: "Table", state: int) -> Span[float]:
        """Return the row, holding a state's values."""
        row = self.row(agent)
        if self.n_actions >= 8:
            for action in range(self.n_actions):
                row[action] = table.value(agent, state, action)
            return row
        values = on_stack(self.values, 8)  # all reads first, as a write might alias them
        for action in range(self.n_actions):
            values[action] = table.value(agent, state, action)
        for action in range(self.n_actions):
            row[action] = values[action]
        return row


class Table(Part):
    """What algorithms and policies ask of action values, however they are stored."""

    n_actions: Const

    def row(self, agent: AgentState, state: int) -> Span[float]:
        """Return the state's values, to be read before `row` is called again."""
        raise NotImplementedError

    def value(self, agent: AgentState, state: int, action: int) -> float:
        raise NotImplementedError

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        """Move a value by α · error, and return it."""
        raise NotImplementedError

    def best(self, agent: AgentState, state: int, mask: Mask) -> float:
        """Return the value of the best legal action."""
        return np.float64(row_max(self.row(agent, state), mask))

    def choose(
        self, agent: AgentState, state: int, mask: Mask, epsilon: float, bits: np.uint64
    ) -> int:
        """Return an ε-greedy action."""
        return epsilon_greedy(self.row(agent, state), mask, epsilon, bits)

    def value_in_last_row(self, agent: AgentState, state: int, action: int) -> float:
        """Return a value of the state whose `row` was the last to be read."""
        return self.value(agent, state, action)

    def on_change(self, agent: AgentState, state: int, action: int, old: float, new: float) -> None:
        """Take note of a change that did not go through `update`."""

    def begin_chunk(self, agent: AgentState, worker_slot: int) -> None:
        """See `Learner.begin_chunk`."""

    def prefetch(self, agent: AgentState, state: int) -> None:
        """Start loading a row that will soon be needed."""


class Plain(Table):
    """One row a state."""

    q: Span[float]  # [table, row, action]
    cells_per_value: Const  # 1
    far: Const  # too large for the cache

    def cell(self, state: int, action: int, which: int) -> int:
        """Return the index of one of the `cells_per_value` cells that add up to a value."""
        return state * self.n_actions + action

    def cells(self, agent: AgentState) -> Span[float]:
        return window(self.q, agent.table, len(self.q) - agent.table)

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return window(self.cells(agent), state * self.n_actions, self.n_actions)

    def value(self, agent: AgentState, state: int, action: int) -> float:
        return np.float64(self.cells(agent)[self.cell(state, action, 0)])

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        return self.update_cell(agent, self.cell(state, action, 0), alpha, error)

    def update_cell(self, agent: AgentState, cell: int, alpha: float, error: float) -> float:
        value, written = apply_update(self.cells(agent), cell, alpha / self.cells_per_value, error)
        if not written:
            agent.fault = Fault.NOT_FINITE.value
        return value

    def prefetch(self, agent: AgentState, state: int) -> None:
        if self.far:
            prefetch_all(self.q, agent.table + state * self.n_actions, self.n_actions, 8)


class Summed(Plain):
    """Tile coding (Sutton and Barto, section 9.5.4): a value is a sum over one row a tiling."""

    scratch: Scratch

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return self.scratch.fill(agent, self, state)

    def value(self, agent: AgentState, state: int, action: int) -> float:
        q = self.cells(agent)
        one = other = -0.0  # two sums, so that each addition waits for half as many
        for which in range(self.cells_per_value):
            one, other = other, one + q[self.cell(state, action, which)]
        return one + other

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        """Work on copies, so that all cells move or none, and one test covers them."""
        q, share = self.cells(agent), mul_no_fma(alpha / self.cells_per_value, error)
        moved, total = on_stack(q, self.cells_per_value), 0.0
        for which in range(self.cells_per_value):
            moved[which] = q[self.cell(state, action, which)] + share
            total += moved[which]
        if unlikely(not math.isfinite(total)):
            agent.fault = Fault.NOT_FINITE.value
        else:
            for which in range(self.cells_per_value):
                q[self.cell(state, action, which)] = moved[which]
        return total

    def value_in_last_row(self, agent: AgentState, state: int, action: int) -> float:
        return self.scratch.row(agent)[action]


class Tiled(Summed):
    """A state packs a point's position on a grid so fine that no tile edge crosses its cells."""

    n_axes: Const
    bits: Const  # of a state, for each axis
    offsets: Span[int]  # [axis, position, tiling]: what that axis adds to the index of a cell

    def cell(self, state: int, action: int, which: int) -> int:
        first = 0
        for axis in range(self.n_axes):
            position = (state >> axis * self.bits) & ((1 << self.bits) - 1)
            first += self.offsets[((axis << self.bits) + position) * self.cells_per_value + which]
        return first + action


class Mean(Table):
    """The mean of two tables, which are the halves of one: each state has a row in both."""

    halves: Table
    second_table_offset: int  # added to a state
    scratch: Scratch

    def value(self, agent: AgentState, state: int, action: int) -> float:
        first = self.halves.value(agent, state, action)
        return 0.5 * (first + self.halves.value(agent, state + self.second_table_offset, action))

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return self.scratch.fill(agent, self, state)

    def prefetch(self, agent: AgentState, state: int) -> None:
        self.halves.prefetch(agent, state)
        self.halves.prefetch(agent, state + self.second_table_offset)
