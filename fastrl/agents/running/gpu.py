"""Finding a GPU, and moving arrays to it and back."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

_PIECE = 2**22  # bytes
_MOST_THREADS = 12
_staging_lock = threading.Lock()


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
    """An array's copy on the device.

    Large ones pass through pinned buffers on several threads. The driver alone would copy, and
    fault in fresh pages, on one.
    """

    def __init__(self, array: Any, threads: int) -> None:
        self._cuda, self._dtype = require_cuda(), array.dtype
        self._host = array.reshape(-1).view(np.uint8)
        self._device = self._cuda.device_array(max(1, array.nbytes), np.uint8)
        self._threads = min(threads, _MOST_THREADS, array.nbytes // (2 * _PIECE))
        interface = getattr(self._device, "__cuda_array_interface__", None)
        # Numba's simulator keeps a device array in the host's memory.
        self.address = interface["data"][0] if interface else self._device.ctypes.data

    def upload(self) -> None:
        self._move(upward=True)

    def download(self) -> None:
        self._move(upward=False)

    def head(self) -> Any:
        """Return the first few thousand elements as they are on the device."""
        return self._device[: 4096 * self._dtype.itemsize].copy_to_host().view(self._dtype)

    def _move(self, upward: bool) -> None:
        if self._threads < 2:
            if self._host.size:
                (self._device.copy_to_device if upward else self._device.copy_to_host)(self._host)
            return
        device = self._cuda.current_context().device.id

        def move_share(thread: int) -> None:
            with self._cuda.gpus[device]:
                buffer, stream = _staging(device, thread)
                for start in range(thread * _PIECE, self._host.size, self._threads * _PIECE):
                    host, remote = (
                        each[start : start + _PIECE] for each in (self._host, self._device)
                    )
                    staged = buffer[: host.size]
                    if upward:
                        staged[:] = host
                        remote.copy_to_device(staged, stream)
                    else:
                        remote.copy_to_host(staged, stream)
                    stream.synchronize()
                    if not upward:
                        host[:] = staged

        with _staging_lock, ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(move_share, range(self._threads)))


def download_whole(mirrors: list[Mirror]) -> None:
    """Bring arrays back together. Ctrl-C does not leave some of them old and some new."""
    try:
        for mirror in mirrors:
            mirror.download()
    except KeyboardInterrupt:
        download_whole(mirrors)
        raise


@functools.cache
def _staging(device: int, thread: int) -> tuple[Any, Any]:
    cuda = require_cuda()
    return cuda.pinned_array(_PIECE, np.uint8), cuda.stream()
