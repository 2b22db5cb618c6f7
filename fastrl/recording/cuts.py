"""Where a uniform draw's 53 bits must be cut, for a comparison or a rounding to be settled."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Chain = tuple[tuple[Any, bool, float], ...]
"""Steps of (operator, whether the draw is its left operand, the other operand)."""

ALL = 2**53
ORDERINGS = operator.lt, operator.le, operator.gt, operator.ge
_MOST_CUTS = 4095


def keeps_order(function: Any, is_left: bool, other: float) -> bool:
    """Say whether a step is monotonic in the draw, rounding included."""
    if not math.isfinite(other):
        return False
    if function in (operator.truediv, operator.floordiv):
        return is_left and other != 0
    return function in (operator.add, operator.sub, operator.mul)


def edges_of(other: Any) -> float | bytes | None:
    """Return a number or an array of numbers in a form that can be hashed, or else None."""
    if type(other) is np.ndarray:
        fits = other.dtype.kind in "biuf" and other.size <= _MOST_CUTS
        return other.astype(float).tobytes() if fits else None
    return float(other) if issubclass(type(other), int | float | np.integer | np.floating) else None


@functools.lru_cache(2**14)
def of_comparison(
    chain: Chain, function: Any, is_left: bool, edges: float | bytes, dtype: Any
) -> bytes:
    """Return the cuts for comparing the draw, as a `dtype` if one is given, with each edge."""
    others = np.frombuffer(edges) if isinstance(edges, bytes) else np.array([edges])
    if not chain and dtype in (None, np.float64):
        scaled = np.clip(others[~np.isnan(others)], -1, 2) * ALL
        is_inclusive = (function in (operator.le, operator.gt)) == is_left
        return _packed(np.floor(scaled) + 1 if is_inclusive else np.ceil(scaled))

    def answers(bits: NDArray[np.int64]) -> Any:
        values = _values(chain, bits).astype(dtype or float)
        return function(values, others) if is_left else function(others, values)

    return _turning_points(answers, len(others))


@functools.lru_cache(2**10)
def of_rounding(chain: Chain, rounding: Any) -> bytes | None:
    """Return the cuts between whole numbers, or None if there are too many."""
    low, high = np.sort(rounding(_values(chain, np.array([0, ALL - 1]))))
    if not high - low <= _MOST_CUTS:
        return None
    levels = np.arange(low, high) + 1
    return _turning_points(lambda bits: rounding(_values(chain, bits)) >= levels, len(levels))


def _values(chain: Chain, bits: NDArray[np.int64]) -> NDArray[np.float64]:
    values = bits / ALL
    for function, is_left, other in chain:
        values = function(values, other) if is_left else function(other, values)
    return values


def _turning_points(answers: Callable[[NDArray[np.int64]], Any], count: int) -> bytes:
    """Find by bisection where each of `count` monotonic answers first differs from that at 0."""
    low, high = np.zeros(count, np.int64), np.full(count, ALL)
    first = answers(low)
    for _ in range(53):
        middle = (low + high) // 2
        same = answers(middle) == first
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return _packed(high)


def _packed(points: NDArray[Any]) -> bytes:
    return np.unique(points[(points > 0) & (points < ALL)]).astype(np.int64).tobytes()
