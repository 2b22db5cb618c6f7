"""Counting a log of transitions into a listing of outcomes."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.models import labels
from fastrl.models.labels import Column
from fastrl.models.outcomes import Listing, offsets_of, require_room

_FEW_ACTIONS = 2**10
_FEW_PAIRS = 2**22
_FEW_REWARDS = 2**12  # a binary search among more misses the cache, and sorting is quicker


class Counts(NamedTuple):
    """What a log says. `seen[s, a]` marks the pairs listed; the labels are None for indices."""

    listing: Listing
    seen: NDArray[np.bool_]
    state_labels: NDArray[Any] | None
    action_labels: NDArray[Any] | None


def count(log: dict[str, Any], n_states: Any, n_actions: Any, unseen: str) -> Counts:
    """Count the five named columns of a log."""
    before, taken, after = (
        labels.read_column(name, log[name]) for name in ("states", "actions", "next_states")
    )
    rewards = checks.finite("rewards", log["rewards"])
    terminated = checks.flags("terminated", log["terminated"])
    shape = before.values.shape
    columns = before.values, taken.values, rewards, after.values, terminated
    for name, column in zip(log, columns, strict=True):
        if column.shape != shape:
            raise ValueError(f"{name} must have the shape of states, {shape}, got {column.shape}")
    after = _minus_one_as_missing(before, after)
    for each, absent in (before, before.missing), (taken, taken.missing):
        if absent.any():
            raise ValueError(f"{each.name}[{absent.argmax()}] is missing")
    if (absent := after.missing & ~terminated).any():
        raise ValueError(f"next_states[{absent.argmax()}] is missing, in a row not terminated")

    (actions,), n_actions, action_labels = labels.number(
        [taken], "n_actions", n_actions, _FEW_ACTIONS
    )
    (states, next_states), n_states, state_labels = labels.number(
        [before, after], "n_states", n_states, max(_FEW_ACTIONS, _FEW_PAIRS // n_actions)
    )
    require_room(n_states, n_actions, len(states))
    if after.missing.any():
        next_states = np.where(after.missing, states, next_states)

    distinct_rewards, reward_ranks = _ranks(rewards)
    acted = np.zeros(n_states, np.bool_)
    acted[states] = True
    if unseen == "terminal":
        terminated = terminated | ~acted[next_states]
    rows, counts = _count_rows(
        (states, actions, next_states, reward_ranks, terminated),
        (n_states, n_actions, n_states, len(distinct_rewards), 2),
    )
    if not (acted[rows[2]] | rows[4].astype(np.bool_)).all():
        kept = _without_dead_ends(rows[0], rows[2], rows[4] != 0, n_states)
        if not kept.any():
            raise ValueError(
                "every row of the log leads only to states that it never acts in: mark the rows "
                'that end an episode as terminated, or pass unseen="terminal"'
            )
        rows, counts = [column[kept] for column in rows], counts[kept]

    states, actions, next_states, reward_ranks, ended = rows
    pairs = states * n_actions + actions
    lengths = np.bincount(pairs, minlength=n_states * n_actions)
    probability = counts / np.bincount(pairs, counts)[pairs]
    listing = Listing(
        offsets_of(lengths), probability, next_states, distinct_rewards[reward_ranks], ended != 0
    )
    return Counts(listing, lengths.reshape(n_states, n_actions) > 0, state_labels, action_labels)


def _minus_one_as_missing(before: Column, after: Column) -> Column:
    """Mark -1 as a missing next state, unless it is among the labels of the states."""
    if before.labels is None and before.values.min() == -1:
        raise ValueError(
            f"states[{before.values.argmin()}] is -1, which stands for a missing state; "
            "if it is a label, give the states as strings"
        )
    if _is_minus_one(before).any():
        return after
    if before.labels is None and after.labels is None and before.values.min() >= 0:
        checks.require(after.name, after.values, after.values >= -1, "a state, or -1 for none")
    gaps = _is_minus_one(after)
    return after._replace(values=np.where(gaps, 0, after.values), missing=after.missing | gaps)


def _is_minus_one(column: Column) -> NDArray[np.bool_]:
    if column.labels is None:
        return column.values == -1
    flags = np.array(
        [isinstance(each, int | float | np.number) and each == -1 for each in column.labels]
    )
    return flags[column.values] & ~column.missing


def _ranks(rewards: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Return the distinct rewards in order, and the place of each row's among them."""
    distinct_rewards = np.unique(rewards)
    if len(distinct_rewards) <= _FEW_REWARDS:
        return distinct_rewards, np.searchsorted(distinct_rewards, rewards)
    return np.unique(rewards, return_inverse=True)


def _count_rows(columns: tuple[Any, ...], sizes: tuple[int, ...]) -> tuple[Any, NDArray[Any]]:
    """Return the distinct rows of some columns of indices, in order, and how often each occurs."""
    if math.prod(sizes) < 2**63:  # one key sorts many times faster than several
        keys, counts = np.unique(np.ravel_multi_index(columns, sizes), return_counts=True)
        return np.unravel_index(keys, sizes), counts
    # The ranks of the leading columns' distinct rows stand in for them, and need fewer bits.
    lead = max(k for k in range(2, len(sizes)) if k == 2 or math.prod(sizes[:k]) < 2**63)
    keys = np.ravel_multi_index(columns[:lead], sizes[:lead])
    heads, ranks = np.unique(keys, return_inverse=True)
    (ranks, *rest), counts = _count_rows((ranks, *columns[lead:]), (len(heads), *sizes[lead:]))
    return (*np.unravel_index(heads[ranks], sizes[:lead]), *rest), counts


def _without_dead_ends(
    states: NDArray[Any], next_states: NDArray[Any], terminated: NDArray[np.bool_], n_states: int
) -> NDArray[np.bool_]:
    """Mark the rows left after repeatedly dropping those that lead to a state without rows.

    A state keeps a row if and only if it can reach a terminated row or a cycle.
    """
    from scipy import sparse
    from scipy.sparse import csgraph

    end = n_states  # one more node stands for the end of an episode
    ends, alive = np.where(terminated, end, next_states), np.arange(end + 1) == end
    for _ in range(2):  # most states are this close to the end, and need no search
        alive[states[alive[ends]]] = True
    undecided = ~alive[states]
    sources, targets = states[undecided], ends[undecided]

    def backwards(targets: NDArray[Any]) -> Any:
        edges = np.ones(len(sources)), (targets, sources)
        return sparse.csr_array(edges, shape=(end + 1, end + 1))

    _, component = csgraph.connected_components(backwards(targets), connection="strong")
    settled = alive[targets] | (component[sources] == component[targets])
    graph = backwards(np.where(settled, end, targets))
    alive[csgraph.breadth_first_order(graph, end, return_predecessors=False)] = True
    return alive[ends]
