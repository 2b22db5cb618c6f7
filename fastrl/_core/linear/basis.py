"""The feature vector x(s) of a state: a dense row, or a list of its nonzero entries."""

import math
from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.envs.user import flatten
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span, window
from fastrl._core.linear.functions import UserFunction


class Basis(Part):
    """A table: each state has one feature of its own, which is 1."""

    features: Features

    def encode(self, agent: AgentState, observation: Any) -> int:
        return self.features.encode(observation)

    def entries(self, agent: AgentState, state: int) -> tuple[int, int]:
        """Return the range of positions that `entry` takes for this state."""
        return 0, 1

    def entry(self, state: int, position: int) -> tuple[int, float]:
        """Return the index and the value of a nonzero feature."""
        return state, 1.0

    def row(self, agent: AgentState, state: int) -> Span[float]:
        """Return all the features, padded with zeros to whole blocks, if they are kept so."""
        raise NotImplementedError


class DenseBasis(Basis):
    values: Span[float]  # [state, feature]
    stride: int

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return window(self.values, state * self.stride, self.stride)


class SparseBasis(Basis):
    """Compressed sparse rows."""

    offsets: Span[int]
    indices: Span[int]
    values: Span[float]

    def entries(self, agent: AgentState, state: int) -> tuple[int, int]:
        return self.offsets[state], self.offsets[state + 1]

    def entry(self, state: int, position: int) -> tuple[int, float]:
        return self.indices[position], self.values[position]


class TileBasis(Basis):
    """One tile of each tiling. A state is packed as for `tables.Tiled`."""

    offsets: Span[int]  # [axis, position, tiling]
    n_axes: int
    bits: int
    tilings: int

    def entries(self, agent: AgentState, state: int) -> tuple[int, int]:
        return 0, self.tilings

    def entry(self, state: int, position: int) -> tuple[int, float]:
        index = 0
        for axis in range(self.n_axes):
            place = (axis << self.bits) + ((state >> axis * self.bits) & ((1 << self.bits) - 1))
            index += self.offsets[place * self.tilings + position]
        return index, 1.0


class Computed(Basis):
    """What a function gave for a lane's last few observations. A state is a slot in that ring."""

    function: UserFunction
    observations: Span[float]  # [lane, slot, number]
    values: Span[float]  # [lane, slot, position]
    indices: Span[int]  # likewise, unless `n_listed` is 0
    counts: Span[int]  # [lane, slot]
    newest: Span[int]  # [lane, 8]: the last slot that was filled, and whether any has been
    n_slots: int
    stride: int
    n_features: int
    n_listed: int  # 0 if the function gives all values, 1 for indices, 2 for indices and values

    def encode(self, agent: AgentState, observation: Any) -> int:
        """An observation that comes twice, to `observe` and then to `act`, is computed once."""
        newest, size = self.newest[8 * agent.lane], self.function.n_numbers
        state = newest + 1 if newest + 1 < self.n_slots else 0
        slot = agent.lane * self.n_slots + state
        numbers = window(self.observations, slot * size, size)
        last = window(self.observations, (slot - state + newest) * size, size)
        flatten(observation, numbers, 0)
        same = self.newest[8 * agent.lane + 1] != 0
        for index in range(size):
            same &= numbers[index] == last[index]
        if same or unlikely(agent.fault != 0):
            return newest
        values = window(self.values, slot * self.stride, self.stride)
        indices = (
            window(self.indices, slot * len(values), len(values)) if self.n_listed else self.counts
        )
        self.counts[slot] = self.tidy(self.function.call(numbers, values, indices), values, indices)
        if unlikely(self.counts[slot] < 0):
            self.counts[slot] = 0
            for position in range(self.stride):
                values[position] = 0.0
                if self.n_listed:
                    indices[position] = 0
            self.function.refuse(agent, numbers, indices)
            return newest
        self.newest[8 * agent.lane], self.newest[8 * agent.lane + 1] = state, 1
        return state

    def tidy(self, count: int, values: Span[float], indices: Span[int]) -> int:
        """Drop listed zeros, and return how many entries are left, or -1 if any is invalid."""
        if not (0 <= count <= self.stride if self.n_listed else count == self.n_features):
            return -1
        kept, valid = 0, True
        if not self.n_listed:
            for position in range(count):
                valid &= math.isfinite(values[position])
            return count if valid else -1
        for position in range(count):
            index, value = indices[position], 1.0 if self.n_listed == 1 else values[position]
            valid &= (index >= 0) & (index < self.n_features) & math.isfinite(value)
            indices[kept], values[kept] = index, value
            kept += value != 0.0
        return kept if valid else -1

    def entries(self, agent: AgentState, state: int) -> tuple[int, int]:
        slot = agent.lane * self.n_slots + state
        return slot * self.stride, slot * self.stride + self.counts[slot]

    def entry(self, state: int, position: int) -> tuple[int, float]:
        return self.indices[position], self.values[position]

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return window(self.values, (agent.lane * self.n_slots + state) * self.stride, self.stride)
