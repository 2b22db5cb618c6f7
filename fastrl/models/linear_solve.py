"""The values of a Markov chain with rewards: the linear system v = reward + weight · v.

Elimination is quick on corridors and grids, but fills in on well-connected chains. Iteration is
the reverse. So we iterate, and eliminate only once that is known to be the cheaper way.
"""

import contextlib
import math
import threading
from typing import Any

import numpy as np

from fastrl._core import planning as kernels
from fastrl._core.planning import UNREACHED, Array, Rows

_DENSE_STATES = 150
_FIRST_BURST = 12
_PATIENT_BURST = 48
_LONGEST_BURST = 20_000
_FLOPS_PER_ENTRY = 400  # elimination's flops, as overestimated below, that cost one iterated entry


def empty_chain(n_states: int, n_entries: int) -> Rows:
    """Allocate a chain for a kernel to fill."""
    offsets = np.zeros(n_states + 1, np.uint32 if n_entries < 2**32 else np.uint64)
    return Rows(offsets, np.empty(n_entries), np.empty(n_entries, np.uint32), np.empty(n_states))


def largest(values: Array) -> float:
    """Return the largest magnitude, or NaN if there is one."""
    return float(max(values.max(), -values.min()))


@np.errstate(all="ignore")  # a breakdown shows as a residual that is not finite
def solve(chain: Rows, guess: Array, residual: float, rounding: float) -> Array:
    """Return values that miss their equations by at most `residual`, or by relative `rounding`."""
    n_states, n_entries = len(guess), int(chain.offsets[-1])
    chain = chain._replace(weight=chain.weight[:n_entries], next_state=chain.next_state[:n_entries])
    v = _eliminate_dense(chain) if n_states <= _DENSE_STATES else guess.copy()
    rank: Any = slice(None)
    elimination_flops = None
    burst = _FIRST_BURST
    previous = math.inf
    while burst <= _LONGEST_BURST:
        step = _sweep(chain, 1.0, v) - v
        error = largest(step)
        if not math.isfinite(error):
            break
        floor = rounding * largest(v)
        if error <= max(residual, floor) or previous / 2 < error <= 4 * floor:
            return (v + step)[rank]
        slow = error > previous * 1e-3
        if previous < math.inf and isinstance(rank, slice):
            chain, rank, v = _reordered(chain, v)
            previous = math.inf
            continue
        if slow and burst >= _PATIENT_BURST:
            elimination_flops = elimination_flops or _elimination_flops(chain)
            if elimination_flops < _FLOPS_PER_ENTRY * burst * (n_entries + n_states):
                v, elimination_flops = _eliminate_sparse(chain), math.inf
                continue
        burst *= 2 if slow else 1
        v = _iterate(chain, v, step, residual, rounding, burst)
        previous = error
    raise FloatingPointError(
        "the values are beyond float64: rewards are too large, or episodes too long for this gamma"
    )


def _sweep(chain: Rows, reward_share: float, v: Array) -> Array:
    swept = v.copy()
    kernels.relax(chain, reward_share, swept)
    return swept


def _iterate(
    chain: Rows, v: Array, step: Array, residual: float, rounding: float, iterations: int
) -> Array:
    """Improve `v` by BiCGSTAB (van der Vorst, 1992) on the fixed point of a Gauss-Seidel sweep."""

    def apply(direction: Array) -> Array:
        swept = _sweep(chain, 0.0, direction)
        return np.subtract(direction, swept, out=swept)

    def dot(left: Array, right: Array) -> Any:
        return np.einsum("i,i", left, right)  # BLAS would wake its threads for this

    unit = lowest = largest(step)  # working in this unit keeps squares from overflowing
    best, trial = v, v.copy()
    remainder = direction = step / unit
    # The usual shadow, the first residual, breaks down when rewards are sparse.
    shadow = np.random.default_rng(iterations).random(len(v))
    alignment = dot(shadow, remainder)
    for _ in range(iterations):
        image = apply(direction)
        stride = alignment / dot(shadow, image)
        halfway = remainder - stride * image
        bent = apply(halfway)
        smoothing = dot(bent, halfway) / (dot(bent, bent) or 1.0)
        trial = trial + (unit * stride) * direction + (unit * smoothing) * halfway
        remainder = halfway - smoothing * bent
        error = unit * largest(remainder)
        if not math.isfinite(error):
            break
        if error < lowest:
            best, lowest = trial, error
            if error <= max(residual, rounding * largest(best)) / 2:
                return best
        before, alignment = alignment, dot(shadow, remainder)
        momentum = alignment / before * stride / smoothing
        direction = remainder + momentum * (direction - smoothing * image)
    if lowest > unit / 2:  # plain sweeps are slow, but cannot fail
        best = best.copy()
        for _ in range(iterations):
            kernels.relax(chain, 1.0, best)
    return best


def _reordered(chain: Rows, v: Array) -> tuple[Rows, Array, Array]:
    """Return the chain with successors first, each state's new number, and `v` in that order."""
    ordered = empty_chain(len(v), len(chain.weight))
    rank, stack, cursor = np.full((3, len(v)), UNREACHED)
    kernels.sort_successors_first(chain, rank, stack, cursor, ordered)
    moved = np.empty_like(v)
    moved[rank] = v
    return ordered, rank, moved


def _eliminate_dense(chain: Rows) -> Array:
    matrix = np.eye(len(chain.reward))
    states = np.repeat(np.arange(len(matrix)), np.diff(chain.offsets))
    np.subtract.at(matrix, (states, chain.next_state), chain.weight)
    try:
        return np.linalg.solve(matrix, chain.reward)
    except np.linalg.LinAlgError:
        return np.full(len(matrix), np.nan)


def _matrix(chain: Rows) -> Any:
    from scipy import sparse

    n_states = len(chain.reward)
    parts = chain.weight, chain.next_state.astype(np.int32), chain.offsets.astype(np.int32)
    return sparse.eye_array(n_states, format="csr") - sparse.csr_array(parts, (n_states, n_states))


def _elimination_flops(chain: Rows) -> float:
    """Estimate the work of elimination from the band that holds the matrix after reordering."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    matrix = _matrix(chain)
    pattern = abs(matrix) + abs(matrix.T)
    rank = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
    return float(np.square(widths + 1.0).sum())


def _eliminate_sparse(chain: Rows) -> Array:
    from scipy.sparse.linalg import splu

    v = np.full(len(chain.reward), np.nan)

    def eliminate() -> None:
        with contextlib.suppress(RuntimeError):  # singular: the values stay NaN
            v[:] = splu(_matrix(chain).tocsc()).solve(chain.reward)

    # SuperLU cannot be interrupted, but waiting for it can.
    worker = threading.Thread(target=eliminate, daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    return v
