"""Finding a GPU, fitting a job to it, and its memory, which Numba's simulator keeps on the host."""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import config

_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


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


def current_device() -> int:
    """Return the number of the calling thread's GPU."""
    return int(getattr(require_cuda().current_context().device, "id", 0))


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """Use a GPU in this thread. A new thread would take the first, whichever its caller chose."""
    from numba import cuda  # `require_cuda` would claim memory on the first

    with cuda.gpus[device]:
        yield


def free_memory() -> int:
    """Return the bytes that can be allocated on the calling thread's GPU."""
    context = require_cuda().current_context()
    # Numba's own memory manager frees lazily. The simulator has none, and a plugin's may not.
    if pending := getattr(getattr(context, "memory_manager", None), "deallocations", None):
        pending.clear()
    return int(min(context.get_memory_info().free, sys.maxsize))  # the simulator's is infinite


def grid(n_agents: int) -> tuple[int, int]:
    """Return blocks and threads. A warp's threads wait for each other, so few agents spread out."""
    processors = getattr(require_cuda().current_context().device, "MULTIPROCESSOR_COUNT", 1)
    threads = min(64, 1 << (n_agents // (8 * processors)).bit_length())
    return -(-n_agents // threads), threads


def allocate(size: int, n_agents: int) -> tuple[Any, int]:
    """Return what keeps so many bytes on the device, and their address, or raise `MemoryError`.

    Only trying tells whether they fit: pooled memory, or that waiting to be freed, counts as used.
    """
    cuda = require_cuda()
    try:
        block = cuda.device_array(size, np.uint8)
    except cuda.cudadrv.driver.CudaAPIError as error:
        if error.code != _OUT_OF_MEMORY:
            raise
        raise MemoryError(
            f"{n_agents:,} agents need {size / 2**30:,.1f} GiB of GPU memory, "
            f"but {free_memory() / 2**30:,.1f} GiB is free"
        ) from None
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
