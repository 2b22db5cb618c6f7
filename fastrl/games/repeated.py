"""The tables of a repeated game."""

import math
from typing import Any

import numpy as np

from fastrl._common import checks
from fastrl._core.games.records import Status
from fastrl.games.tables import Tables, Views, expand, strides_of, views_of
from fastrl.models.outcomes import MOST_STATES, offsets_of


def read_payoffs(payoffs: Any) -> Any:
    """Return `[action of each player..., player]`, checked and copied."""
    table = np.array(checks.finite("payoffs", payoffs), order="C")
    if table.ndim < 2 or table.shape[-1] != table.ndim - 1 or not table.size:
        raise ValueError(
            "payoffs must be [action of each player..., player], such as (3, 3, 2) for two "
            f"players with three actions, got shape {table.shape}; np.stack([first, second], "
            "axis=-1) puts one array for each player together"
        )
    return table


def simultaneous(payoffs: Any, memory: int) -> tuple[Tables, list[int]]:
    """Return the tables, and how many observations each player has."""
    *n_actions, n_players = payoffs.shape
    n_joint = math.prod(n_actions)
    n_states = _checked_size(n_joint, memory, 1, 48)
    states, joints = np.arange(n_states), np.arange(n_joint)
    strides = strides_of(np.ones((n_players, 1), bool), tuple(n_actions))[0]
    tables = Tables(
        n_actions=tuple(n_actions),
        statuses=np.broadcast_to(np.int8(Status.MOVES), (n_players, n_states)),
        strides=np.broadcast_to(strides, (n_players, n_states)),
        views=[Views(states, states, None, n_states)] * n_players,
        over=np.zeros(n_states, bool),
        first_pair=np.zeros(n_states, np.int64),
        carried=states % max(1, n_states // n_joint) * n_joint,
        offsets=np.arange(n_joint + 1),
        probability=np.ones(n_joint),
        next_state=joints if memory else np.zeros_like(joints),
        rewards=payoffs.reshape(n_joint, n_players),
        start=np.full(n_states, 1 / n_states),
        is_repeated=True,
    )
    return tables, [n_states] * n_players


def alternating(payoffs: Any, memory: int) -> tuple[Tables, list[int]]:
    """Return the tables, and how many observations each player has.

    A state is the mover and each player's last moves: `[mover, round, player]`, row-major, with
    the oldest round first. The last round holds the standing actions, so there is at least one.
    """
    *n_actions, n_players = payoffs.shape
    n_joint, rounds = math.prod(n_actions), max(memory, 1)
    state_bytes = max(n_actions) * (64 + 8 * n_players) + 8 * n_players * (rounds + 5)
    n_states = _checked_size(n_joint, rounds, n_players, state_bytes)
    n_histories = n_states // n_players
    movers, histories = np.divmod(np.arange(n_states), n_histories)
    sizes = np.tile(n_actions, (rounds, 1))
    places = (n_histories // sizes.cumprod()).reshape(sizes.shape)
    past = histories // places[..., None] % sizes[..., None]  # [round, player, state]

    moves = movers == np.arange(n_players)[:, None]
    strides, counts = strides_of(moves, tuple(n_actions))
    states, actions = expand(np.zeros(n_states, np.int64), counts)
    mover = movers[states]
    after = histories[states]
    for age in range(rounds):
        newer = past[age + 1, mover, states] if age + 1 < rounds else actions
        after += (newer - past[age, mover, states]) * places[age, mover]

    views, n_observations = [], []
    for player in range(n_players):
        seen, size = np.zeros(n_states, np.int64), 1
        for age in range(memory):
            for other in range(n_players):
                if other != player:
                    seen, size = seen * n_actions[other] + past[age, other], size * n_actions[other]
        views.append(views_of(seen, None, moves[player]))
        n_observations.append(size)
    tables = Tables(
        n_actions=tuple(n_actions),
        statuses=moves.astype(np.int8),
        strides=strides,
        views=views,
        over=np.zeros(n_states, bool),
        first_pair=offsets_of(counts)[:-1],
        carried=np.zeros(n_states, np.int64),
        offsets=np.arange(len(states) + 1),
        probability=np.ones(len(states)),
        next_state=(mover + 1) % n_players * n_histories + after,
        rewards=payoffs.reshape(n_joint, n_players)[after % n_joint],
        start=moves[0] / n_histories,
        standing=past[-1].copy(),
    )
    return tables, n_observations


def _checked_size(n_joint: int, rounds: int, turns: int, state_bytes: int) -> int:
    if rounds * math.log(n_joint) + math.log(turns) > math.log(MOST_STATES):
        raise ValueError(
            f"memory={rounds} of {n_joint:,} joint actions makes more than {MOST_STATES:,} states"
        )
    n_states = turns * n_joint**rounds
    checks.fits_in_memory(f"A game of {n_states:,} states", n_states * state_bytes)
    return n_states
