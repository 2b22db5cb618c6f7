"""Where action values are kept. A state is an integer, whatever the observation was."""

from fastrl._core.mind import Fault, Mind
from fastrl._core.parts import Const, Part
from fastrl._core.rows import row_max
from fastrl._core.spans import Span, prefetch_all, window
from fastrl._core.td import nudge


class Scratch(Part):
    """A row of float64 for each agent to work in."""

    values: Span
    stride: Const  # whole cache lines, so that threads share none
    n_actions: Const

    def row(self, mind: Mind) -> Span:
        return window(self.values, mind.agent * self.stride, self.n_actions)

    def fill(self, mind: Mind, table: "Table", state: int) -> Span:
        """Return the row, holding a state's values."""
        row = self.row(mind)
        for action in range(self.n_actions):
            row[action] = table.value(mind, state, action)
        return row


class Table(Part):
    """What algorithms and policies ask of action values, however they are stored."""

    n_actions: Const

    def row(self, mind: Mind, state: int) -> Span:
        """Return the state's values, to be read before `row` is called again."""
        raise NotImplementedError

    def value(self, mind: Mind, state: int, action: int) -> float:
        raise NotImplementedError

    def update(self, mind: Mind, state: int, action: int, alpha: float, error: float) -> None:
        """Move a value by α · error."""
        raise NotImplementedError

    def best(self, mind: Mind, state: int, mask: Span) -> float:
        """Return the value of the best legal action."""
        return float(row_max(self.row(mind, state), mask))

    def ties(self, mind: Mind, state: int) -> int | None:
        """Return a bit for each best legal action, or None if the row has to be searched."""
        return None

    def notice(self, mind: Mind, state: int, action: int, old: float) -> None:
        """Take note that a value may have changed from `old`."""

    def sit(self, mind: Mind, seat: int) -> None:
        """See `Learner.sit`."""

    def anticipate(self, mind: Mind, state: int) -> None:
        """Start loading a row that will soon be needed."""


class Plain(Table):
    """One row a state."""

    q: Span  # [table, row, action]
    cells_per_value: Const  # 1
    far: Const  # too large for the cache

    def cell(self, state: int, action: int, which: int) -> int:
        """Return the index of one of the `cells_per_value` cells that add up to a value."""
        return state * self.n_actions + action

    def row(self, mind: Mind, state: int) -> Span:
        return window(self.q, mind.table + state * self.n_actions, self.n_actions)

    def value(self, mind: Mind, state: int, action: int) -> float:
        return float(self.q[mind.table + self.cell(state, action, 0)])

    def update(self, mind: Mind, state: int, action: int, alpha: float, error: float) -> None:
        for which in range(self.cells_per_value):
            self.update_cell(mind, self.cell(state, action, which), alpha, error)

    def update_cell(self, mind: Mind, cell: int, alpha: float, error: float) -> None:
        if not nudge(self.q, mind.table + cell, alpha / self.cells_per_value, error):
            mind.fault = Fault.NOT_FINITE.value

    def anticipate(self, mind: Mind, state: int) -> None:
        if self.far:
            prefetch_all(self.q, mind.table + state * self.n_actions, self.n_actions, 8)


class Tiled(Plain):
    """Tile coding (Sutton and Barto, section 9.5.4): a value is a sum over one row a tiling.

    A state packs a point's position on a grid so fine that no tile edge crosses its cells.
    """

    n_axes: Const
    bits: Const  # of a state, for each axis
    offsets: Span  # [axis, position, tiling]: what that axis adds to the index of a cell
    scratch: Scratch

    def cell(self, state: int, action: int, which: int) -> int:
        for axis in range(self.n_axes):
            position = (state >> axis * self.bits) & ((1 << self.bits) - 1)
            action += self.offsets[((axis << self.bits) + position) * self.cells_per_value + which]
        return action

    def row(self, mind: Mind, state: int) -> Span:
        return self.scratch.fill(mind, self, state)

    def value(self, mind: Mind, state: int, action: int) -> float:
        total = 0.0
        for which in range(self.cells_per_value):
            total += self.q[mind.table + self.cell(state, action, which)]
        return total


class Mean(Table):
    """The mean of two tables, which are the halves of one: a state has a twin in the second."""

    halves: Table
    twin: int  # added to a state
    scratch: Scratch

    def value(self, mind: Mind, state: int, action: int) -> float:
        first = self.halves.value(mind, state, action)
        return 0.5 * (first + self.halves.value(mind, state + self.twin, action))

    def row(self, mind: Mind, state: int) -> Span:
        return self.scratch.fill(mind, self, state)

    def anticipate(self, mind: Mind, state: int) -> None:
        self.halves.anticipate(mind, state)
        self.halves.anticipate(mind, state + self.twin)
