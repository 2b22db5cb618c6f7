"""Letting one thread replace a sparse table's arrays while no other is using them."""

import contextlib
import threading
from collections.abc import Iterator


class GrowthLock:
    """Any number of threads may be `stepping`, or one `growing`, which goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._stepping: set[int] = set()
        self._waiting: set[int] = set()

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        me = threading.get_ident()
        try:
            with self._changed:
                self._changed.wait_for(lambda: not self._waiting)
                self._stepping.add(me)
            yield
        finally:
            with self._changed:
                self._stepping.discard(me)
                self._changed.notify_all()

    @contextlib.contextmanager
    def growing(self) -> Iterator[None]:
        me = threading.get_ident()
        with self._changed:
            try:
                self._waiting.add(me)
                self._changed.wait_for(lambda: not self._stepping)
                yield
            finally:
                self._waiting.discard(me)
                self._changed.notify_all()
