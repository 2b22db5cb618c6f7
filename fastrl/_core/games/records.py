"""Where a session of a game stands, and each player in it."""

from enum import IntEnum
from typing import Protocol

import numpy as np

from fastrl._core.agent_state import STREAM, RandomStream
from fastrl._core.jit.lanes import side_by_side


class Status(IntEnum):
    """What a state means to one player."""

    WAITS = 0
    MOVES = 1
    TERMINATED = 2
    TRUNCATED = 3  # with an observation to bootstrap from
    ABANDONED = 4  # truncated while it waited, so its last move has no target


class GameFault(IntEnum):
    """Faults that only a game has. They follow those of `Fault`."""

    ILLEGAL_POLICY = -101
    UNEVEN_TURNS = -102


SESSION = np.dtype(
    [
        ("state", np.int64),
        ("joint", np.int64),  # the joint action, as far as it is chosen
        ("outcome", np.int64),  # of the last step; a row of the rewards
        ("steps", np.int64),
        ("changed_at", np.int64),  # the last step that changed a greedy action
        ("previous", np.int64),  # the state, joint action and chance of the last step
        ("previous_joint", np.int64),
        ("random_bits", np.uint64),
        *STREAM.descr,  # the game's own chance
        ("age", np.int64),  # steps into the episode
        ("episodes", np.int64),
        ("point", np.int64),  # the point of the history that is being filled
        ("point_start", np.int64),
        ("index", np.int64),
        ("worker", np.int64),
        ("lane", np.int64),  # of the worker's `GROUP`
        ("to_partner", np.int64),  # lanes to a session in the group's other half, or 0
        ("worker_slot", np.int64),
        ("fault", np.int64),
        ("faulty_player", np.int64),
        ("cut", np.bool_),  # the last step reached the time limit
        ("over", np.bool_),  # the last step ended the episode
        ("finished", np.bool_),
        ("converged", np.bool_),
        ("padding", "S4"),  # to whole cache lines, which threads then never share
    ],
    align=True,
)

GROUP = side_by_side(SESSION)  # copies of the sessions that a worker is stepping

SEAT_STATE = np.dtype(
    [
        ("earned", np.float64),  # in this point of the history
        ("reward", np.float64),  # since its last move, discounted
        ("discount", np.float64),
        ("move", np.int64),  # its last action
        ("gamma", np.float64),  # the agent's own, for one step of the game
        ("turn_gamma", np.float64),
        ("episodes_before", np.int64),  # the agent's, as the session began
        # These stand in for the fields of an `AgentState` that plays in several seats.
        ("lane", np.int64),
        ("state", np.int64),
        ("action", np.int64),
        ("n_pending", np.int64),
        ("has_next_action", np.bool_),
        ("has_moved", np.bool_),  # and has not yet learned from it
        ("padding", "S38"),
    ],
    align=True,
)

WORKER = np.dtype(
    [
        ("count", np.int64),  # of the sessions that it is playing
        ("next", np.int64),  # it may start the sessions from this one up to `last` - 1
        ("last", np.int64),
        ("more", np.int64),  # whether Python has sessions left to give out
        ("padding", "S32"),
    ],
    align=True,
)


class Session(RandomStream, Protocol):
    """One `SESSION` record, by reference."""

    state: int
    joint: int
    outcome: int
    steps: int
    changed_at: int
    previous: int
    previous_joint: int
    random_bits: np.uint64
    age: int
    episodes: int
    point: int
    point_start: int
    index: int
    worker: int
    lane: int
    to_partner: int
    worker_slot: int
    fault: int
    faulty_player: int
    cut: bool
    over: bool
    finished: bool
    converged: bool


class SeatState(Protocol):
    """One `SEAT_STATE` record, by reference."""

    earned: float
    reward: float
    discount: float
    move: int
    gamma: float
    turn_gamma: float
    episodes_before: int
    lane: int
    state: int
    action: int
    n_pending: int
    has_next_action: bool
    has_moved: bool


class Worker(Protocol):
    """One `WORKER` record, by reference."""

    count: int
    next: int
    last: int
    more: int
