"""The range of every numeric option, in one table."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastrl._common import checks


class Range(NamedTuple):
    """Inclusive bounds. NaN and the infinities are in no range."""

    low: float
    high: float = math.inf
    whole: bool = False

    def __str__(self) -> str:
        kind = "a whole number " if self.whole else ""
        if self.high == math.inf:
            return f"{kind or 'a finite number '}of at least {self.low:g}"
        return f"{kind}between {self.low:g} and {self.high:,.0f} inclusive"


_UNIT = Range(0, 1)
RANGES = {
    "alpha": _UNIT,
    "gamma": _UNIT,
    "epsilon": _UNIT,
    "temperature": Range(0),
    "lam": _UNIT,
    "n": Range(1, 2**20, whole=True),
    "planning_steps": Range(0, 2**20, whole=True),
    "learning_rate": Range(0),
    "actor_learning_rate": Range(0),
    "entropy": Range(0),
    "hidden": Range(1, 2**20, whole=True),
    "target_sync": Range(1, 2**40, whole=True),
    "batch_size": Range(1, 2**16, whole=True),
    "critic_updates": Range(1, 2**16, whole=True),
    "buffer_size": Range(1, 2**40, whole=True),
    "update_every": Range(1, 2**40, whole=True),
    "warmup": Range(0, 2**40, whole=True),
    "start": Range(0),
    "end": Range(0),
    "floor": Range(0),
    "decay": _UNIT,
    "power": Range(0),
    "scale": Range(1),
    "steps": Range(1, whole=True),
    "episodes": Range(1, whole=True),
}


def number(owner: str, name: str, value: Any, label: str | None = None) -> Any:
    """Return an option as a Python number, or as a read-only array of one for each agent."""
    allowed, label = RANGES[name], f"{owner}: {label or name}"
    if isinstance(value, bool):
        raise TypeError(f"{label} must be {allowed}, got {value}")
    array = checks.numeric(label, value).astype(np.float64)
    if array.ndim > 1:
        raise ValueError(
            f"{label} must be a number, or one for each agent, got shape {array.shape}"
        )
    valid = np.isfinite(array) & (array >= allowed.low) & (array <= allowed.high)
    if allowed.whole:
        valid &= array == np.floor(array)
    checks.require(label, np.asarray(value), valid, str(allowed))
    if array.ndim == 0:
        return int(array) if allowed.whole else float(array)
    array.flags.writeable = False
    return array


def per_agent(owner: str, name: str, value: Any, n_agents: int | None, label: str = "") -> Any:
    """Return an option that has one value, or one for each agent of the population."""
    checked = number(owner, name, value, label)
    require_length(f"{owner}: {label or name}", checked, n_agents)
    return checked


def require_length(label: str, value: Any, n_agents: int | None) -> None:
    if isinstance(value, np.ndarray) and len(value) != n_agents:
        raise ValueError(
            f"{label} has {len(value)} values, which needs n_agents={len(value)}, got {n_agents}"
        )


def flag(owner: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{owner}: {name} must be True or False, got {value!r}")
    return bool(value)


def seed(owner: str, value: Any, n_agents: int | None) -> Any:
    """Return a seed, or a list of one for each agent. None draws one from the system."""
    label = f"{owner}: seed"
    if value is None:
        return np.random.SeedSequence().entropy
    if np.ndim(value) != 1:
        return checks.count(label, value, least=0, most=2**256)
    require_length(label, np.empty(len(value)), n_agents)
    return [checks.count(label, each, least=0, most=2**256) for each in value]
