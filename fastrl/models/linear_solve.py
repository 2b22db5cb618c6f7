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
from fastrl._core.planning import UNREACHED, Array, BellmanRows

_DENSE_STATES = 150
_FIRST_ITERATIONS = 12  # of BiCGSTAB, between checks of progress; doubled while progress is slow
_MOST_ITERATIONS = 20_000


def empty_chain(n_states: int, n_entries: int) -> BellmanRows:
    """Allocate a chain for a kernel to fill."""
    offsets = np.zeros(n_states + 1, np.uint64)
    return BellmanRows(
        offsets, np.empty(n_entries), np.empty(n_entries, np.uint32), np.empty(n_states)
    )


def largest(values: Array) -> float:
    """Return the largest magnitude, or NaN if there is one."""
    return float(max(values.max(), -values.min()))


class ChainSolver:
    """Solves the chains of one model's successive policies, and remembers which method pays."""

    def __init__(self, rounding: float) -> None:
        self._rounding = rounding
        # Both are counted in iterations of BiCGSTAB.
        self._elimination_cost = 0.0  # the latest estimate
        self._iteration_cost = 0.0  # what was expected when elimination was last chosen

    @np.errstate(all="ignore")  # a breakdown shows as a residual that is not finite
    def solve(self, chain: BellmanRows, guess: Array, residual: float) -> Array:
        """Return values that miss their equations by at most `residual`, or else by rounding."""
        n_states, n_entries = len(guess), int(chain.offsets[-1])
        chain = chain._replace(
            weight=chain.weight[:n_entries], next_state=chain.next_state[:n_entries]
        )
        v = _eliminate_dense(chain) if n_states <= _DENSE_STATES else guess.copy()
        rank: Any = slice(None)
        iterations, previous = _FIRST_ITERATIONS, math.inf
        iteration_cost, estimated, eliminated = self._iteration_cost, False, False
        while iterations <= _MOST_ITERATIONS:
            step = _swept(chain, v) - v
            error = largest(step)
            if not math.isfinite(error):
                break
            floor = self._rounding * largest(v)
            if error <= max(residual, floor) or previous / 2 < error <= 4 * floor:
                return (v + step)[rank]
            if previous < math.inf and isinstance(rank, slice):
                chain, rank, v = _reordered(chain, v)
                previous = math.inf
                continue
            target = max(residual, floor)
            if error > previous * 1e-3:
                # Extrapolate the rate of convergence, but not far: it is erratic.
                rate = max(math.log(previous / error), 1e-9)
                iteration_cost = iterations * min(math.log(error / (target or error)) / rate, 8)
                iterations *= 2
            # An estimate costs dozens of sweeps, so skip it while the last one is far too high.
            if not estimated and self._elimination_cost < 2 * iteration_cost:
                self._elimination_cost, estimated = _elimination_cost(chain), True
            if estimated and not eliminated and self._elimination_cost < iteration_cost:
                v, eliminated = _eliminate_sparse(chain), True
                self._iteration_cost = iteration_cost
                continue
            v = _bicgstab(chain, v, step, residual, self._rounding, iterations)
            previous = error
        raise FloatingPointError(
            "the values are beyond float64: rewards are too large, or episodes too long for this "
            "gamma"
        )


def _swept(chain: BellmanRows, v: Array) -> Array:
    swept = v.copy()
    kernels.gauss_seidel_sweep(chain, swept)
    return swept


def _bicgstab(
    chain: BellmanRows, v: Array, step: Array, residual: float, rounding: float, iterations: int
) -> Array:
    """Improve `v`, which a Gauss-Seidel sweep moves by `step`, towards that sweep's fixed point."""
    # With SciPy's bicgstab, policy iteration on a random model of 100,000 states takes 1.2 times as
    # long alone, but 9 times with both of two cores in use, as its BLAS threads wait for each
    # other. At 1,000 states it takes 1.8 times as long. SciPy's gmres and tfqmr are slower still.
    x, r, r_hat, p, _, _ = vectors = np.zeros((6, len(v)))
    scale = largest(step)  # dividing by this keeps squares from overflowing
    r[:] = p[:] = step / scale
    # The usual r̂, the first residual, breaks down when rewards are sparse.
    np.random.default_rng(iterations).random(out=r_hat)
    rho = float(np.einsum("i,i", r_hat, r))  # BLAS would wake its threads for this
    best, lowest, size = np.zeros(len(v)), 1.0, largest(v) / scale
    for _ in range(iterations):
        rho, error = kernels.bicgstab_step(chain, vectors, rho)
        if not math.isfinite(rho):
            break
        if error < lowest:
            best[:], lowest = x, error
            if error <= max(residual / scale, rounding * max(size, 1)) / 2:
                return v + scale * best
    v = v + scale * best
    if lowest > 0.5:  # plain sweeps are slow, but cannot fail
        for _ in range(iterations):
            kernels.gauss_seidel_sweep(chain, v)
    return v


def _reordered(chain: BellmanRows, v: Array) -> tuple[BellmanRows, Array, Array]:
    """Return the chain with successors first, each state's new number, and `v` in that order."""
    ordered = empty_chain(len(v), len(chain.weight))
    rank, stack, cursor = np.full((3, len(v)), UNREACHED)
    kernels.sort_successors_first(chain, rank, stack, cursor, ordered)
    moved = np.empty_like(v)
    moved[rank] = v
    return ordered, rank, moved


def _eliminate_dense(chain: BellmanRows) -> Array:
    matrix = np.eye(len(chain.reward))
    states = np.repeat(np.arange(len(matrix)), np.diff(chain.offsets).astype(np.int64))
    np.subtract.at(matrix, (states, chain.next_state), chain.weight)
    try:
        return np.linalg.solve(matrix, chain.reward)
    except np.linalg.LinAlgError:
        return np.full(len(matrix), np.nan)


def _matrix(chain: BellmanRows) -> Any:
    from scipy import sparse

    n_states = len(chain.reward)
    parts = chain.weight, chain.next_state.astype(np.int32), chain.offsets.astype(np.int32)
    return sparse.eye_array(n_states, format="csr") - sparse.csr_array(parts, (n_states, n_states))


def _elimination_cost(chain: BellmanRows) -> float:
    """Estimate the time of elimination, in iterations of BiCGSTAB."""
    flops = _band_flops(chain) / (len(chain.weight) + len(chain.reward))
    # Fitted to corridors, grids and random graphs. On a grid SuperLU does far better than a band.
    return 30 + 2 * math.sqrt(flops) + flops / 200


def _band_flops(chain: BellmanRows) -> float:
    """Count the work of elimination within the band that holds the matrix after reordering."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    matrix = _matrix(chain)
    pattern = matrix + matrix.T  # nothing cancels: only the diagonal is positive
    # A hub, such as a state that all others can reset to, would spoil the band. Eliminated last,
    # it only adds one entry to each row.
    hubs = np.diff(pattern.indptr) > 10 * math.sqrt(len(chain.reward))
    if hubs.all():
        return len(hubs) ** 3 / 3
    if hubs.any():
        pattern = pattern[~hubs][:, ~hubs]
    rank = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    widths = rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
    return float(np.square(widths + 1.0 + hubs.sum()).sum() + float(hubs.sum()) ** 3 / 3)


def _eliminate_sparse(chain: BellmanRows) -> Array:
    from scipy.sparse.linalg import splu

    v = np.full(len(chain.reward), np.nan)

    def eliminate() -> None:
        with contextlib.suppress(RuntimeError):  # singular: the values stay NaN
            # The matrix is diagonally dominant, so it needs no pivoting. Its factors are too
            # sparse to gain from SuperLU's dense blocks.
            factors = splu(_matrix(chain).tocsc(), diag_pivot_thresh=0, relax=1, panel_size=1)
            v[:] = factors.solve(chain.reward)

    # SuperLU cannot be interrupted, but waiting for it can.
    worker = threading.Thread(target=eliminate, daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(0.1)
    return v
