"""Counting a log of transitions into a listing of outcomes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.models import labels
from fastrl.models.labels import Column
from fastrl.models.outcomes import Listing, offsets_of, require_room

_FEW_ACTIONS = 2**10
_ROWS_PER_BLOCK = 2**15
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

    acted = np.zeros(n_states, np.bool_)
    acted[states] = True
    if unseen == "terminal":
        terminated = terminated | ~acted[next_states]
    shape = n_states, n_actions
    pairs, next_states, rewards, ended, counts = _count_outcomes(
        shape, [states, actions, next_states, rewards, terminated]
    )
    lengths = np.bincount(pairs, minlength=n_states * n_actions)
    if not (kept := acted[next_states] | ended).all():
        rows_lost = np.bincount(pairs[~kept] // n_actions, minlength=n_states)
        losers = np.flatnonzero(rows_lost)
        if (rows_lost[losers] == lengths.reshape(shape)[losers].sum(axis=1)).any():
            kept = _without_dead_ends(pairs // n_actions, next_states, ended, n_states)
        if not kept.any():
            raise ValueError(
                "every row of the log leads only to states that it never acts in: mark the rows "
                'that end an episode as terminated, or pass unseen="terminal"'
            )
        np.subtract.at(lengths, pairs[~kept], 1)
        pairs, next_states, rewards, ended, counts = (
            each[kept] for each in (pairs, next_states, rewards, ended, counts)
        )
    counts /= np.bincount(pairs, counts)[pairs]
    listing = Listing(offsets_of(lengths), counts, next_states, rewards, ended)
    return Counts(listing, lengths.reshape(shape) > 0, state_labels, action_labels)


def _count_outcomes(shape: tuple[int, ...], columns: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Return the pair, next state, reward, flag and count of each distinct row, in sorted order."""
    rewards = columns[3]
    sample = rewards[:: len(rewards) // (2 * _FEW_REWARDS) + 1]
    if len(np.unique(sample)) <= _FEW_REWARDS // 2:
        distinct = np.unique(rewards)
        return _count_block(shape, columns, distinct, np.searchsorted(distinct, rewards))
    counted = [
        _count_block(shape, block, *np.unique(block[3], return_inverse=True))
        for block in _blocks(columns, shape[0])
    ]
    return [np.concatenate(column) for column in zip(*counted, strict=True)]


def _blocks(columns: list[NDArray[Any]], n_states: int) -> Iterator[list[NDArray[Any]]]:
    """Split a log by ranges of its first column, the states, so that sorting stays in the cache.

    Each run of rows is split on its own: gathering from the whole log would miss the cache too.
    """
    n_rows = len(columns[0])
    shift = (n_states // min(n_rows // _ROWS_PER_BLOCK + 1, 256)).bit_length()
    n_blocks = ((n_states - 1) >> shift) + 1
    if n_blocks == 1:
        yield columns
        return
    runs = []
    for first in range(0, n_rows, 2 * _ROWS_PER_BLOCK):
        run = [column[first : first + 2 * _ROWS_PER_BLOCK] for column in columns]
        block = (run[0] >> shift).astype(np.uint8)
        order = np.argsort(block, kind="stable")  # a radix sort
        bounds = offsets_of(np.bincount(block, minlength=n_blocks)).tolist()
        runs.append(([column.take(order) for column in run], bounds))
    for index in range(n_blocks):
        pieces = [[each[at[index] : at[index + 1]] for each in run] for run, at in runs]
        columns = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        if len(columns[0]):
            yield columns


def _count_block(
    shape: tuple[int, ...], columns: list[NDArray[Any]], distinct_rewards: Any, reward_ranks: Any
) -> list[NDArray[Any]]:
    (n_states, n_actions), (states, actions, next_states, _, ended) = shape, columns
    (pairs, actions, next_states, reward_ranks, ended), counts = _count_rows(
        (states, actions, next_states, reward_ranks, ended),
        (n_states, n_actions, n_states, len(distinct_rewards), 2),
    )
    pairs *= n_actions
    pairs += actions
    rewards = distinct_rewards[reward_ranks]
    return [pairs, next_states, rewards, ended != 0, counts.astype(np.float64)]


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


def _count_rows(columns: tuple[Any, ...], sizes: tuple[int, ...]) -> tuple[Any, NDArray[Any]]:
    """Return the distinct rows of some columns of indices, in order, and how often each occurs."""
    bits = [(size - 1).bit_length() for size in sizes]
    if sum(bits) <= 63:  # one key sorts many times faster than several
        keys, counts = np.unique(_packed(columns, bits), return_counts=True)
        return _unpacked(keys, bits), counts
    # The ranks of the leading columns' distinct rows stand in for them, and need fewer bits.
    lead = max(k for k in range(2, len(sizes)) if k == 2 or sum(bits[:k]) <= 63)
    heads, ranks = np.unique(_packed(columns[:lead], bits[:lead]), return_inverse=True)
    (ranks, *rest), counts = _count_rows((ranks, *columns[lead:]), (len(heads), *sizes[lead:]))
    return [*_unpacked(heads[ranks], bits[:lead]), *rest], counts


def _packed(columns: tuple[Any, ...], bits: list[int]) -> NDArray[np.int64]:
    keys = columns[0].astype(np.int64)
    for column, width in zip(columns[1:], bits[1:], strict=True):
        keys <<= width
        keys |= column
    return keys


def _unpacked(keys: NDArray[np.int64], bits: list[int]) -> list[NDArray[Any]]:
    """Split keys into their columns, of which the first takes over their memory."""
    columns: list[NDArray[Any]] = []
    for width in bits[:0:-1]:
        mask = 2**width - 1
        columns.insert(
            0, np.bitwise_and(keys, mask, dtype=np.min_scalar_type(-mask - 1), casting="unsafe")
        )
        keys >>= width
    return [keys, *columns]


def _without_dead_ends(
    states: NDArray[Any], next_states: NDArray[Any], terminated: NDArray[np.bool_], n_states: int
) -> NDArray[np.bool_]:
    """Mark the rows left after repeatedly dropping those that lead to a state without rows.

    A state keeps a row if and only if it can reach a terminated row or a cycle.
    """
    from scipy import sparse
    from scipy.sparse import csgraph

    end = n_states  # one more node stands for the end of an episode
    ends, alive = np.where(terminated, np.int64(end), next_states), np.arange(end + 1) == end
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
