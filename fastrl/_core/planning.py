"""Sweeps and graph searches for dynamic programming over sparse rows.

Callers allocate every array, and each kernel is called with one set of argument types, which keeps
them quick to compile.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._core.jit.compiler import kernel, rule

Array = NDArray[Any]

STOP = -1  # in a policy, in place of an action: the state earns nothing more, so its value is 0
UNREACHED = -1


class BellmanRows(NamedTuple):
    """Bellman equations as sparse rows: row i is reward[i] + Σ weight[k] · v[next_state[k]].

    A model has a row for each state-action pair, and the Markov chain of a policy one for each
    state. The sum runs from `offsets[i]` to `offsets[i + 1]`. Offsets are uint64 and states uint32:
    unsigned indices spare the inner loop Numba's test for negative ones.
    """

    offsets: Array
    weight: Array
    next_state: Array
    reward: Array


class Predecessors(NamedTuple):
    """For state s, `pair[offsets[s] : offsets[s + 1]]` are the pairs that can continue to it."""

    offsets: Array
    pair: Array


@rule
def expectation(rows: BellmanRows, row: Any, v: Array) -> float:
    """Return Σ weight · v[next_state] over one row."""
    total = 0.0
    for k in range(rows.offsets[row], rows.offsets[np.uint64(row) + np.uint64(1)]):
        total += rows.weight[k] * v[rows.next_state[k]]
    return total


@rule
def back_up_state(rows: BellmanRows, state: int, gamma: float, v: Array, q: Array) -> float:
    """Fill q[a] = r(s, a) + γ Σ p(s' | s, a) v(s'); return its maximum (Sutton and Barto, 4.4)."""
    highest = -math.inf
    for action in range(len(q)):
        pair = np.uint64(state * len(q) + action)
        q[action] = value = rows.reward[pair] + gamma * expectation(rows, pair, v)
        highest = max(highest, value)
    return highest


@kernel
def summarise_outcomes(
    offsets: Array,
    probability: Array,
    reward: Array,
    terminated: Array,
    weight: Array,
    mean_reward: Array,
    can_end: Array,
) -> None:
    """Fill each outcome's chance of continuing, and each row's mean reward and `can_end`."""
    for row in range(len(mean_reward)):
        mean = magnitude = 0.0
        ends = False
        for k in range(offsets[row], offsets[row + 1]):
            mean += probability[k] * reward[k]
            magnitude += abs(probability[k] * reward[k])
            weight[k] = probability[k] * (not terminated[k])
            ends |= terminated[k] & (probability[k] > 0)
        # Rewards that cancel must give exactly 0, or at γ = 1 the rounding error adds up for ever.
        mean_reward[row] = mean if abs(mean) > 1e-15 * magnitude else 0.0
        can_end[row] = ends


@kernel
def back_up(rows: BellmanRows, gamma: float, v: Array, q: Array, best: Array) -> None:
    """Fill `q[state, action]` from `v`, and `best[state]` with its maximum."""
    for state in range(len(best)):
        best[state] = back_up_state(rows, state, gamma, v, q[state])


@kernel
def bellman_sweep(
    rows: BellmanRows,
    gamma: float,
    margin: float,
    backwards: bool,
    v: Array,
    policy: Array,
    q: Array,
) -> tuple[float, int]:
    """Make one Bellman sweep in place; return the largest change and how many actions changed.

    A state keeps its action unless another is better by `margin`. Without a discount, switching
    between tied actions could close a loop that never collects the value that it promises.
    `q[action]` is working space.
    """
    n_states = len(v)
    largest_change = 0.0
    switches = 0
    for index in range(n_states):
        state = n_states - 1 - index if backwards else index
        highest = back_up_state(rows, state, gamma, v, q)
        kept = 0.0 if policy[state] == STOP else q[policy[state]]
        if highest > kept + margin:
            action = 0
            while q[action] != highest:
                action += 1
            policy[state], kept = action, highest
            switches += 1
        largest_change = max(largest_change, abs(kept - v[state]))
        v[state] = kept
    return largest_change, switches


@kernel
def extract_chain(rows: BellmanRows, policy: Array, gamma: float, chain: BellmanRows) -> None:
    """Fill `chain` with each state's discounted row under `policy`, its self-loop solved for."""
    n_actions = len(rows.reward) // len(policy)
    filled = 0
    for state in range(len(policy)):
        first = filled
        reward = staying = 0.0
        if policy[state] != STOP:
            pair = state * n_actions + policy[state]
            reward = rows.reward[pair]
            for k in range(rows.offsets[pair], rows.offsets[pair + 1]):
                weight = gamma * rows.weight[k]
                if rows.next_state[k] == state:
                    staying += weight
                elif weight > 0:
                    chain.weight[filled] = weight
                    chain.next_state[filled] = rows.next_state[k]
                    filled += 1
        if staying > 0:
            reward /= 1 - staying
            for entry in range(first, filled):
                chain.weight[entry] /= 1 - staying
        chain.reward[state] = reward
        chain.offsets[state + 1] = filled


@kernel
def gauss_seidel_sweep(chain: BellmanRows, v: Array) -> None:
    """Make one Gauss-Seidel sweep of `v` in place."""
    for state in range(len(v)):
        v[state] = chain.reward[state] + expectation(chain, state, v)


@kernel
def sort_successors_first(
    chain: BellmanRows, rank: Array, stack: Array, cursor: Array, ordered: BellmanRows
) -> None:
    """Renumber states in depth-first post-order, in which one sweep solves any acyclic chain.

    `rank` starts as UNREACHED and receives the new numbers; `ordered` receives the new chain.
    """
    finished = filled = 0
    for root in range(len(rank)):
        if rank[root] != UNREACHED:
            continue
        depth = rank[root] = 0
        stack[0], cursor[0] = root, chain.offsets[root]
        while depth >= 0:
            state, entry = stack[depth], cursor[depth]
            if entry < chain.offsets[state + 1]:
                cursor[depth] += 1
                successor = chain.next_state[entry]
                if rank[successor] == UNREACHED:
                    depth += 1
                    rank[successor] = 0
                    stack[depth], cursor[depth] = successor, chain.offsets[successor]
                continue
            for k in range(chain.offsets[state], chain.offsets[state + 1]):
                ordered.weight[filled] = chain.weight[k]
                ordered.next_state[filled] = chain.next_state[k]
                filled += 1
            rank[state] = finished
            ordered.reward[finished] = chain.reward[state]
            finished += 1
            ordered.offsets[finished] = filled
            depth -= 1
    for entry in range(filled):
        ordered.next_state[entry] = rank[ordered.next_state[entry]]


@kernel
def list_predecessors(rows: BellmanRows, cursor: Array, pairs: Array) -> None:
    """Fill `pairs` by a counting sort; `cursor` starts as a copy of the offsets."""
    for pair in range(len(rows.reward)):
        for k in range(rows.offsets[pair], rows.offsets[pair + 1]):
            if rows.weight[k] > 0:
                pairs[cursor[rows.next_state[k]]] = pair
                cursor[rows.next_state[k]] += 1


@kernel
def search_backwards(
    graph: Predecessors, allowed: Array, queue: Array, queued: int, distance: Array, via: Array
) -> None:
    """Search breadth first, through `allowed` pairs, for states that can reach the queued ones.

    Each gets its `distance`. Every pair on a shortest path is marked in `via`.
    """
    n_actions = len(allowed) // len(distance)
    head = 0
    while head < queued:
        reached = queue[head]
        head += 1
        for k in range(graph.offsets[reached], graph.offsets[reached + 1]):
            pair = graph.pair[k]
            if allowed[pair]:
                state = pair // n_actions
                if distance[state] == UNREACHED:
                    distance[state] = distance[reached] + 1
                    queue[queued] = state
                    queued += 1
                via[pair] |= distance[state] > distance[reached]


@kernel
def prune(graph: Predecessors, allowed: Array, queue: Array, queued: int, choices: Array) -> None:
    """Disallow each pair that can lead to a queued state, and so on repeatedly.

    `choices[state]` counts the state's allowed pairs. A state that has none left joins the queue.
    """
    n_actions = len(allowed) // len(choices)
    while queued:
        queued -= 1
        lost = queue[queued]
        for k in range(graph.offsets[lost], graph.offsets[lost + 1]):
            pair = graph.pair[k]
            if allowed[pair]:
                allowed[pair] = False
                choices[pair // n_actions] -= 1
                if choices[pair // n_actions] == 0:
                    queue[queued] = pair // n_actions
                    queued += 1
