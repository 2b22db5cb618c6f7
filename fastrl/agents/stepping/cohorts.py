"""Checking the arguments of a step that several agents take at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.problems import checks


def chosen(agents: Any, n_agents: int) -> NDArray[np.int64]:
    """Return the distinct indices that `agents=` names: None, an index, indices, or flags."""
    if agents is None:
        return np.arange(n_agents)
    given = checks.numeric("agents", agents)
    if given.dtype == np.bool_:
        if given.shape != (n_agents,):
            raise ValueError(f"agents as flags must have shape ({n_agents},), got {given.shape}")
        return np.flatnonzero(given)
    if given.ndim > 1:
        raise ValueError(f"agents must be a list of indices, got shape {given.shape}")
    cohort = np.require(checks.indices("agents", given, n_agents).reshape(-1), None, "CA")
    if (cohort[1:] <= cohort[:-1]).any():
        ordered = np.sort(cohort)
        if (repeated := ordered[1:] == ordered[:-1]).any():
            raise ValueError(f"agents names agent {ordered[repeated.argmax()]} more than once")
    return cohort


def outcomes(reward: Any, terminated: Any, truncated: Any, count: int) -> tuple[Any, Any, Any]:
    """Return dense arrays of `count` rewards and flags."""
    return (
        _spread("reward", checks.finite("reward", reward), (count,)),
        _spread("terminated", checks.flags("terminated", terminated), (count,)),
        _spread("truncated", checks.flags("truncated", truncated), (count,)),
    )


def masks(mask: Any, count: int, n_actions: int, terminated: Any) -> Any:
    """Return dense `[count, action]` flags, or None. Only a terminal state may allow nothing."""
    if mask is None:
        return None
    flags = _spread("mask", checks.flags("mask", mask), (count, n_actions))
    if not (usable := flags.any(axis=1) | terminated).all():
        raise ValueError(f"mask[{usable.argmin()}] allows no action, in a state that is live")
    return flags


def require_acted(minds: Any, cohort: NDArray[np.int64]) -> None:
    """Raise unless every agent has an action whose outcome it has not seen."""
    if not (waiting := minds["waiting"][cohort]).all():
        raise RuntimeError(
            f"observe must follow act, but agent {cohort[waiting.argmin()]} has not acted"
        )


def _spread(name: str, values: Any, shape: tuple[int, ...]) -> Any:
    if values.shape == shape:
        return values if values.flags.c_contiguous and values.flags.aligned else values.copy()
    if values.shape != shape[1:]:
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}")
    return np.full(shape, values)
