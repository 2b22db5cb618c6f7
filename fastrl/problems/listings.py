"""Readers that turn each form in which users hold a model into a listing of outcomes."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.problems import checks
from fastrl.problems.outcomes import MOST_STATES, Listing, offsets_of, require_room

Shape = tuple[int, int]


def read_outcomes(
    probability: Any, next_state: Any, reward: Any, terminated: Any
) -> tuple[Listing, Shape]:
    """List four `[s, a, k]` arrays; return also the numbers of states and actions."""
    probability = checks.numeric("probability", probability)
    shape = probability.shape
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"probability must have shape [state, action, outcome], got {shape}")
    require_room(shape[0], shape[1], probability.size)

    def flattened(name: str, values: Any) -> NDArray[Any]:
        array = checks.numeric(name, values)
        # Broadcasting [s, a] from the right would silently read it as [a, k].
        if array.ndim not in (0, 3) or any(
            size not in (1, full) for size, full in zip(array.shape, shape, strict=False)
        ):
            raise ValueError(f"{name} must have probability's shape {shape}, got {array.shape}")
        return np.broadcast_to(array, shape).reshape(-1)

    listing = Listing(
        np.arange(0, probability.size + 1, shape[2]),
        probability.reshape(-1),
        flattened("next_state", next_state),
        flattened("reward", reward),
        flattened("terminated", terminated),
    )
    return listing, (shape[0], shape[1])


def read_transitions(transitions: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], Shape]:
    """Return the offsets, probabilities and next states of a dense or sparse `[s, a, s']`."""
    if _is_sparse(transitions):
        rows = _sparse_rows("transitions", transitions)
        n_pairs, n_states = rows.shape
        probability = checks.numeric("transitions", rows.data)
        return rows.indptr, probability, rows.indices, (n_states, n_pairs // n_states)

    dense = checks.numeric("transitions", transitions)
    n_states, n_actions = _cube_shape("transitions", dense.shape)
    checks.fits_in_memory(f"Reading transitions of shape {dense.shape}", dense.size)
    possible = dense != 0
    require_room(n_states, n_actions, 2 * int(np.count_nonzero(possible)))
    pairs, next_state = np.divmod(np.flatnonzero(possible), n_states)
    offsets = np.searchsorted(pairs, np.arange(n_states * n_actions + 1))
    return offsets, dense[possible], next_state, (n_states, n_actions)


def read_rewards(
    rewards: Any, offsets: NDArray[Any], next_state: NDArray[Any], unused: NDArray[np.bool_]
) -> NDArray[Any]:
    """Return each outcome's reward, from a number or from `[s]`, `[s, a]` or `[s, a, s']`."""
    n_states, n_actions = unused.shape
    lengths = np.diff(offsets)
    if not _is_sparse(rewards):
        table = checks.numeric("rewards", rewards)
    elif getattr(rewards, "shape", None) in (unused.shape, (n_states,)):
        table = checks.numeric("rewards", rewards.toarray())
    else:
        table = _sparse_rows("rewards", rewards)

    by_pair = table.shape in ((), (n_states,), unused.shape, (unused.size,))
    if by_pair and isinstance(table, np.ndarray):
        exempt = unused.reshape(*table.shape, -1).all(axis=-1)
        checks.require("rewards", table, np.isfinite(table) | exempt, "finite")
        return np.repeat(np.repeat(table, unused.size // table.size), lengths)
    if table.shape not in ((n_states, n_actions, n_states), (unused.size, n_states)):
        raise ValueError(
            f"rewards must have shape ({n_states},), ({n_states}, {n_actions}) or "
            f"({n_states}, {n_actions}, {n_states}), got {table.shape}"
        )
    pairs = np.repeat(np.arange(unused.size), lengths)
    if not pairs.size:
        return np.zeros(0)
    rows = np.divmod(pairs, n_actions) if table.ndim == 3 else (pairs,)
    return checks.numeric("rewards", table[*rows, next_state])


def read_terminal(terminal: Any, n_states: int) -> NDArray[np.bool_]:
    """Return one flag a state, from such flags or from the indices of the flagged states."""
    if terminal is None or isinstance(terminal, set | frozenset):
        terminal = list(terminal or ())
    given = checks.numeric("terminal", terminal)
    if given.dtype == np.bool_:
        if given.shape != (n_states,):
            raise ValueError(f"a terminal mask must have shape ({n_states},), got {given.shape}")
        return given
    if given.ndim > 1:
        raise ValueError(f"terminal must be a list of states or a mask, got shape {given.shape}")
    states = checks.indices("terminal", given, n_states)
    if states.size == n_states > 1 and states.max() <= 1:
        raise ValueError("terminal looks like a mask of zeros and ones: give it as booleans")
    flags = np.zeros(n_states, np.bool_)
    flags[states] = True
    return flags


def read_log(
    log: dict[str, Any], n_states: Any, n_actions: Any
) -> tuple[Listing, NDArray[np.bool_]]:
    """Count the five named columns of a log; return also which pairs `[s, a]` it saw."""
    log = {name: checks.numeric(name, column) for name, column in log.items()}
    shape = log["states"].shape
    if len(shape) != 1 or shape == (0,):
        raise ValueError(f"states must be a non-empty list of states, got shape {shape}")
    for name, column in log.items():
        if column.shape != shape:
            raise ValueError(f"{name} must have the shape of states, {shape}, got {column.shape}")

    def index_columns(size_name: str, size: Any, *names: str) -> tuple[Any, ...]:
        limit = MOST_STATES if size is None else checks.count(size_name, size, most=MOST_STATES)
        columns = [checks.indices(name, log[name], limit) for name in names]
        return (1 + int(max(map(np.max, columns))) if size is None else limit), *columns

    n_states, states, next_states = index_columns("n_states", n_states, "states", "next_states")
    n_actions, actions = index_columns("n_actions", n_actions, "actions")
    rewards = checks.finite("rewards", log["rewards"])
    require_room(n_states, n_actions, len(states))

    pairs = states * n_actions + actions
    visits = np.bincount(pairs, minlength=n_states * n_actions)
    seen = visits.reshape(n_states, n_actions) > 0
    terminated = checks.flags("terminated", log["terminated"]) | ~seen.any(axis=1).take(next_states)
    payoffs = np.unique(rewards)
    (pairs, next_states, payoff, terminated), counts = _tally(
        (pairs, next_states, np.searchsorted(payoffs, rewards), terminated),
        (seen.size, n_states, len(payoffs), 2),
    )
    offsets = offsets_of(np.bincount(pairs, minlength=seen.size))
    return Listing(offsets, counts / visits[pairs], next_states, payoffs[payoff], terminated), seen


def _tally(columns: tuple[Any, ...], sizes: tuple[int, ...]) -> tuple[Any, NDArray[Any]]:
    """Return the distinct rows of some columns of indices, in order, and how often each occurs."""
    if math.prod(sizes) < 2**63:  # one key sorts many times faster than four
        keys, counts = np.unique(np.ravel_multi_index(columns, sizes), return_counts=True)
        return np.unravel_index(keys, sizes), counts
    rows = np.stack(columns)[:, np.lexsort(columns[::-1])]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1).any(axis=0))
    return rows[:, firsts], np.diff(firsts, append=rows.shape[1])


def _is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # nothing is sparse until someone imports it
    parts = value if isinstance(value, list | tuple) and value else [value]
    return sparse is not None and all(map(sparse.issparse, parts))


def _cube_shape(name: str, shape: tuple[int, ...]) -> Shape:
    if len(shape) != 3 or shape[0] != shape[2]:
        swapped = len(shape) == 3 and shape[1] == shape[2]
        advice = "; if the action comes first, use np.swapaxes(array, 0, 1)" if swapped else ""
        raise ValueError(f"{name} must have shape [state, action, next state], got {shape}{advice}")
    return shape[0], shape[1]


def _sparse_rows(name: str, matrix: Any) -> Any:
    """Return any sparse form of `[s, a, s']` as compressed rows `[s * n_actions + a, s']`."""
    from scipy import sparse

    if isinstance(matrix, list | tuple):
        n_states, n_actions = matrix[0].shape[0], len(matrix)
        if any(part.shape != (n_states, n_states) for part in matrix):
            raise ValueError(f"a list of {name} must hold one [state, next state] matrix an action")
        require_room(n_states, n_actions, sum(part.nnz for part in matrix))
        order = np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()
        return sparse.csr_array(sparse.vstack(matrix, format="csr"))[order]
    if matrix.ndim != 2:
        n_states, n_actions = _cube_shape(name, matrix.shape)
        state, action, next_state = matrix.coords
        require_room(n_states, n_actions, matrix.nnz)
        places = state.astype(np.int64) * n_actions + action, next_state
        return sparse.csr_array((matrix.data, places), shape=(n_states * n_actions, n_states))
    n_pairs, n_states = matrix.shape
    if not n_states or n_pairs % n_states:
        raise ValueError(
            f"sparse {name} must have shape [state * n_actions + action, next state], "
            f"got {matrix.shape}"
        )
    require_room(n_states, n_pairs // n_states, matrix.nnz)
    return sparse.csr_array(matrix)
