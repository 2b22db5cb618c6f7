"""The values of a Markov chain with rewards: the linear system v = reward + weight · v.

Three methods are tried, each once the one before has proved slow. BiCGSTAB over Gauss-Seidel sweeps
is quick on well-connected chains. With an incomplete factorisation it is quick on corridors and
grids. Elimination is for what is left, such as a long random walk, if it will not fill in.
"""

import math
import sys
from typing import Any

import numpy as np

from fastrl._core import krylov
from fastrl._core import planning as kernels
from fastrl._core.planning import UNREACHED, Array, BellmanRows
from fastrl.models.elimination import Elimination

_DENSE_STATES = 150
_FIRST_ITERATIONS = 12  # of BiCGSTAB, between checks of progress; doubled while progress is slow
_MOST_ITERATIONS = 20_000
# Costs are counted in iterations over Gauss-Seidel sweeps.
_FACTORISATION_COST = 40
_FACTORISED_ITERATION_COST = 3
_FACTOR_ENTRIES_PER_STATE = 16


def empty_chain(n_states: int, n_entries: int) -> BellmanRows:
    """Allocate a chain for a kernel to fill."""
    offsets = np.zeros(n_states + 1, np.uint64)
    return BellmanRows(
        offsets, np.empty(n_entries), np.empty(n_entries, np.uint32), np.empty(n_states)
    )


_NO_FACTORS = krylov.Factors(np.empty(0, np.uint32), empty_chain(0, 0))


def largest(values: Array) -> float:
    """Return the largest magnitude, or NaN if there is one."""
    return float(max(values.max(), -values.min()))


class ChainSolver:
    """Solves the chains of one model's successive policies, and remembers which method pays."""

    def __init__(self, rounding: float) -> None:
        self._rounding = rounding
        self._factorising = False
        self._elimination_cost = 0.0  # the latest estimate
        self._cost_per_digit = 0.0  # of iterating, when elimination was last preferred

    @np.errstate(all="ignore")  # a breakdown shows as a residual that is not finite
    def solve(self, chain: BellmanRows, guess: Array, residual: float) -> Array:
        """Return values that miss their equations by at most `residual`, or else by rounding."""
        n_states, n_entries = len(guess), int(chain.offsets[-1])
        chain = chain._replace(
            weight=chain.weight[:n_entries], next_state=chain.next_state[:n_entries]
        )
        v = _eliminate_dense(chain) if n_states <= _DENSE_STATES else guess.copy()
        rank: Any = slice(None)
        factors = _NO_FACTORS
        iterations, previous = _FIRST_ITERATIONS, math.inf
        per_digit, elimination, eliminated = self._cost_per_digit, None, False
        factorising = self._factorising
        while iterations <= _MOST_ITERATIONS:
            step = (_backed_up(chain, v) if factorising else _swept(chain, v)) - v
            error = largest(step)
            if not math.isfinite(error):
                break
            floor = self._rounding * max(largest(v), error, sys.float_info.min)
            if error <= max(residual, floor) or previous / 2 < error <= 4 * floor:
                return (v + step)[rank]
            if previous < math.inf and isinstance(rank, slice) and not factorising:
                chain, rank, v = _reordered(chain, v)
                previous = math.inf
                continue
            digits = math.log10(error / max(residual, floor))
            if error > previous * 1e-3:
                # The pace is erratic, so a stall counts as a digit gained.
                pace = iterations / math.log10(max(previous / error, 10))
                if factorising:
                    per_digit = pace * _FACTORISED_ITERATION_COST
                elif max(pace * digits, 2 * iterations) > _FACTORISATION_COST:  # to come, or spent
                    factorising = self._factorising = True
                    previous = math.inf
                    continue
                iterations *= 2
            # An estimate costs dozens of sweeps, so skip it while the last one is far too high.
            if elimination is None and self._elimination_cost < 2 * per_digit * digits:
                elimination = Elimination(chain)
                self._elimination_cost = elimination.cost()
            if elimination and not eliminated and self._elimination_cost < per_digit * digits:
                v, eliminated, self._cost_per_digit = elimination.solve(), True, per_digit
                continue
            if factorising and (factors is _NO_FACTORS or iterations == 2 * _FIRST_ITERATIONS):
                factors = _factorised(chain, v)  # a second time if the guess gave a poor order
            v = _bicgstab(chain, factors, v, step, max(residual, floor), iterations)
            previous = error
        raise FloatingPointError(
            "the values are beyond float64: rewards are too large, or episodes too long for this "
            "gamma"
        )


def _swept(chain: BellmanRows, v: Array) -> Array:
    swept = v.copy()
    kernels.gauss_seidel_sweep(chain, swept)
    return swept


def _backed_up(chain: BellmanRows, v: Array) -> Array:
    offsets, next_state, backed_up = chain.offsets.view(), chain.next_state.view(), np.empty(len(v))
    offsets.flags.writeable = next_state.flags.writeable = False  # so the kernel compiles once
    rows = chain._replace(offsets=offsets, next_state=next_state)
    kernels.back_up(rows, 1.0, v, np.empty((len(v), 1)), backed_up)
    return backed_up


def _factorised(chain: BellmanRows, v: Array) -> krylov.Factors:
    # Policy iteration on a slippery grid of 100,000 states is 2.5 times as fast as by elimination.
    # A good policy moves towards higher values, so in this order little is left to fill in.
    order = np.argsort(-v, kind="stable").astype(np.uint32)
    rank = np.empty(len(v), np.int64)
    rank[order] = np.arange(len(v))
    room = len(chain.weight) + _FACTOR_ENTRIES_PER_STATE * len(v)
    factors = krylov.Factors(order, empty_chain(2 * len(v), room))
    row = np.empty(krylov.MOST_ROW_ENTRIES, np.int64)
    krylov.factorise(chain, rank, factors, np.zeros(len(v)), row)
    return factors


def _bicgstab(
    chain: BellmanRows,
    factors: krylov.Factors,
    v: Array,
    step: Array,
    residual: float,
    iterations: int,
) -> Array:
    """Improve `v`, which a Gauss-Seidel sweep moves by `step`; with `factors`, a backup does."""
    # With SciPy's bicgstab, policy iteration on a random model of 100,000 states takes 1.2 times as
    # long alone, but 9 times with both of two cores in use, as its BLAS threads wait for each
    # other. At 1,000 states it takes 1.8 times as long. SciPy's gmres and tfqmr are slower still.
    x, r, r_hat, p, *_ = vectors = np.zeros((7, len(v)))
    scale = largest(step)  # dividing by this keeps squares from overflowing
    r[:] = p[:] = step / scale
    # The usual r̂, the first residual, breaks down when rewards are sparse.
    np.random.default_rng(iterations).random(out=r_hat)
    rho = float(np.einsum("i,i", r_hat, r))  # BLAS would wake its threads for this
    best, lowest = np.zeros(len(v)), 1.0
    for _ in range(iterations):
        rho, error = krylov.bicgstab_step(chain, factors, vectors, rho)
        if not math.isfinite(rho):
            break
        if error < lowest:
            best[:], lowest = x, error
            if error <= residual / scale / 2:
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
