"""The two forms in which compiled code gets an observation."""

import math
from typing import Any

import numpy as np

from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import span_at


class Indices(Part):
    """Observations that are rows of a table."""

    n_states: int

    def read(self, index: int, address: int) -> Any:
        return index

    def holds(self, observation: Any) -> bool:
        return bool(np.uint64(observation) < np.uint64(self.n_states))


class Vectors(Part):
    """Observations that are spans of float64."""

    n_inputs: Const

    def read(self, index: int, address: int) -> Any:
        return span_at(address, np.float64, self.n_inputs, 1)

    def holds(self, observation: Any) -> bool:
        finite = True
        for index in range(self.n_inputs):
            finite &= math.isfinite(observation[index])
        return finite
