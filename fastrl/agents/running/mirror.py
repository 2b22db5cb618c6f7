"""Copies of arrays on a GPU, and moving their contents there and back."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from fastrl.agents.running import gpu

_ALIGNMENT = 256
_PIECE = 2**22  # bytes that a thread moves at a time
_LEAST_PIECES = 8  # fewer are not worth the threads and their buffers
_MOST_THREADS = 12


class Mirror:
    """One block of device memory with room for each array, as every allocation is slow."""

    def __init__(self, arrays: Iterable[Any], threads: int, n_agents: int) -> None:
        self._cuda, self._threads = gpu.require_cuda(), min(threads, _MOST_THREADS)
        self._arrays = _distinct(arrays)
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in self._arrays.values())
        *starts, size = accumulate(sizes, initial=0)
        self._starts = dict(zip(self._arrays, starts, strict=True))
        gpu.require_room(size, n_agents)
        self._block = self._cuda.device_array(size, np.uint8)

    def address(self, array: Any) -> int:
        """Return where an array's copy lies."""
        interface = getattr(self._block, "__cuda_array_interface__", None)
        # Numba's simulator keeps a device array in the host's memory.
        first = interface["data"][0] if interface else self._block.ctypes.data
        return first + self._starts[id(array)]

    def upload(self, arrays: Iterable[Any]) -> None:
        self._move(arrays, _up)

    def download(self, arrays: Iterable[Any]) -> None:
        self._move(arrays, _down)

    def head(self, array: Any, count: int) -> Any:
        """Return an array's first elements as they are on the device."""
        return self._remote(array, array[:count].nbytes).copy_to_host().view(array.dtype)

    def _remote(self, array: Any, size: int, start: int = 0) -> Any:
        start += self._starts[id(array)]
        return self._block[start : start + size]

    def _move(self, arrays: Iterable[Any], copy: Callable[..., None]) -> None:
        """The driver copies, and faults in new pages, on one core. Much data is spread over all."""
        flat = [
            (array, array.reshape(-1).view(np.uint8))
            for array in _distinct(arrays).values()
            if array.size
        ]
        if self._threads == 1 or sum(host.size for _, host in flat) < _LEAST_PIECES * _PIECE:
            for array, host in flat:
                copy(host, self._remote(array, host.size))
            return
        pieces = [
            (array, host[start : start + _PIECE], start)
            for array, host in flat
            for start in range(0, host.size, _PIECE)
        ]
        device = getattr(self._cuda.current_context().device, "id", 0)

        def move_share(thread: int, buffer: Any, stream: Any) -> None:
            with self._cuda.gpus[device]:
                for array, host, start in pieces[thread :: self._threads]:
                    copy(host, self._remote(array, host.size, start), buffer[: host.size], stream)

        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(move_share, range(self._threads), *self._staging))

    @cached_property
    def _staging(self) -> tuple[Any, list[Any]]:
        """A pinned buffer and a stream for each thread."""
        buffers = self._cuda.pinned_array((self._threads, _PIECE), np.uint8)
        return buffers, [self._cuda.stream() for _ in buffers]


def _distinct(arrays: Iterable[Any]) -> dict[int, Any]:
    return {id(array): array for array in arrays}


def _up(host: Any, remote: Any, buffer: Any = None, stream: Any = None) -> None:
    if buffer is None:
        remote.copy_to_device(host)
    else:
        buffer[:] = host
        remote.copy_to_device(buffer, stream)
        stream.synchronize()


def _down(host: Any, remote: Any, buffer: Any = None, stream: Any = None) -> None:
    if buffer is None:
        remote.copy_to_host(host)
    else:
        remote.copy_to_host(buffer, stream)
        stream.synchronize()
        host[:] = buffer
