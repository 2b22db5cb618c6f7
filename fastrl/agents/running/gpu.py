"""Finding a GPU, and moving arrays to it and back."""

from typing import Any

import numpy as np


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


class Mirror:
    """An array's copy on the device."""

    def __init__(self, array: Any) -> None:
        self._dtype, self._host = array.dtype, array.reshape(-1).view(np.uint8)
        self._device = require_cuda().device_array(array.nbytes, np.uint8)
        interface = getattr(self._device, "__cuda_array_interface__", None)
        # Numba's simulator keeps a device array in the host's memory.
        self.address = interface["data"][0] if interface else self._device.ctypes.data

    def upload(self) -> None:
        self._device.copy_to_device(self._host)

    def download(self) -> None:
        self._device.copy_to_host(self._host)

    def head(self) -> Any:
        """Return the first few thousand elements as they are on the device."""
        return self._device[: 4096 * self._dtype.itemsize].copy_to_host().view(self._dtype)


def download_whole(mirrors: list[Mirror]) -> None:
    """Bring arrays back together. Ctrl-C does not leave some of them old and some new."""
    try:
        for mirror in mirrors:
            mirror.download()
    except KeyboardInterrupt:
        download_whole(mirrors)
        raise
