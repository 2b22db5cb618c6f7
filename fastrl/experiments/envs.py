"""What a sweep must know of its env: whether it is the same one, and how to start it afresh."""

import contextlib
import copy
import hashlib
import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from fastrl.agents.base import Agent
from fastrl.problems.compilation import time_limit_of
from fastrl.problems.inspection import NotCompilable
from fastrl.problems.mdp import MDP
from fastrl.problems.translation import translate

_PROBE_STEPS = 300
_DEEPEST = 6  # containers within containers
_STATISTICS = "obs_rms", "return_rms", "discounted_reward", "accumulated_reward"


def fingerprint(env: Any, agent: Agent) -> str:
    """Identify a table env exactly, and any other by its attributes and a short seeded run."""
    with contextlib.suppress(NotCompilable):
        mdp = env if isinstance(env, MDP) else translate(env)
        return _digest([*mdp.outcomes, mdp.start, mdp.action_mask, mdp.time_limit])
    spec = getattr(env, "spec", None)
    names = [type(layer).__name__ for layer in _layers(env)]
    make_up = [names, getattr(spec, "id", None), getattr(spec, "kwargs", None), time_limit_of(env)]
    if isinstance(env, VectorEnv):
        parts = [fingerprint(each, agent) for each in _sub_envs(env)]
        return _digest([make_up, env.num_envs, parts])
    # A run leaves the env in a known state. What differs after two, like a counter, is left out.
    (run, first), (rerun, second) = _probe(env, agent), _probe(env, agent)
    return _digest(
        [make_up, run, sorted(first.items() & second.items())] if run == rerun else make_up
    )


@contextlib.contextmanager
def statistics_kept(env: Any) -> Iterator[None]:
    """Undo what Gymnasium's normalising wrappers learn in a run, which would favour later ones."""
    kept = [
        (layer, name, copy.deepcopy(vars(layer)[name]))
        for outer in (env, *_sub_envs(env))
        for layer in _layers(outer)
        for name in _STATISTICS
        if type(layer).__module__.startswith("gymnasium.") and name in vars(layer)
    ]
    try:
        yield
    finally:
        for layer, name, value in kept:
            setattr(layer, name, value)


def require_copyable(env: Any) -> None:
    """An executor's tasks each need a copy, which `EzPickle` builds anew from old arguments."""
    problem = "a sweep with executor= must copy its env"
    if isinstance(getattr(env, "unwrapped", None), AsyncVectorEnv):
        raise TypeError(f"{problem}, which an AsyncVectorEnv does not allow")
    try:
        own, copied = _attributes(env), _attributes(copy.deepcopy(env))
    except (TypeError, pickle.PickleError) as error:
        raise TypeError(f"{problem}: {error}") from None
    if lost := [name for (_, name), _ in own.items() - copied.items()]:
        raise ValueError(
            f"{problem}, but a copy has another {min(lost)}: pass a new env that has all its "
            "settings from its constructor"
        )


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if isinstance(env, Wrapper | VectorWrapper) else [env]


def _sub_envs(env: Any) -> list[Any]:
    return getattr(env.unwrapped, "envs", []) if isinstance(env, VectorEnv) else []


def _attributes(env: Any) -> dict[tuple[int, str], str]:
    return {
        (depth, name): _digest(value)
        for depth, layer in enumerate(_layers(env))
        for name, value in vars(layer).items()
        if not name.startswith(("_cached", "_np_random"))  # filled in when first read
    }


def _probe(env: Any, agent: Agent) -> tuple[str, dict[tuple[int, str], str]]:
    stepped, observations, actions, masked = agent._venue(env, "python").in_python()
    chances, numbers = np.random.PCG64(0).random_raw(_PROBE_STEPS), []
    with statistics_kept(env):
        observation, info = stepped.reset(seed=0)
        for chance in chances.tolist():
            legal = np.flatnonzero(info["action_mask"]) if masked else range(actions.size)
            action = actions.decode(legal[chance % len(legal)])
            observation, reward, terminated, truncated, info = stepped.step(action)
            row, vector = observations.read_one(observation)
            numbers += [*(vector if observations.as_vector else [row]), reward, terminated]
            if terminated or truncated:
                observation, info = stepped.reset()
    return _digest(np.array(numbers, np.float32)), _attributes(env)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(_plain(value, _DEEPEST)).encode()).hexdigest()


def _plain(value: Any, depth: int) -> Any:
    """Keep the numbers, text, arrays and functions in a value, and drop any other object."""
    value = getattr(value, "py_func", value) if callable(value) else value
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, FunctionType):
        code = value.__code__
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        used = [value.__globals__.get(name) for name in code.co_names]
        constants = [each for each in used if isinstance(each, int | float | np.ndarray)]
        value = [code.co_code, code.co_names, code.co_consts, value.__defaults__, cells, constants]
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value] if depth else None
    return value if isinstance(value, str | bytes | int | float) else None
