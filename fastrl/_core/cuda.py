"""The fused loop as a CUDA kernel: one thread an agent, on the very rules that the CPU runs."""

import functools
from typing import Any

import numba
import numpy as np
from numba import cuda

from fastrl._core.jit.parts import PartType, part_from
from fastrl._core.jit.spans import span_at
from fastrl._core.loop import advance


@functools.cache
def kernel_for(run_type: PartType) -> Any:
    """Return the kernel for a type of `Run`, which is given as its words.

    As arguments they cost nothing to read, where memory would be read again at every step.
    """

    @numba.njit(forceinline=True, error_model="numpy")
    def advance_one(words: Any, agent: int, steps: int, episodes: int, status: int) -> None:
        result = advance(part_from(run_type, words), 0, agent, agent + 1, steps, episodes)
        if result:
            span_at(status, np.int64, 2, 1)[int(result > 0)] = result

    @cuda.jit
    def advance_all(words: Any, n_agents: int, steps: int, episodes: int, status: int) -> None:
        """The two words at `status` get a fault, and whether any agent may want more steps."""
        agent = cuda.grid(1)
        if agent < n_agents:
            advance_one(words, agent, steps, episodes, status)

    return advance_all


@numba.njit(forceinline=True)
def _copy_word(target: int, source: int) -> None:
    span_at(target, np.int64, 1, 1)[0] = span_at(source, np.int64, 1, 1)[0]


@cuda.jit
def gather(target: int, source: int, count: int, stride: int) -> None:
    """Copy `count` words, which lie `stride` bytes apart, to lie side by side."""
    index = cuda.grid(1)
    if index < count:
        _copy_word(target + 8 * index, source + stride * index)
