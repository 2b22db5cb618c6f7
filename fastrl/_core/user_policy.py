"""A user's policy as the routine that `SarsaOfPolicy` calls."""

import functools
from typing import Any

import numba
import numpy as np
from numba import float64, int64
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastrl._core.jit.calls import call_c, compile_adapter, routine
from fastrl._core.jit.interrupts import interrupts_deferred
from fastrl._core.jit.intrinsics import stack_bytes
from fastrl._core.jit.spans import span_at

MOST_NUMBERS = 4096  # in an observation for `adapter`, which puts them on the stack


@functools.lru_cache(32)
@interrupts_deferred()
def adapter(policy: Any, form: str, shape: tuple[int, ...], dtype: Any, first_action: int) -> Any:
    """Compile a call of an `@njit` policy, whose observation is a "number", "tuple" or "array"."""
    size = int(np.prod(shape))
    n_bytes = size * np.dtype(dtype).itemsize
    is_number, is_tuple = form == "number", form == "tuple"

    def adapted(context: int, numbers_at: int) -> float:
        numbers = span_at(numbers_at, np.float64, size, 1)
        if is_number:
            return float(policy(int(numbers[0])) - first_action)
        array = numba.carray(stack_bytes(n_bytes), size, dtype)
        for index in range(size):
            array[index] = numbers[index]
        if is_tuple:
            return float(policy(to_fixed_tuple(array, size)) - first_action)
        return float(policy(array.reshape(shape)) - first_action)

    return compile_adapter(adapted, float64(int64, int64))


def relay_address() -> int:
    """Return a policy routine that calls `f(pointer, numbers)`. Its context holds f and pointer."""
    return routine(_relay, int64, int64)


def _relay(context: int, numbers_at: int) -> float:
    words = span_at(context, np.int64, 2, 1)
    return call_c(words[0], words[1], numbers_at)
