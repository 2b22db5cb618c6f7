"""Checking the tables and starting values that users give."""

from typing import Any

import numpy as np

from fastrl.problems import checks


def require_table(label: str, q: Any, shape: tuple[int, int], n_agents: int | None) -> None:
    """Require a table that can be used in place: one for all agents, or one for each."""
    checks.table(label, q, writable=True)
    if q.shape != shape and (n_agents is None or q.shape != (n_agents, *shape)):
        each = f" or {(n_agents, *shape)}" if n_agents else ""
        raise ValueError(f"{label} must have shape {shape}{each}, got {q.shape}")
    if not q.flags.c_contiguous:
        raise ValueError(f"{label} must be C-contiguous to be used in place")


def starting(label: str, values: Any, shape: tuple[int, int, int], dtype: Any) -> Any:
    """Return a copy of values for `[table, state, action]`. A list may have one for each table."""
    start, n_tables = checks.numeric(label, values), shape[0]
    if n_tables > 1 and start.shape == (n_tables,):
        if n_tables == shape[2]:
            raise ValueError(
                f"{label} of shape {start.shape} could be for agents or for actions; "
                f"give it shape {(n_tables, 1, 1)} or {(1, 1, n_tables)}"
            )
        start = start[:, None, None]
    return np.array(broadcastable(label, start, shape, dtype))


def broadcastable(label: str, values: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return values that fit a table of this shape and type."""
    array = checks.numeric(label, values)
    checks.require(label, array, np.abs(array) <= np.finfo(dtype).max, f"a finite {dtype}")
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in sizes):
        raise ValueError(f"{label} of shape {array.shape} does not broadcast to {shape}")
    return array
