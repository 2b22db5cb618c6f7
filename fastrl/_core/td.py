"""The two halves of every temporal-difference update: the error, and the write."""

import math

import numpy as np

from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import mul_no_fma, rounded_like, unlikely
from fastrl._core.jit.spans import Span


@rule
def td_error(value: float, reward: float, gamma: float, next_value: float) -> float:
    """Return r + γ v′ − v. Only `next_value` differs among algorithms; it is 0 at termination."""
    return reward + mul_no_fma(gamma, next_value) - value


@rule
def apply_update(values: Span[float], index: int, alpha: float, error: float) -> tuple[float, bool]:
    """Add α · error to a value, in float64, unless the sum is not finite.

    Return the value as it then is, and whether it was written.
    """
    old = values[index]
    new = rounded_like(values, old + mul_no_fma(alpha, error))
    if unlikely(not math.isfinite(new)):
        return np.float64(old), False
    values[index] = new
    return np.float64(new), True
