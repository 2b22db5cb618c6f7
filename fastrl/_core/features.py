"""From an observation to the integer that stands for it."""

from typing import Any

from fastrl._core.jit.compiler import kernel
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, span_at, window


class Features(Part):
    """The observation is already an index."""

    def encode(self, observation: Any) -> int:
        return observation


class Grid(Features):
    """The cell of a grid that holds a vector, or the nearest one."""

    low: Span[float]
    scales: Span[float]  # cells to a unit
    last_cells: Span[float]  # as floats
    place_values: Span[int]
    n_inputs: Const

    def encode(self, observation: Any) -> int:
        state = 0
        for axis in range(self.n_inputs):
            last = self.last_cells[axis]
            position = (observation[axis] - self.low[axis]) * self.scales[axis]
            position = position if position > 0.0 else 0.0
            state += int(position if position < last else last) * self.place_values[axis]
        return state


@kernel
def encode_all(grid: Grid, vectors: Any, states: Any) -> None:
    values: Span[float] = span_at(vectors.ctypes.data, vectors, vectors.size, 1)
    for index in range(len(states)):
        states[index] = grid.encode(window(values, index * grid.n_inputs, grid.n_inputs))
