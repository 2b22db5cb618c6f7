"""Readers that turn each form in which users hold a model into a listing of outcomes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.models.layouts import ACTION_FIRST, LAYOUTS, STATE_FIRST, InputArray, Shape, is_sparse
from fastrl.models.outcomes import MOST_STATES, Listing, require_room


class Rewards(NamedTuple):
    """The rewards that go with some transitions.

    Attributes:
        of_outcome: One for each outcome.
        illegal: `[s, a]`, true where the expected reward is -inf.
        table: The number, `[s]` or `[s, a]` that was given; None if the next state matters.
    """

    of_outcome: NDArray[Any]
    illegal: NDArray[np.bool_]
    table: NDArray[Any] | None


class TableHolder:
    """A table `P[s][a]` with the attributes of an env that holds one."""

    def __init__(self, table: Any) -> None:
        by_state = _by_index("P", table)
        if not by_state or max(by_state) >= len(by_state):
            raise ValueError(f"P must have the states 0 to n - 1, got {sorted(by_state)!r:.80}")
        rows = [_by_index(f"P[{state}]", by_state[state]) for state in range(len(by_state))]
        n_actions = 1 + max(max(row, default=-1) for row in rows)
        require_room(len(rows), n_actions, 0)
        self.P = [[row.get(action, []) for action in range(n_actions)] for row in rows]
        self.observation_space = gym.spaces.Discrete(len(rows))
        self.action_space = gym.spaces.Discrete(n_actions)
        self.initial_state_distrib = np.full(len(rows), 1 / len(rows))


def refuse_dict(name: str, values: Any) -> None:
    """Point to the constructor that reads a table `P`."""
    if isinstance(values, Mapping) and not is_sparse(values):
        raise TypeError(
            f"{name} must be an array, got a dict; for a table P[state][action] as Gymnasium's "
            "envs hold, use MDP.from_env(P, start=...)"
        )


def read_outcomes(
    probability: Any, next_state: Any, reward: Any, terminated: Any
) -> tuple[Listing, NDArray[np.bool_]]:
    """List four `[s, a, k]` arrays; return also `[s, a]`, true where the reward is -inf."""
    refuse_dict("probability", probability)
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
    minus_infinity = (listing.reward == -np.inf).reshape(shape)
    if not minus_infinity.any():
        return listing, np.zeros(shape[:2], np.bool_)
    return listing, (minus_infinity & (probability > 0)).any(axis=2) | minus_infinity.all(axis=2)


def read_arrays(
    transitions: Any, rewards: Any, layout: str | None
) -> tuple[tuple[NDArray[Any], ...], Rewards]:
    """Return the offsets, probabilities and next states of `transitions`, and their rewards."""
    refuse_dict("transitions", transitions)
    table = InputArray("transitions", transitions)
    dense = isinstance(table.values, np.ndarray)
    sizes = {} if dense and len(table.shape) == 2 else table.sizes()
    layouts = [each for each in sizes if layout in (None, each)]
    if not layouts:
        raise ValueError(_wrong_shape(table, layout))
    shape = sizes[layouts[0]]
    if dense:
        checks.fits_in_memory(f"Reading transitions of shape {table.shape}", table.values.size)
    rows = _listed(table.read(shape, layouts), shape)
    # A list with a matrix for each action says nothing of how stacked rewards are ordered.
    settled = layout is not None or layouts == [STATE_FIRST]
    return rows, _read_rewards(rewards, rows, shape, layouts if settled else list(LAYOUTS))


def read_pairs(
    states: Any, actions: Any, transitions: Any, rewards: Any
) -> tuple[Any, NDArray[Any], NDArray[np.bool_]]:
    """Spread rows `[pair, s']` to `[s * n_actions + a, s']`; return also rewards and a mask."""
    from scipy import sparse

    refuse_dict("transitions", transitions)
    rows = transitions if is_sparse(transitions) else checks.numeric("transitions", transitions)
    if rows.ndim != 2 or 0 in rows.shape:
        raise ValueError(f"transitions must have shape [pair, next state], got {rows.shape}")
    n_pairs, n_states = rows.shape
    states = checks.indices("states", states, n_states)
    actions = checks.indices("actions", actions, MOST_STATES)
    rewards = checks.numeric("rewards", rewards)
    for name, column in ("states", states), ("actions", actions), ("rewards", rewards):
        if column.shape != (n_pairs,) and (column.ndim or name != "rewards"):
            raise ValueError(
                f"{name} must have shape ({n_pairs},), one for each row of transitions, "
                f"got {column.shape}"
            )
    checks.require("rewards", rewards, rewards < np.inf, "finite, or -inf for an illegal pair")
    shape = n_states, int(actions.max()) + 1
    entries = sparse.coo_array(rows, dtype=np.float64)
    require_room(*shape, entries.nnz)
    pairs = states * shape[1] + actions
    listed = np.bincount(pairs, minlength=n_states * shape[1])
    if listed.max() > 1:
        first, second = np.flatnonzero(pairs == listed.argmax())[:2]
        raise ValueError(
            f"rows {first} and {second} both hold the pair ({states[first]}, {actions[first]})"
        )
    table = np.zeros(shape)
    table[states, actions] = rewards
    places = pairs[entries.row], entries.col
    spread = sparse.csr_array((entries.data, places), shape=(listed.size, n_states))
    return spread, table if rewards.ndim else rewards, listed.reshape(shape) > 0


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


def read_terminal_rewards(
    rewards: Rewards, terminal: NDArray[np.bool_], legal: NDArray[np.bool_], meaning: str | None
) -> NDArray[np.float64] | None:
    """Return `[s, a]`, what acting in each terminal state pays, or None if nothing does."""
    table = rewards.table
    if meaning == "ignored" or not terminal.any() or (table is None and meaning is None):
        return None
    if table is None:
        raise ValueError(
            'terminal_rewards="paid" needs rewards [state] or [state, action]: '
            "rewards [state, action, next state] already pay for entering a terminal state"
        )
    by_pair = np.broadcast_to(table[:, None] if table.ndim == 1 else table, legal.shape)
    # A terminal state often has no legal action, and then any action collects its reward.
    counted = terminal[:, None] & (legal | ~legal.any(axis=1, keepdims=True))
    paid = np.where(counted, by_pair, 0.0)
    if meaning == "paid":
        checks.require("rewards", paid, np.isfinite(paid), "finite, to be paid in a terminal state")
        return paid if paid.any() else None

    states = np.flatnonzero(terminal)
    lowest = np.where(counted[states], by_pair[states], np.inf).min(axis=1)
    own = np.isfinite(lowest) & (lowest != 0)
    if table.ndim != 1:
        # A reward that other states pay too, such as a cost for every step, is not the state's own.
        own &= ((by_pair[states] == lowest[:, None]) | ~counted[states]).all(axis=1)
        own[own] = ~np.isin(lowest[own], by_pair[~terminal])
    if own.any() and table.ndim:
        raise ValueError(
            f"terminal state {states[own][0]} has a reward of {lowest[own][0]:g}: pass "
            'terminal_rewards="paid" to collect it on a last step there, as textbook grid worlds '
            'do, or terminal_rewards="ignored" to end the episode without it'
        )
    return None


def _by_index(name: str, items: Any) -> dict[int, Any]:
    if isinstance(items, list | tuple):
        return dict(enumerate(items))
    if not isinstance(items, Mapping):
        raise TypeError(f"{name} must be a dict or a list, got {type(items).__name__}")
    return {checks.count(f"a key of {name}", key, least=0): item for key, item in items.items()}


def _wrong_shape(table: InputArray, layout: str | None) -> str:
    forms = {
        STATE_FIRST: "[state, action, next state]",
        ACTION_FIRST: "[action, state, next state]",
    }
    wanted = f'{forms[layout]} for layout="{layout}"' if layout else " or ".join(forms.values())
    advice = "; for a row for each legal pair, use MDP.from_pairs" if len(table.shape) == 2 else ""
    if len(table.shape) == 2 and is_sparse(table.values):
        wanted = "[state × action, next state] as one sparse matrix"
    return f"transitions must have shape {wanted}, got {table.shape}{advice}"


def _listed(transitions: Any, shape: Shape) -> tuple[NDArray[Any], ...]:
    if is_sparse(transitions):
        return (
            transitions.indptr,
            checks.numeric("transitions", transitions.data),
            transitions.indices,
        )
    possible = transitions != 0
    require_room(*shape, 2 * int(np.count_nonzero(possible)))
    pairs, next_state = np.divmod(np.flatnonzero(possible), shape[0])
    offsets = np.searchsorted(pairs, np.arange(shape[0] * shape[1] + 1))
    return offsets, transitions[possible], next_state


def _read_rewards(
    rewards: Any, rows: tuple[NDArray[Any], ...], shape: Shape, layouts: list[str]
) -> Rewards:
    """Read rewards, in one of `layouts` unless their shape fits only the other."""
    (offsets, probability, next_state), (n_states, n_actions) = rows, shape
    lengths, given = np.diff(offsets), InputArray("rewards", rewards)
    if given.shape in ((), (n_states,), shape, (n_states * n_actions,)):
        if is_sparse(given.values):
            given = InputArray("rewards", given.values.toarray())
        table = (
            given.values if given.shape in ((), (n_states,), shape) else given.read(shape, layouts)
        )
        by_pair = np.broadcast_to(table[:, None] if table.ndim == 1 else table, shape)
        return Rewards(np.repeat(by_pair, lengths), by_pair == -np.inf, table)

    fitting = [layout for layout, sizes in given.sizes().items() if sizes == shape]
    if not fitting:
        swapped = given.shape == shape[::-1]
        advice = "; rewards of pairs are [state, action] in either layout" if swapped else ""
        raise ValueError(
            f"rewards must have shape ({n_states},), ({n_states}, {n_actions}) or that of "
            f"transitions, got {given.shape}{advice}"
        )
    table = given.read(shape, layouts if len(fitting) > 1 else fitting)

    def look_up(pairs: NDArray[Any], next_state: NDArray[Any]) -> NDArray[Any]:
        places = np.divmod(pairs, n_actions) if table.ndim == 3 else (pairs,)
        return checks.numeric("rewards", table[*places, next_state]) if pairs.size else np.zeros(0)

    pairs, empty = np.repeat(np.arange(lengths.size), lengths), np.flatnonzero(lengths == 0)
    of_outcome, illegal = look_up(pairs, next_state), np.zeros(lengths.size, np.bool_)
    illegal[pairs[(of_outcome == -np.inf) & (probability > 0)]] = True
    illegal[empty] = look_up(empty, np.zeros_like(empty)) == -np.inf
    return Rewards(of_outcome, illegal.reshape(shape), None)
