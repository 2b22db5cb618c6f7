"""Choosing an action from a row of values. A mask is a span of flags, or None."""

import numpy as np

from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import (
    count_bits,
    entry_of,
    is_gpu,
    low_half,
    nth_bit,
    pick_of_eight,
    rounded_like,
    select,
)
from fastrl._core.jit.row_scan import best_bits, bits_reaching, legal_bits, nan_bits, row_max
from fastrl._core.jit.spans import Span, window

# The picks among up to six actions, [share in sixtieths, candidates]: 60 divides evenly among any
# number of them. One look-up takes half the time of counting bits, on the loop's critical path.
_SETS = [[action for action in range(6) if bits >> action & 1] or [0] for bits in range(64)]
_PICKS = np.array([[each[n * len(each) // 60] for each in _SETS] for n in range(60)], np.uint8)


@rule
def is_legal(mask: Span, action: int) -> bool:
    if mask is None:
        return True
    return mask[action] != 0


@rule
def any_legal(mask: Span) -> bool:
    if mask is None:
        return True
    found = False
    for action in range(len(mask)):
        found |= mask[action] != 0
    return found


@rule
def has_nan(row: Span, mask: Span) -> bool:
    """Say whether a legal value is NaN, in a row that is not empty."""
    return nan_bits(row, mask) != 0


@rule
def reads_values(row: Span, epsilon: float, bits: np.uint64) -> bool:
    """Say whether `epsilon_greedy` looks at the row, which exploring spares it if that is long."""
    return len(row) <= 64 or not explores(epsilon, bits)


@rule
def greedy(row: Span, mask: Span) -> int:
    """Return the lowest of the best legal actions."""
    return epsilon_greedy(row, mask, 0.0, np.uint64(0))


@rule
def epsilon_greedy(
    row: Span, mask: Span, epsilon: float, bits: np.uint64, noted: Span = None
) -> int:
    """Return any legal action with probability `epsilon`, else any best one, all equally likely.

    The high half of the 64 random `bits` decides whether to explore, and the low half picks.
    With no mask, what `note_best` has `noted` may stand in for the row's values.
    """
    if len(row) <= 64:
        ties = best_bits(row, mask) if noted is None else noted[0]
        return epsilon_greedy_among(ties, len(row), mask, epsilon, bits)
    explore, share = explores(epsilon, bits), low_half(bits)
    if explore and mask is None:
        return share * len(row) >> 32
    floor, first, stop = rounded_like(row, -np.inf), 0, len(row)
    if noted is None and not explore:
        floor, first, stop = _best_blocks(row, mask)
    if stop - first <= 64:
        return first + _pick(_block(row, mask, floor, first, noted), share)
    return _pick_in_blocks(row, mask, floor, share, noted)


@rule
def note_best(row: Span, noted: Span) -> None:
    """Set a bit for each best action, in a word for each 64."""
    floor = row_max(row, None)
    for start in range(0, len(row), 64):
        noted[start >> 6] = _block(row, None, floor, start, None)


@rule
def epsilon_greedy_among(
    ties: int, n_actions: int, mask: Span, epsilon: float, bits: np.uint64
) -> int:
    """`epsilon_greedy`, given a bit for each best action.

    Exploring is a tie among all legal actions, so no branch depends on chance or on the values.
    """
    candidates = select(explores(epsilon, bits), legal_bits(mask, n_actions), ties)
    share = low_half(bits)
    if n_actions <= 8 and is_gpu():  # a warp reads constant memory one address at a time
        return pick_of_eight(candidates, share)
    if n_actions <= 6:
        return entry_of(_PICKS, (share * 60 >> 32) * 64 + candidates)
    return _pick(candidates, share)


@rule
def explores(epsilon: float, bits: np.uint64) -> bool:
    return low_half(bits >> np.uint64(32)) < int(epsilon * 2.0**32)


@rule
def _pick(candidates: int, share: int) -> int:
    return nth_bit(candidates, share * count_bits(candidates) >> 32)


@rule
def _best_blocks(row: Span, mask: Span) -> tuple[float, int, int]:
    """Return the best value, and the stretch of whole blocks outside which none equals it."""
    floor, first, stop = rounded_like(row, -np.inf), 0, 0
    for start in range(0, len(row), 64):
        size = _block_size(row, start)
        best = row_max(window(row, start, size), window(mask, start, size))
        first, stop = select(best > floor, start, first), select(best < floor, stop, start + size)
        floor = best if best > floor else floor
    return floor, first, stop


@rule
def _pick_in_blocks(row: Span, mask: Span, floor: float, share: int, noted: Span) -> int:
    count = 0
    for start in range(0, len(row), 64):
        count += count_bits(_block(row, mask, floor, start, noted))
    skip, chosen = share * count >> 32, (0, 0, 0)
    for start in range(0, len(row), 64):
        candidates = _block(row, mask, floor, start, noted)
        chosen = select(skip >= 0, (start, candidates, skip), chosen)
        skip -= count_bits(candidates)
    return chosen[0] + nth_bit(chosen[1], chosen[2])


@rule
def _block(row: Span, mask: Span, floor: float, start: int, noted: Span) -> int:
    if noted is not None:
        return noted[start >> 6]
    size = _block_size(row, start)
    return bits_reaching(window(row, start, size), window(mask, start, size), floor)


@rule
def _block_size(row: Span, start: int) -> int:
    return len(row) - start if len(row) - start < 64 else 64
