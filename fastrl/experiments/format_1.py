"""What a checkpoint of format 1 says, in today's terms."""

import hashlib
from enum import Enum
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import VectorEnv, VectorWrapper

from fastrl.backends.select import RunPlan
from fastrl.envs.compile import time_limit_of

TABULAR_DEFAULTS = {"alpha": 0.1}
_PROBE_STEPS, _DEEPEST = 300, 6


def completed(arrays: dict[str, Any], clock: str) -> dict[str, Any]:
    """Add the results that it did not keep: NaN, unless they follow from the others."""
    returns = arrays["returns"]
    rates = returns / arrays["lengths"] if clock == "episodes" else np.full_like(returns, np.nan)
    return arrays | {"reward_rate": rates, "greedy": np.full(len(returns), np.nan)}


def difference(digests: dict[str, str], plan: RunPlan) -> str | None:
    """Compare a Python env, whose runs had other seeds then, with what the file noted of it."""
    env = layer = plan.env
    names = [type(layer).__name__]
    while isinstance(layer, Wrapper | VectorWrapper):
        names.append(type(layer := layer.env).__name__)
    spec = getattr(env, "spec", None)
    make_up = names, getattr(spec, "id", None), getattr(spec, "kwargs", None), time_limit_of(env)
    # A function among the options was known by its bytecode.
    has_function = any(map(callable, (make_up[2] or {}).values()))
    if not has_function and digest(make_up) != digests["make-up"]:
        return "its id, options or wrappers differ"
    probed = "behaviour" in digests and not isinstance(env, VectorEnv)
    return "it behaves otherwise" if probed and _probe(plan) != digests["behaviour"] else None


def digest(value: Any) -> str:
    """Return a digest of the numbers, text and arrays in a value."""
    return hashlib.sha256(repr(_plain(value, _DEEPEST)).encode()).hexdigest()


def _probe(plan: RunPlan) -> str:
    stepped, observations, actions, masked = plan.in_python()
    chances, numbers = np.random.PCG64(0).random_raw(_PROBE_STEPS), []
    observation, info = stepped.reset(seed=0)
    for chance in chances.tolist():
        legal = np.flatnonzero(info["action_mask"]) if masked else range(actions.size)
        action = actions.decode(legal[chance % len(legal)])
        observation, reward, terminated, truncated, info = stepped.step(action)
        row, vector = observations.read_one(observation)
        numbers += [*(vector if observations.as_vector else [row]), reward, terminated]
        if terminated or truncated:
            observation, info = stepped.reset()
    return digest(np.array(numbers, np.float32))


def _plain(value: Any, depth: int) -> Any:
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [_plain(each, depth - 1) for each in value] if depth else None
    return value if isinstance(value, str | bytes | int | float) else None
