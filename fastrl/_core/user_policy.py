"""A user's policy as the routine that `SarsaOfPolicy` calls."""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastrl._core.jit.calls import routine
from fastrl._core.jit.interrupts import interrupts_deferred
from fastrl._core.jit.spans import INT, span_at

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
        array = numba.carray(_room(n_bytes), size, dtype)
        for index in range(size):
            array[index] = numbers[index]
        if is_tuple:
            return float(policy(to_fixed_tuple(array, size)) - first_action)
        return float(policy(array.reshape(shape)) - first_action)

    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(float64(int64, int64), **options)(adapted).overloads[int64, int64]


def relay_address() -> int:
    """Return a policy routine whose context holds a C function of a pointer and the numbers."""
    return routine(_relay, int64, int64)


def _relay(context: int, numbers_at: int) -> float:
    words = span_at(context, np.int64, 2, 1)
    return _call_c(words[0], words[1], numbers_at)


@intrinsic
def _call_c(typing: Any, address: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [INT, INT])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return float64(int64, int64, int64), emit


@intrinsic(prefer_literal=True)
def _room(typing: Any, n_bytes: Any) -> Any:
    """Return bytes on the stack, as allocating an array would take a tenth of a small update."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.alloca_once(builder, INT, n_bytes.literal_value // 8 + 1)
        return builder.bitcast(words, cgutils.voidptr_t)

    return types.voidptr(n_bytes), emit
