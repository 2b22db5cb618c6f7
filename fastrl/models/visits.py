"""The share of its steps that a policy spends in each state: μ, the on-policy distribution."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.models.mdp import MDP

_MOST_DENSE_STATES = 256
_MOST_STEPS = 10_000
_ENDLESS = 1e11  # steps


def visit_shares(mdp: MDP, policy: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return μ `[state]`, over episodes that begin at `mdp.start` and obey its time limit.

    `policy` is `[state, action]`. Chances are followed step by step, until they only shrink by a
    common factor. If that takes 10,000 steps, a linear system gives the rest of the visits, and a
    longer time limit is then taken as the mean length of a random one.
    """
    onward, limit = _transposed_chain(mdp, policy), mdp.time_limit or _ENDLESS
    is_dense = isinstance(onward, np.ndarray)
    now, visits, taken = mdp.start, np.zeros(mdp.n_states), 0
    for taken in range(1, 1 + (0 if is_dense and limit == _ENDLESS else _MOST_STEPS)):
        visits += now
        then, now = now, onward @ now
        kept = min(1.0, now.sum() / then.sum())
        if taken == limit or now.sum() < 1e-16:
            return visits / visits.sum()
        if taken % 8 == 0 and abs(now - kept * then).sum() < 1e-12 * now.sum():
            left = limit - taken
            visits += now * (left if kept == 1 else (1 - kept**left) / (1 - kept))
            return visits / visits.sum()
    survival = 1 - 1 / (limit - taken)
    if is_dense:
        rest = np.linalg.solve(np.eye(mdp.n_states) - survival * onward, now)
    else:  # a chain that mixes so slowly has narrow cuts, and so sparse factors
        from scipy.sparse import eye_array, linalg

        rest = linalg.spsolve(eye_array(mdp.n_states, format="csr") - survival * onward, now)
    visits += np.maximum(rest, 0)
    return visits / visits.sum()


def _transposed_chain(mdp: MDP, policy: Any) -> Any:
    """Return the chance of going on from each state to each other, as `[next state, state]`."""
    offsets, probability, next_state, _, terminated = mdp.outcomes
    size = mdp.n_states
    chances = probability * np.repeat(policy, np.diff(offsets)) * ~terminated
    states = np.repeat(np.arange(size), np.diff(offsets[:: mdp.n_actions]))
    if size <= _MOST_DENSE_STATES:
        return np.bincount(next_state * size + states, chances, size * size).reshape(size, size)
    from scipy.sparse import csr_array

    return csr_array((chances, (next_state, states)), (size, size))
