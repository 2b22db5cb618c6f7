"""Copies of arrays on a GPU, and moving their contents there and back.

The driver copies, and faults in new pages, on one core: about 4 GB a second. So large arrays are
cut into pieces, which threads pass through pinned buffers.
"""

import contextlib
import functools
import mmap
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate
from typing import Any

import numpy as np

from fastrl.backends.cuda import device

_ALIGNMENT = 256
_SMALLEST_PIECE, _LARGEST_PIECE = 2**20, 2**23  # bytes
_LEAST_PIECES = 6  # fewer are not worth the threads
_MOST_THREADS = 12
_pins = contextlib.ExitStack()


class Mirror:
    """One block of device memory with room for each array, as every allocation is slow."""

    def __init__(self, arrays: Iterable[Any], threads: int, n_agents: int) -> None:
        self._cuda, self._threads = device.require_cuda(), min(threads, _MOST_THREADS)
        self._arrays = _distinct(arrays)
        sizes = (-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT for array in self._arrays.values())
        *starts, size = accumulate(sizes, initial=0)
        self._block, first = device.allocate(size, n_agents)
        self._addresses = {key: first + at for key, at in zip(self._arrays, starts, strict=True)}
        self._device = device.current_device()
        self._pending: list[Future[None]] = []

    def address(self, array: Any) -> int:
        """Return where an array's copy lies."""
        return self._addresses[id(array)]

    @contextlib.contextmanager
    def with_threads(self) -> Iterator[None]:
        """Transfers happen inside this. No thread is left afterwards, which keeps `fork` safe."""
        with ThreadPoolExecutor(self._threads) as self._pool:
            yield

    def upload(self, arrays: Iterable[Any]) -> None:
        self._start(arrays, _upload)
        self._finish()
        # Clearing returns before it is done, and another thread's stream need not wait for it.
        self._cuda.synchronize()

    def download(self, arrays: Iterable[Any]) -> None:
        self._finish()
        self._start(arrays, _download)
        self._finish()

    def prepare(self, arrays: Iterable[Any]) -> None:
        """Start faulting in the pages that `download` will write, while the GPU works."""
        self._start(arrays, _touch)

    def _start(self, arrays: Iterable[Any], work: Callable[[Any, int, Any], None]) -> None:
        flat = [
            (array.reshape(-1).view(np.uint8), self.address(array))
            for array in _distinct(arrays).values()
            if array.size
        ]
        total = sum(host.size for host, _ in flat)
        if total < _LEAST_PIECES * _SMALLEST_PIECE:
            for host, address in flat:
                work(host, address, None)
            return
        size = min(max(total // (2 * self._threads), _SMALLEST_PIECE), _LARGEST_PIECE)
        pieces = [
            (host[start : start + size], address + start)
            for host, address in flat
            for start in range(0, host.size, size)
        ]
        buffers = _pinned_buffers(self._device)

        def do_share(thread: int) -> None:
            buffer = buffers.get()
            try:
                with device.on_device(self._device):
                    for host, address in pieces[thread :: self._threads]:
                        work(host, address, buffer[: host.size])
            finally:
                buffers.put(buffer)

        for thread in range(min(self._threads, len(pieces))):
            self._pending.append(self._pool.submit(do_share, thread))

    def _finish(self) -> None:
        while self._pending:
            self._pending[-1].result()
            self._pending.pop()


@functools.cache
def _pinned_buffers(device_id: int) -> "queue.SimpleQueue[Any]":
    """Pinning takes longer than a short run, so these are kept."""
    memory, buffers = np.ones((_MOST_THREADS, _LARGEST_PIECE), np.uint8), queue.SimpleQueue[Any]()
    _pins.enter_context(device.require_cuda().pinned(memory))
    for buffer in memory:
        buffers.put(buffer)
    return buffers


def _distinct(arrays: Iterable[Any]) -> dict[int, Any]:
    return {id(array): array for array in arrays}


def _upload(host: Any, address: int, buffer: Any) -> None:
    if not host.max():  # as a new agent's table is
        device.clear(address, host.size)
    elif buffer is None:
        device.write(address, host)
    else:
        buffer[:] = host
        device.write(address, buffer)


def _download(host: Any, address: int, buffer: Any) -> None:
    device.read(address, host if buffer is None else buffer)
    if buffer is not None:
        host[:] = buffer


def _touch(host: Any, address: int, buffer: Any) -> None:
    host[:: mmap.PAGESIZE] |= 0
