"""Choosing an action from a row of values."""

import numpy as np

from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import (
    count_bits,
    is_gpu,
    low_half,
    nth_bit,
    pick_of_eight,
    read_constant,
    rounded_like,
    select,
)
from fastrl._core.jit.row_scan import best_bits, bits_reaching, legal_bits, nan_bits, row_max
from fastrl._core.jit.spans import Mask, Span, window

# The pick among up to six actions, by [fraction in sixtieths, candidates]: 1 to 6 all divide 60.
# One look-up takes half the time of counting bits, on the loop's critical path.
_SETS = [[action for action in range(6) if bits >> action & 1] or [0] for bits in range(64)]
_PICKS = np.array([[each[n * len(each) // 60] for each in _SETS] for n in range(60)], np.uint8)


@rule
def is_legal(mask: Mask, action: int) -> bool:
    if mask is None:
        return True
    return mask[action] != 0


@rule
def any_legal(mask: Mask) -> bool:
    if mask is None:
        return True
    found = False
    for action in range(len(mask)):
        found |= mask[action] != 0
    return found


@rule
def has_nan(row: Span[float], mask: Mask) -> bool:
    """Say whether a legal value is NaN, in a row that is not empty."""
    return nan_bits(row, mask) != 0


@rule
def reads_values(row: Span[float], epsilon: float, bits: np.uint64) -> bool:
    """Say whether `epsilon_greedy` reads the row. It does not when exploring a long one."""
    return len(row) <= 64 or not explores(epsilon, bits)


@rule
def greedy(row: Span[float], mask: Mask) -> int:
    """Return the lowest of the best legal actions."""
    return epsilon_greedy(row, mask, 0.0, np.uint64(0))


@rule
def epsilon_greedy(
    row: Span[float], mask: Mask, epsilon: float, bits: np.uint64, cached: Span[int] | None = None
) -> int:
    """Return any legal action with probability `epsilon`, else any best one, all equally likely.

    The high half of the 64 random `bits` decides whether to explore, and the low half picks.
    With no mask, `cached` bits from `write_best_bits` may replace the row's values.
    """
    if len(row) <= 64:
        ties = best_bits(row, mask) if cached is None else cached[0]
        return epsilon_greedy_among(ties, len(row), mask, epsilon, bits)
    explore, fraction = explores(epsilon, bits), low_half(bits)
    if explore and mask is None:
        return fraction * len(row) >> 32
    floor, first, stop = rounded_like(row, -np.inf), 0, len(row)
    if cached is None and not explore:
        floor, first, stop = _best_blocks(row, mask)
    if stop - first <= 64:
        return first + _pick(_block(row, mask, floor, first, cached), fraction)
    return _pick_in_blocks(row, mask, floor, fraction, cached)


@rule
def write_best_bits(row: Span[float], cached: Span[int]) -> None:
    """Set a bit for each best action, in a word for each 64."""
    floor = row_max(row, None)
    for start in range(0, len(row), 64):
        cached[start >> 6] = _block(row, None, floor, start, None)


@rule
def epsilon_greedy_among(
    ties: int, n_actions: int, mask: Mask, epsilon: float, bits: np.uint64
) -> int:
    """`epsilon_greedy`, given a bit for each best action.

    Exploring is a tie among all legal actions, so no branch depends on chance or on the values.
    """
    candidates = candidates_among(ties, n_actions, mask, epsilon, bits)
    fraction = low_half(bits)
    if n_actions <= 8 and is_gpu():  # a warp reads constant memory one address at a time
        return pick_of_eight(candidates, fraction)
    if n_actions <= 6:
        return read_constant(_PICKS, (fraction * 60 >> 32) * 64 + candidates)
    return _pick(candidates, fraction)


@rule
def candidates_among(ties: int, n_actions: int, mask: Mask, epsilon: float, bits: np.uint64) -> int:
    """Return a bit for each action that this draw picks from."""
    return select(explores(epsilon, bits), legal_bits(mask, n_actions), ties)


@rule
def rank_among(candidates: int, fraction: int) -> int:
    """Return how many of the candidates come before the one that a `fraction` of 2^32 picks."""
    return fraction * count_bits(candidates) >> 32


@rule
def explores(epsilon: float, bits: np.uint64) -> bool:
    return low_half(bits >> np.uint64(32)) < int(epsilon * 2.0**32)


@rule
def _pick(candidates: int, fraction: int) -> int:
    return nth_bit(candidates, rank_among(candidates, fraction))


@rule
def _best_blocks(row: Span[float], mask: Mask) -> tuple[float, int, int]:
    """Return the best value, and the stretch of whole blocks outside which none equals it."""
    floor, first, stop = rounded_like(row, -np.inf), 0, 0
    for start in range(0, len(row), 64):
        size = _block_size(row, start)
        best = row_max(window(row, start, size), window(mask, start, size))
        first, stop = select(best > floor, start, first), select(best < floor, stop, start + size)
        floor = best if best > floor else floor
    return floor, first, stop


@rule
def _pick_in_blocks(
    row: Span[float], mask: Mask, floor: float, fraction: int, cached: Span[int] | None
) -> int:
    count = 0
    for start in range(0, len(row), 64):
        count += count_bits(_block(row, mask, floor, start, cached))
    skip, chosen = fraction * count >> 32, (0, 0, 0)
    for start in range(0, len(row), 64):
        candidates = _block(row, mask, floor, start, cached)
        chosen = select(skip >= 0, (start, candidates, skip), chosen)
        skip -= count_bits(candidates)
    return chosen[0] + nth_bit(chosen[1], chosen[2])


@rule
def _block(row: Span[float], mask: Mask, floor: float, start: int, cached: Span[int] | None) -> int:
    if cached is not None:
        return cached[start >> 6]
    size = _block_size(row, start)
    return bits_reaching(window(row, start, size), window(mask, start, size), floor)


@rule
def _block_size(row: Span[float], start: int) -> int:
    return len(row) - start if len(row) - start < 64 else 64
