"""What the players do when nobody learns or explores, and the steps that follow from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.agents.base import Agent
from fastrl.agents.tabular.base import TabularAgent
from fastrl.games.lineup import FixedPolicy, Lineup
from fastrl.games.tables import Tables, Views
from fastrl.spaces.space import Space

_CELLS_AT_ONCE = 2**20


class Strategy(NamedTuple):
    """Actions `[session, view]`, or probabilities `[session, view, action]`."""

    table: Any

    @property
    def is_pure(self) -> bool:
        return self.table.ndim == 2


class Steps(NamedTuple):
    """Every way in which some steps can go, as columns."""

    row: NDArray[np.int64]  # which of the steps
    probability: NDArray[np.float64]
    outcome: NDArray[np.int64]
    next_state: NDArray[np.int64]


def strategies_of(lineup: Lineup, tables: Tables, sessions: slice = slice(None)) -> list[Any]:
    """Return a copy of each player's policy as it now is: an agent's greedy one."""
    count = len(range(lineup.n_sessions)[sessions])
    strategies: list[Any] = []
    for seat, (player, reader) in enumerate(zip(lineup.players, lineup.readers, strict=True)):
        views = tables.views[seat]
        if isinstance(player, FixedPolicy):
            table = fixed_by_view(f"players[{lineup.names[seat]!r}]", player, views)
            table = table[sessions] if player.per_session else table
            strategies.append(Strategy(np.broadcast_to(table, (count, *table.shape[1:]))))
        else:
            strategies.append(
                None if player is None else Strategy(_greedy(player, reader, views, sessions))
            )
    return strategies


def read_views(reader: Space, views: Views) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return each view's observation as a player reads it: as a row, and as numbers."""
    if isinstance(views.observations, list):
        rows, vectors = zip(*map(reader.read_one, views.observations), strict=True)
        return np.array(rows), np.array(vectors)
    return reader.read_batch(views.observations, views.size)


def fixed_by_view(label: str, policy: FixedPolicy, views: Views) -> Any:
    """Return a fixed policy under each view's mask, or raise if that leaves it no action."""
    rows = read_views(policy.observations, views)[0]
    table = policy.table[:, rows]
    if table.ndim == 3:
        table = table if views.masks is None else table * views.masks
        totals = table.sum(axis=-1, keepdims=True)
        legal = totals[..., 0] > 0
    else:
        legal = True if views.masks is None else views.masks[np.arange(views.size), table]
    if not np.all(legal):
        row = rows[np.argwhere(~legal)[0, 1]]
        raise ValueError(f"{label} takes only illegal actions at observation {row}")
    return table if table.ndim == 2 else table / totals


def all_but(player: int, strategies: list[Any]) -> list[Any]:
    return [None if seat == player else each for seat, each in enumerate(strategies)]


def steps_from(
    tables: Tables, strategies: list[Any], sessions: Any, states: Any, joints: Any = 0
) -> Steps:
    """Follow one step from each state, in its session.

    A player whose strategy is None has its action in `joints` already.
    """
    rows, probability = np.arange(len(states)), np.ones(len(states))
    joints = np.zeros(len(states), np.int64) + joints
    for player, strategy in enumerate(strategies):
        if strategy is None:
            continue
        here = states[rows]
        stride = tables.strides[player, here]
        actions = strategy.table[sessions[rows], tables.views[player].of_state[here]]
        if not strategy.is_pure:
            shares = np.where(stride[:, None], actions, np.arange(actions.shape[1]) == 0)
            kept, actions = np.nonzero(shares)
            rows, joints, stride = rows[kept], joints[kept], stride[kept]
            probability = probability[kept] * shares[kept, actions]
        joints += stride * actions
    kept, outcomes, next_states = tables.outcomes_of(states[rows], joints)
    return Steps(
        rows[kept], probability[kept] * tables.probability[outcomes], outcomes, next_states
    )


def _greedy(agent: Agent, reader: Space, views: Views, sessions: slice) -> Any:
    chosen, n_actions = range(agent.n_agents or 1)[sessions], agent._actions.size
    actions = np.empty((len(chosen), views.size), np.min_scalar_type(n_actions))
    rows = read_views(reader, views)[0]
    if isinstance(agent, TabularAgent) and agent.features is None:
        q = agent.q.reshape(agent.n_agents or 1, -1, n_actions)[sessions]
        every_row = np.array_equal(rows, np.arange(q.shape[1]))
        batch = max(1, _CELLS_AT_ONCE // (views.size * n_actions))
        for first in range(0, len(q), batch):
            values = q[first : first + batch] if every_row else q[first : first + batch, rows]
            values = values if views.masks is None else np.where(views.masks, values, -np.inf)
            best = actions[first : first + batch] = values.argmax(axis=-1)  # a NaN comes first
            top = np.take_along_axis(values, best[..., None], -1)
            checks.require(f"{type(agent).__name__}: q", top, ~np.isnan(top), "a number")
        return actions
    no_mask = [None] * views.size
    for view, mask in enumerate(no_mask if views.masks is None else views.masks):
        observation = views.observations[view]
        for position, index in enumerate(chosen):
            action = agent.predict(observation, mask, index)
            actions[position, view] = agent._actions.read_one(action)[0]
    return actions
