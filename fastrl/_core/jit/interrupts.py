"""Ctrl-C while Numba compiles or loads code.

Python raises `KeyboardInterrupt` wherever it happens to be. In a callback from LLVM or in a
finaliser it is dropped, and between two calls to LLVM it can leave an object to be freed twice.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from numba.core import event


class _Latch(event.Listener):
    """A signal handler that notes Ctrl-C, and a listener that ends the compilation if it may."""

    def __init__(self, stops: bool) -> None:
        self.pressed, self._stops = False, stops

    def __call__(self, number: int, frame: Any) -> None:
        self.pressed = True

    def on_start(self, _: Any) -> None:
        # Any pass can fail on a user's mistake, so Numba is ready for an exception here.
        if self.pressed and self._stops and _in_main_thread():
            raise KeyboardInterrupt

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until Numba's next compiler pass or the end of the block. Also a decorator.

    A program's own handler may not mean to stop, so it is always called at the end.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not _in_main_thread() or not callable(handler) or isinstance(handler, _Latch):
        yield
        return
    latch = _Latch(stops=handler is signal.default_int_handler)
    signal.signal(signal.SIGINT, latch)
    try:
        with event.install_listener("numba:run_pass", latch):
            yield
    except KeyboardInterrupt:  # it is raised again below, without Numba's hundred frames
        if not latch.pressed:
            raise
    finally:
        signal.signal(signal.SIGINT, handler)
        if latch.pressed:
            handler(signal.SIGINT, None)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
