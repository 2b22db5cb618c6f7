"""Finding a GPU, fitting a job to it, and its memory, which Numba's simulator keeps on the host."""

import ctypes
from typing import Any

import numpy as np
from numba import config


def require_cuda() -> Any:
    """Return `numba.cuda`, or say why it cannot be used."""
    advice = 'backend="cuda" needs an NVIDIA GPU, its driver, and the cuda extra (numba-cuda)'
    try:
        from numba import cuda

        cuda.current_context()
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise RuntimeError(f"{advice}: {cause}") from error
    return cuda


def require_room(size: int, n_agents: int) -> None:
    """Refuse a job that the device's memory cannot hold."""
    context = require_cuda().current_context()
    if size > context.get_memory_info().free:
        getattr(context, "deallocations", []).clear()  # Numba frees lazily
    if size > (free := context.get_memory_info().free):
        raise MemoryError(
            f"{n_agents:,} agents need {size / 2**30:,.1f} GiB of GPU memory, "
            f"but {free / 2**30:,.1f} GiB is free"
        )


def grid(n_agents: int) -> tuple[int, int]:
    """Return blocks and threads. A warp's threads wait for each other, so few agents spread out."""
    processors = getattr(require_cuda().current_context().device, "MULTIPROCESSOR_COUNT", 1)
    threads = min(64, 1 << (n_agents // (8 * processors)).bit_length())
    return -(-n_agents // threads), threads


def allocate(size: int) -> tuple[Any, int]:
    """Return what keeps so many bytes on the device, and their address."""
    block = require_cuda().device_array(size, np.uint8)
    simulated = config.ENABLE_CUDASIM
    return block, block.ctypes.data if simulated else block.__cuda_array_interface__["data"][0]


def write(address: int, array: Any) -> None:
    _drive("cuMemcpyHtoD", ctypes.memmove, address, array.ctypes.data, array.nbytes)


def read(address: int, array: Any) -> None:
    _drive("cuMemcpyDtoH", ctypes.memmove, array.ctypes.data, address, array.nbytes)


def clear(address: int, size: int) -> None:
    _drive("cuMemsetD8", ctypes.memset, address, 0, size)


def _drive(name: str, simulation: Any, *arguments: int) -> None:
    """Call the driver itself: a copy through Numba's arrays holds the GIL for 0.3 ms."""
    if config.ENABLE_CUDASIM:
        simulation(*arguments)
        return
    from cuda.bindings import driver

    (status,) = getattr(driver, name)(*arguments)
    if status:
        raise RuntimeError(f"the GPU failed in {name}: {status.name}")
