"""The lock on `np.random` and `random`, which all threads of a process share."""

import math
import os
import threading
import time
from collections import deque

_SECONDS = 0.1  # that a turn lasts while others wait, and that they wait for a callback


class FairLock:
    """A fair, re-entrant lock.

    A run keeps the lock between two `with` blocks, so that its callback cannot draw from another
    run's generators. That callback may be waiting for the other run, so an idle lock soon expires.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()
        self._owner: int | None = None
        self._depth, self._taken, self._expires = 0, 0.0, 0.0

    @property
    def is_wanted(self) -> bool:
        return bool(self._queue)

    def __enter__(self) -> None:
        me = threading.get_ident()
        with self._changed:
            if self._queue and time.monotonic() > self._taken + _SECONDS:
                self.give_up()
            if self._owner != me:
                self._wait(me)
            self._depth, self._expires = self._depth + 1, math.inf

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._expires = time.monotonic() + _SECONDS

    def give_up(self) -> None:
        """End this thread's turn, if it has one that is idle."""
        if self._owner == threading.get_ident():
            with self._changed:
                if self._owner == threading.get_ident() and not self._depth:
                    self._owner, self._expires = None, 0.0
                    self._changed.notify_all()

    def _wait(self, me: int) -> None:
        self._queue.append(me)
        try:
            while self._queue[0] != me or time.monotonic() < self._expires:
                self._changed.wait(_SECONDS / 4)
        finally:
            self._queue.remove(me)
        self._owner, self._taken = me, time.monotonic()

    def _after_fork(self) -> None:
        self._changed, self._queue = threading.Condition(), deque()
        if self._owner != threading.get_ident():
            self._owner, self._depth, self._expires = None, 0, 0.0


turns = FairLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=turns._after_fork)
