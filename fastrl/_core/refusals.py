"""The errors that compiled code raises."""

import inspect
import warnings
from typing import Any


class CompiledError(Exception):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # With no Python caller this is one of `prange`'s threads, whose exceptions Numba drops.
        if (frame := inspect.currentframe()) and frame.f_back is None:
            message = f"a prange thread stopped early, and Numba drops its error: {self}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)


class Refused(CompiledError, ValueError):
    """A message and the values for its braces. Formatting in compiled code is slow to compile."""

    def __str__(self) -> str:
        return self.args[0].format(*self.args[1:])


class OutOfTurnError(CompiledError, RuntimeError):
    """`observe` came without an `act`."""


class DivergenceError(CompiledError, FloatingPointError, ValueError):
    """An update would have left an infinity or a NaN, and was not made."""
