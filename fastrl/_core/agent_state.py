"""What one agent carries from step to step, besides its table or network."""

import math
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from fastrl._core.jit._words import data_address

# What `value`, `rate`, `low` and `high` mean is up to each schedule.
SCHEDULE_STATE = np.dtype(
    [(name, np.float64) for name in ("value", "rate", "low", "high")], align=True
)

STREAM = np.dtype([(f"rng_{word}", np.uint64) for word in ("a", "b", "c", "counter")], align=True)

AGENT_STATE = np.dtype(
    [
        *STREAM.descr,
        ("steps", np.int64),
        ("episodes", np.int64),
        ("gamma", np.float64),
        ("alpha", SCHEDULE_STATE),
        ("exploration", SCHEDULE_STATE),
        ("index", np.int64),  # its index in the population
        ("table", np.int64),  # where its table starts among all of them, in cells
        ("summary", np.int64),  # where the summary of its table starts, in the fused loop
        ("fault", np.int64),
        # The episode under way. An agent in a vector env has one of these for each sub-env.
        ("lane", np.int64),  # the sub-env's slot in arrays that last an episode
        ("state", np.int64),
        ("action", np.int64),
        ("n_pending", np.int64),  # live traces, or transitions that await their update
        ("has_next_action", np.bool_),  # `action` is already drawn for the next step, in `state`
        ("awaiting_observe", np.bool_),  # `act` has been called, and `observe` not yet
        ("padding", "S6"),  # to whole cache lines, which threads then never share
    ],
    align=True,
)
EPISODE_OFFSET = AGENT_STATE.fields["lane"][1]  # type: ignore[index]


class ScheduleState(Protocol):
    """One `SCHEDULE_STATE` record, by reference."""

    value: float
    rate: float
    low: float
    high: float


class RandomStream(Protocol):
    """One `STREAM` record, by reference."""

    rng_a: np.uint64
    rng_b: np.uint64
    rng_c: np.uint64
    rng_counter: np.uint64


class AgentState(RandomStream, Protocol):
    """One `AGENT_STATE` record, by reference."""

    steps: int
    episodes: int
    index: int
    table: int
    summary: int
    fault: int
    lane: int
    state: int
    action: int
    n_pending: int
    gamma: float
    alpha: ScheduleState
    exploration: ScheduleState
    has_next_action: bool
    awaiting_observe: bool


class Fault(IntEnum):
    """Why a step was refused. `fastrl.h` gives C the same numbers."""

    BAD_AGENT = -1
    BAD_STATE = -2
    BAD_REWARD = -3
    EMPTY_MASK = -4
    NO_ACTION = -5
    NOT_FINITE = -6
    WRONG_KIND = -7
    FUNCTION_FAILED = -20  # a user's, for features or a policy; `errors.held` has the exception
    ILLEGAL_ACTION = -21
    NOT_COVERED = -22
    # C never meets these.
    NAN_VALUE = -8
    MASK_LENGTH = -9
    VECTOR_LENGTH = -10
    ENV_FAILED = -11  # Python holds the exception
    TABLE_FULL = -40  # a sparse table must grow before the step is taken


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return zeros that start on a cache line. Pages that are never written take no memory."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -data_address(raw) % 64)
