"""What a sweep must know of its env: whether it is the same one, and how to start it afresh."""

import contextlib
import copy
import dis
import hashlib
import inspect
import pickle
from collections.abc import Iterator
from enum import Enum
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
_VECTOR_SETTINGS = int, float, str, list, Enum, FunctionType, Wrapper
_STATISTICS = "obs_rms", "return_rms", "discounted_reward", "accumulated_reward"


def fingerprint(env: Any, agent: Agent) -> dict[str, str]:
    """Return digests of what an env is: of a table exactly, and otherwise of its settings and a
    short seeded run. Two are of the same env if they agree on every name that both have.
    """
    with contextlib.suppress(NotCompilable):
        mdp = env if isinstance(env, MDP) else translate(env)
        return {"make-up": _digest([*mdp.outcomes, mdp.start, mdp.action_mask, mdp.time_limit])}
    spec, names = getattr(env, "spec", None), [type(layer).__name__ for layer in _layers(env)]
    make_up = names, getattr(spec, "id", None), getattr(spec, "kwargs", None), time_limit_of(env)
    found = {"make-up": _digest(make_up)}
    if isinstance(env, VectorEnv):
        for index, each in enumerate(_sub_envs(env)):
            found |= {f"{name} [{index}]": part for name, part in fingerprint(each, agent).items()}
        return found | _settings(env)
    before, first, second = _settings(env), _probe(env, agent), _probe(env, agent)
    found |= {"behaviour": first} if first == second else {}
    return found | dict(before.items() & _settings(env).items())  # what play changed is no setting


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
        own, copied = _settings(env), _settings(copy.deepcopy(env))
    except (TypeError, pickle.PickleError) as error:
        raise TypeError(f"{problem}: {error}") from None
    if lost := [name for name, _ in own.items() - copied.items()]:
        raise ValueError(
            f"{problem}, but a copy has another {min(lost)}: pass a new env that has all its "
            "settings from its constructor"
        )


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.env)] if isinstance(env, Wrapper | VectorWrapper) else [env]


def _sub_envs(env: Any) -> list[Any]:
    return getattr(env.unwrapped, "envs", []) if isinstance(env, VectorEnv) else []


def _settings(env: Any) -> dict[str, str]:
    """Return digests of the attributes that `step` and `reset` do not assign to."""
    found = {}
    for depth, layer in enumerate(reversed(_layers(env))):
        # These two are filled in when first read.
        skipped = _assigned(type(layer), "step", "reset") | {"_cached_spec", "_np_random_seed"}
        for name, value in vars(layer).items():
            # A vector env is not probed, so its buffers must be told apart by their looks.
            is_buffer = name.startswith("_") or not isinstance(value, _VECTOR_SETTINGS)
            if name not in skipped and not (is_buffer and isinstance(layer, VectorEnv)):
                found[f"{type(layer).__name__}.{name} ({depth})"] = _digest(value)
    return found


def _assigned(cls: type, *methods: str) -> set[str]:
    """Return the attribute names that some methods, or any that they name, assign to."""
    names, seen, waiting = set(), set(), list(methods)
    while waiting:
        seen.add(method := waiting.pop())
        for function in (vars(base).get(method) for base in cls.__mro__):
            if isinstance(function, FunctionType):
                code = inspect.unwrap(function).__code__
                steps = dis.get_instructions(code)
                names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
                waiting += set(code.co_names) - seen
    return names


def _probe(env: Any, agent: Agent) -> str:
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
    return _digest(np.array(numbers, np.float32))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(_plain(value, _DEEPEST)).encode()).hexdigest()


def _plain(value: Any, depth: int) -> Any:
    """Keep the numbers, text, arrays and functions in a value, and drop any other object."""
    value = getattr(value, "py_func", value) if callable(value) else value
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, Wrapper):  # as a vector wrapper holds, to apply to each sub-env
        value = vars(value).get("func")
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, FunctionType):
        code = value.__code__
        cells = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not bound yet
                cells.append(cell.cell_contents)
        used = [value.__globals__.get(name) for name in code.co_names]
        constants = [each for each in used if isinstance(each, int | float | np.ndarray)]
        value = [code.co_code, code.co_names, code.co_consts, value.__defaults__, cells, constants]
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value] if depth else None
    return value if isinstance(value, str | bytes | int | float) else None
