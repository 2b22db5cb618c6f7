"""The fused loop as a CUDA kernel: one thread an agent, on the very rules that the CPU runs."""

import functools
from typing import Any

import numba
from numba import cuda

from fastrl._core.loop import advance
from fastrl._core.parts import PartType, part_at


@functools.cache
def kernel_for(run_type: PartType) -> Any:
    """Return the kernel for a type of `Run`, whose words lie at a device address."""

    @numba.njit(forceinline=True, error_model="numpy")
    def advance_one(address: int, agent: int, steps: int, episodes: int) -> int:
        return advance(part_at(run_type, address), 0, agent, agent + 1, steps, episodes)

    @cuda.jit
    def advance_all(address: int, n_agents: int, steps: int, episodes: int, status: Any) -> None:
        """`status` gets a fault, and whether any agent may not have its episodes yet."""
        for agent in range(cuda.grid(1), n_agents, cuda.gridsize(1)):
            result = advance_one(address, agent, steps, episodes)
            if result < 0:
                status[0] = result
            elif result > 0:
                status[1] = 1

    return advance_all
