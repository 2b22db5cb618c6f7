"""From an observation to the integer that stands for it."""

from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.compiler import kernel, rule
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, span_at, window
from fastrl._core.learner import UNLIMITED


class Features(Part):
    """The observation is already an index."""

    def encode(self, observation: Any) -> int:
        return observation

    # The rest is for sparse tables, where a state is a row that depends on the agent.

    def state(self, agent: AgentState, observation: Any) -> int:
        return self.encode(observation)

    def number(self, agent: AgentState, state: int) -> int:
        """Return the index that the last observation has in its space, given its `state`."""
        return state

    def room(self, agent: AgentState) -> int:
        """See `Learner.room`."""
        return UNLIMITED

    def end_in_terminal(self, agent: AgentState) -> None:
        """Take note that the last observation was terminal, so that it needs no values."""

    def prefetch(self, agent: AgentState, observation: int, state: int) -> None:
        """Start loading what `state` will need for an observation."""


@rule
def grid_position(value: float, low: float, scale: float, last: float) -> int:
    """Return the cell along one axis that holds a value, or the nearest one."""
    position = (value - low) * scale
    position = position if position > 0.0 else 0.0
    return int(position if position < last else last)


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
            low, scale, last = self.low[axis], self.scales[axis], self.last_cells[axis]
            state += grid_position(observation[axis], low, scale, last) * self.place_values[axis]
        return state


@kernel
def encode_all(grid: Grid, vectors: Any, states: Any) -> None:
    values: Span[float] = span_at(vectors.ctypes.data, vectors, vectors.size, 1)
    for index in range(len(states)):
        states[index] = grid.encode(window(values, index * grid.n_inputs, grid.n_inputs))
