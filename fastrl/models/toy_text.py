"""Reading the table `P` of Gymnasium's toy-text envs, and noticing when it has been edited."""

import functools
import gc
import numbers
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl._common.gym_audit import NotCompilable, class_path, require_pristine
from fastrl.models.outcomes import Listing, offsets_of

_TAXI = "gymnasium.envs.toy_text.taxi.TaxiEnv"
_TABLE_ENVS = {
    _TAXI,
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
}
_PLAIN_CONTAINERS = {dict, defaultdict, OrderedDict, list, tuple}
_PAIRS_PER_BLOCK = 2**10  # their Python objects stay in the cache from one pass to the next
_OUTCOME_FORM = "P must list (probability, next state, reward, terminated)"
_ROUNDING = 1e-12
_UNREADABLE = AssertionError, AttributeError, LookupError, OverflowError, TypeError, ValueError


class EnvModel(NamedTuple):
    """What an env's attributes say about its problem."""

    listing: Listing
    shape: tuple[int, int]
    start: NDArray[np.float64]
    action_mask: NDArray[Any] | None


def require_table(env: Any, *, model_only: bool = False) -> None:
    """Raise unless an unwrapped env steps by its table.

    With `model_only`, subclasses that keep Gymnasium's `step` and `reset` pass too, and any other
    env that has a table is believed.
    """
    name = type(env).__name__
    if class_path(type(env)) in _TABLE_ENVS or (model_only and _ancestors(env)):
        require_pristine(env, model_only=model_only)
        if getattr(env, "fickle_passenger", False):
            raise NotCompilable("fickle_passenger=True changes the destination outside the table P")
    elif not model_only:
        raise NotCompilable(f"{name} has no compiled twin")
    for attribute in ("P", "initial_state_distrib"):
        if not hasattr(env, attribute):
            raise NotCompilable(f"{name} has no table to read: it lacks {attribute}")


def read(env: Any, use_action_mask: bool) -> EnvModel:
    """Read an env that passed `require_table`."""
    name = type(env).__name__
    n_states, n_actions = shape = _shape(env)
    if use_action_mask and _TAXI not in _ancestors(env):
        raise NotCompilable(f'use_action_mask=True, but {name} has no known info["action_mask"]')
    try:
        offsets, cells = _flatten(env.P, n_states, n_actions)
        start = checks.finite("initial_state_distrib", env.initial_state_distrib)
        if start.shape != (n_states,):
            raise ValueError(f"initial_state_distrib has shape {start.shape}, not ({n_states},)")
        mask = np.array([env.action_mask(s) for s in range(n_states)]) if use_action_mask else None
    except _UNREADABLE as error:
        raise NotCompilable(f"{name} cannot be read: {error}") from None

    probability, next_state, reward, terminated = cells.T
    if _ancestors(env):
        start = _as_sampled(start)
        lengths = np.diff(offsets)
        for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
            entries = offsets[:-1][lengths == length, None] + np.arange(length)
            probability[entries] = _as_sampled(probability[entries])
    names = tuple(f"the {part} in P" for part in ("probability", "next state", "reward", "flag"))
    listing = Listing(offsets, probability, next_state, reward, terminated != 0, names)
    return EnvModel(listing, shape, start, mask)


class Snapshot:
    """A copy of everything that `read` depends on, for an env that it has read."""

    def __init__(self, env: Any) -> None:
        self.settings = _settings(env)
        # The copy makes no garbage, yet would set off collections that each walk the whole of P.
        collecting = gc.isenabled()
        gc.disable()
        try:
            self.table = _copy(env.P)
        finally:
            if collecting:
                gc.enable()

    def matches(self, env: Any) -> bool:
        """Say whether `read` would give the same result now."""
        try:
            # The copy shares the immutable outcomes, so equal ones compare by address, in C.
            return (
                self.settings == _settings(env)
                and type(env.P) in _PLAIN_CONTAINERS
                and (self.table == env.P) is True
            )
        except (TypeError, ValueError):  # something became an array, or ragged
            return False


def _ancestors(env: Any) -> set[str]:
    return _TABLE_ENVS.intersection(map(class_path, type(env).__mro__))


def _shape(env: Any) -> tuple[int, int]:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if type(space) is not gym.spaces.Discrete or space.start != 0:
            raise NotCompilable(f"{type(env).__name__}.{name} is {space}, not Discrete from 0")
    return int(env.observation_space.n), int(env.action_space.n)


def _settings(env: Any) -> list[Any]:
    arrays = [np.asarray(env.initial_state_distrib)]
    settings: list[Any] = [_shape(env)]
    if class_path(type(env)) == _TAXI:  # its mask depends on the walls and the stands
        arrays.append(np.asarray(getattr(env, "desc", ())))
        settings.append(repr(getattr(env, "locs", None)))
    return settings + [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def _flatten(table: Any, n_states: int, n_actions: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the offsets of the pairs, and their outcomes as `[entry, 4]`."""
    _require_plain([table], _PLAIN_CONTAINERS)
    lengths: list[int] = []
    blocks = []
    actions, block = range(n_actions), max(1, _PAIRS_PER_BLOCK // n_actions)
    for first in range(0, n_states, block):
        try:
            states = [table[state] for state in range(first, min(first + block, n_states))]
            _require_plain(states, _PLAIN_CONTAINERS)
            rows = [by_action[action] for by_action in states for action in actions]
        except LookupError:
            raise ValueError(
                f"P lacks some of its {n_states} states × {n_actions} actions"
            ) from None
        _require_plain(rows, {list, tuple})
        entries = _joined(rows)
        _require_plain(entries, {list, tuple})
        if set(map(len, entries)) - {4}:
            raise ValueError(_OUTCOME_FORM)
        values = _joined(entries)
        for kind in set(map(type, values)):
            if not issubclass(kind, numbers.Real | np.bool_):
                raise TypeError(f"P holds a {kind.__name__} in place of a number")
        lengths += map(len, rows)
        blocks.append(np.fromiter(values, np.float64, len(values)))
    if not any(lengths):
        raise ValueError(_OUTCOME_FORM)
    return offsets_of(np.array(lengths)), np.concatenate(blocks).reshape(-1, 4)


def _require_plain(containers: list[Any], allowed: set[Any]) -> None:
    for odd in set(map(type, containers)) - allowed:
        raise TypeError(f"P is built from {odd.__name__}, not plain dicts, lists and tuples")


def _joined(sequences: Iterable[Any]) -> list[Any]:
    return functools.reduce(operator.iconcat, sequences, [])  # quicker than itertools.chain


def _copy(table: Any) -> Any:
    """Copy the mutable containers of a table, sharing the rest."""
    if type(table) is dict and set(map(type, table.values())) == {dict}:
        rows = _joined(map(dict.values, table.values()))
        if set(map(type, rows)) == {list} and set(map(type, _joined(rows))) == {tuple}:
            # Gymnasium's own layout needs no recursion.
            return {s: {a: row[:] for a, row in table[s].items()} for s in table}
    if isinstance(table, dict):
        return {key: _copy(value) for key, value in table.items()}
    return type(table)(map(_copy, table)) if type(table) in (list, tuple) else table


def _as_sampled(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the chances with which Gymnasium's `categorical_sample` picks along the last axis.

    It takes the first entry whose running sum exceeds a uniform draw, or entry 0 if none does.
    """
    if (weights >= 0).all() and (np.abs(weights.sum(axis=-1) - 1) < _ROUNDING).all():
        return weights
    reached = np.maximum.accumulate(weights.cumsum(axis=-1), axis=-1).clip(0, 1)
    chances = np.diff(reached, prepend=0)
    missing = 1 - reached[..., -1]
    chances[..., 0] += np.where(missing < _ROUNDING, 0, missing)
    return chances
