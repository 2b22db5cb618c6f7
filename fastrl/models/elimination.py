"""Sparse Gaussian elimination of a chain's equations, and an estimate of what it would cost."""

import contextlib
import math
import threading
from typing import Any

import numpy as np

from fastrl._core.planning import Array, BellmanRows

_MOST_HUBS = 32


class Elimination:
    """The system (I - weight) · v = reward, split into hubs and other states.

    A hub has far more neighbours than most states, like the one that draws the start of an
    episode. Unless it is eliminated last, it links them all to each other.
    """

    def __init__(self, chain: BellmanRows) -> None:
        from scipy import sparse

        self._reward, n_states = chain.reward, len(chain.reward)
        next_state, offsets = chain.next_state.astype(np.int32), chain.offsets.astype(np.int32)
        weight = sparse.csr_array((chain.weight, next_state, offsets), (n_states, n_states))
        self._matrix = sparse.eye_array(n_states, format="csr") - weight
        degree = np.diff(offsets) + np.bincount(next_state, minlength=n_states)
        hubs = np.flatnonzero(degree > 16 * (degree.mean() + 1))
        self._hubs = hubs[np.argsort(degree[hubs])[-_MOST_HUBS:]]
        self._others = np.delete(np.arange(n_states), self._hubs)
        self._inner = self._matrix[self._others][:, self._others] if len(hubs) else self._matrix

    def cost(self) -> float:
        """Estimate the time of `solve`, in iterations of BiCGSTAB, from the width of the band."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        pattern = self._inner + self._inner.T  # nothing cancels: only the diagonal is positive
        rank = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
        widths = rank - np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
        flops = float(np.square(widths + 1.0 + len(self._hubs)).sum()) / self._matrix.nnz
        # Fitted to corridors, grids and random graphs. On a grid SuperLU does better than a band.
        return 30 + 2 * math.sqrt(flops) + flops / 200

    def solve(self) -> Array:
        """Return the values, or NaN if the system is singular."""
        v = np.full(len(self._reward), np.nan)
        # SuperLU cannot be interrupted, but waiting for it can.
        worker = threading.Thread(target=self._solve_into, args=(v,), daemon=True)
        worker.start()
        while worker.is_alive():
            worker.join(0.1)
        return v

    @np.errstate(all="ignore")
    def _solve_into(self, v: Array) -> None:
        with contextlib.suppress(RuntimeError, np.linalg.LinAlgError):
            hubs, others, factors = self._hubs, self._others, _factorise(self._inner)
            inner_v = factors.solve(self._reward[others])
            if len(hubs):  # by the Schur complement
                response = factors.solve(self._matrix[:, hubs][others].toarray())
                outward = self._matrix[hubs][:, others]
                complement = self._matrix[hubs][:, hubs].toarray() - outward @ response
                v[hubs] = np.linalg.solve(complement, self._reward[hubs] - outward @ inner_v)
                inner_v -= np.einsum("ij,j", response, v[hubs])
            v[others] = inner_v


def _factorise(matrix: Any) -> Any:
    from scipy.sparse.linalg import splu

    # A diagonally dominant matrix needs no pivoting, and factors this sparse gain nothing from
    # SuperLU's dense blocks. Its defaults take 1.2 times as long on a grid, and 3 on a corridor.
    return splu(matrix.tocsc(), diag_pivot_thresh=0, relax=1, panel_size=1)
