"""A user's function of the observation, which gives features or a policy, behind a C pointer.

It is called as f(context, request). The request is five words: the address and the count of the
observation's numbers, where to write values, where to write indices, and the room for each. The
result is how many were given, or -1. An observation that is a row is one number.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import float64, int64
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.envs.user import flatten
from fastrl._core.jit.calls import call_c
from fastrl._core.jit.compiler import function_address
from fastrl._core.jit.interrupts import interrupts_deferred
from fastrl._core.jit.intrinsics import stack_bytes
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span, address_of, on_stack, span_at


class UserFunction(Part):
    address: int
    explainer: int  # runs it in Python, and keeps the error that says what is wrong
    context: int
    n_numbers: int

    def call(self, numbers: Span[float], values: Span[float], indices: Span[int]) -> int:
        return self.request(self.address, numbers, values, indices)

    def refuse(self, agent: AgentState, numbers: Span[float], indices: Span[int]) -> None:
        """Stop an agent for which `call` failed, or gave something invalid."""
        self.request(self.explainer, numbers, numbers, indices)
        agent.fault = Fault.FUNCTION_FAILED.value

    def request(
        self, address: int, numbers: Span[float], values: Span[float], indices: Span[int]
    ) -> int:
        words = on_stack(indices, 5)
        words[0], words[1], words[2] = address_of(numbers), len(numbers), address_of(values)
        words[3], words[4] = address_of(indices), len(values)
        return int(call_c(address, self.context, address_of(words)))


def identity_address() -> int:
    """Return the function for observations that themselves list the active features."""
    return function_address(_copy_indices, (int64, int64))


def _copy_indices(context: int, request: int) -> float:
    words = span_at(request, np.int64, 5, 1)
    numbers = span_at(words[0], np.float64, words[1], 1)
    indices = span_at(words[3], np.int64, words[4], 1)
    for position in range(len(numbers)):
        number = numbers[position]
        indices[position] = (
            int(number) if abs(number) < 2**53 and number == math.floor(number) else -1
        )
    return float(len(numbers))


@interrupts_deferred()
def adapter(
    function: Any, form: str, shape: tuple[int, ...], dtype: Any, gives: str, low: Any, counts: Any
) -> Any:
    """Compile a call of an `@njit` function, and return an object with its `address`.

    Args:
        function: It takes an observation.
        form: That is a "number", a "tuple" or an "array", of `shape` and `dtype`.
        gives: It returns "values", "indices", or a "pair" of indices and values.
        low, counts: Of each number, if an observation comes as its row. Otherwise they are empty.
    """
    size = math.prod(shape)
    n_bytes, is_row = size * np.dtype(dtype).itemsize, len(counts) > 0
    is_number, is_tuple = form == "number", form == "tuple"
    gives_values, gives_indices = gives == "values", gives == "indices"

    @numba.njit
    def evaluate(request: int) -> float:
        words = span_at(request, np.int64, 5, 1)
        numbers = span_at(words[0], np.float64, words[1], 1)
        array = numba.carray(stack_bytes(n_bytes), size, dtype)
        row = int(numbers[0]) if is_row else 0
        for index in range(size - 1, -1, -1):
            if is_row:
                array[index] = low[index] + row % counts[index]
                row //= counts[index]
            else:
                array[index] = numbers[index]
        if is_number:
            result = function(array[0])
        elif is_tuple:
            result = function(to_fixed_tuple(array, size))
        else:
            result = function(array.reshape(shape))
        values = span_at(words[2], np.float64, words[4], 1)
        indices = span_at(words[3], np.int64, words[4], 1)
        if gives_values:
            return float(flatten(result, values, 0))
        if gives_indices:
            return float(flatten(result, indices, 0))
        count = flatten(result[0], indices, 0)
        return float(count if flatten(result[1], values, 0) == count else -1)

    def guarded(context: int, request: int) -> float:
        try:
            return evaluate(request)
        except Exception:  # the explainer meets it again, in Python
            return -1.0

    return numba.cfunc(float64(int64, int64))(guarded)
