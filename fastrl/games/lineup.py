"""Who plays: checking the `players` of a game."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces as gym_spaces

from fastrl._common import checks
from fastrl.agents.base import Agent
from fastrl.models.outcomes import SUM_TOLERANCE
from fastrl.spaces.space import Space


class PlayerSpaces(NamedTuple):
    observations: gym_spaces.Space[Any]  # which only some agents may be able to number
    actions: Space

    @classmethod
    def of(cls, observations: Any, actions: Any) -> Self:
        if not isinstance(observations, gym_spaces.Space):
            observations = gym_spaces.Discrete(observations)
        return cls(observations, Space(actions, "action", as_vector=False))

    def __reduce__(self) -> Any:
        return self.of, (self.observations, self.actions.gym)


class FixedPolicy(NamedTuple):
    """Actions `[policy, observation]` or probabilities `[policy, observation, action]`."""

    table: Any
    per_session: bool
    observations: Space
    n_actions: int


class Lineup:
    """A game's players, checked against it.

    Attributes:
        players: An `Agent` or a `FixedPolicy` for each seat; None for one that is `absent`.
        readers: For each seat, what turns the game's observations into the player's.
        n_sessions: The size of the populations.
    """

    def __init__(
        self,
        players: Any,
        spaces: list[PlayerSpaces],
        names: tuple[Any, ...],
        absent: int | None = None,
    ) -> None:
        self.names, self.players, self.readers = names, [], []
        sizes = {}
        for seat, (given, own) in enumerate(
            zip(_listed(players, names, absent), spaces, strict=True)
        ):
            label = f"players[{names[seat]!r}]"
            player: Any = None
            reader: Any = None
            if seat == absent:
                pass
            elif isinstance(given, Agent):
                player, reader = given, _fitted(label, given, own)
                sizes[label] = given.n_agents or 1
            else:
                player = _read_policy(label, given, own)
                reader = player.observations
                if player.per_session:
                    sizes[label] = len(player.table)
            self.players.append(player)
            self.readers.append(reader)
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"{label} has {size:,}" for label, size in sizes.items())
            raise ValueError(
                f"agent j of each population plays in session j, so they must be of one size, but "
                f"{found}; to set one agent against many, give its policy"
            )
        self.n_sessions = max(sizes.values(), default=1)


def flags_for_each(name: str, value: Any, n_players: int) -> list[bool]:
    """Return a flag for each player, from one for all or one for each."""
    flags = checks.flags(name, value)
    if flags.shape not in ((), (n_players,)):
        raise ValueError(
            f"{name} must be True, False or a list of {n_players} of those, one for each player, "
            f"got {value!r}"
        )
    return np.broadcast_to(flags, n_players).tolist()


def _listed(players: Any, names: tuple[Any, ...], absent: int | None) -> list[Any]:
    if isinstance(players, Agent):
        return [players] * len(names)
    if isinstance(players, Mapping):
        needed = {name for seat, name in enumerate(names) if seat != absent}
        if not needed <= players.keys() <= set(names):
            raise ValueError(f"players must have the keys {names}, got {tuple(players)}")
        return [players.get(name) for name in names]
    if not isinstance(players, Sequence | np.ndarray) or isinstance(players, str):
        raise TypeError(
            f"players must be a list with an agent or a policy for each, got {players!r:.80}"
        )
    if len(players) != len(names):
        raise ValueError(
            f"players must have {len(names)} entries, one for each, got {len(players)}"
        )
    return list(players)


def _fitted(label: str, agent: Agent, spaces: PlayerSpaces) -> Space:
    """Return the reader of the game's observations for an agent."""
    kind = type(agent).__name__
    if not agent._improves_policy:
        raise TypeError(f"{label} is a {kind}, which finds no policy of its own; give its policy")
    if agent._shares_table:
        raise ValueError(
            f"{label} is a population with one shared table, but sessions are independent; for "
            "self-play, put one agent in several seats"
        )
    if agent._grows:
        raise ValueError(f'{label} has a sparse table, and a game needs table="dense"')
    own = agent._observations
    try:
        reader = own
        if spaces.observations != own.gym:
            reader = Space(spaces.observations, "observation", own.as_vector)
        fits = own.matches(reader) and not own.reorders(reader)
    except ValueError:
        fits = False
    if not (fits and agent._actions.matches(spaces.actions)):
        raise ValueError(
            f"{label} has the spaces {own.gym} and {agent.action_space}, but that player's are "
            f"{spaces.observations} and {spaces.actions.gym}; build it with for_env(game.player(i))"
        )
    return reader


def _read_policy(label: str, given: Any, spaces: PlayerSpaces) -> FixedPolicy:
    try:
        table = checks.numeric(label, given)
    except TypeError:
        raise TypeError(f"{label} must be an agent or an array, got {given!r:.80}") from None
    try:
        reader = Space(spaces.observations, "observation", as_vector=False)
    except ValueError as error:
        raise ValueError(f"{label} is an array, which needs finite observations: {error}") from None
    n_rows, n_actions = reader.size, spaces.actions.size
    # A square array of whole numbers could be either, and a population's `policy` looks so.
    is_mixed = table.shape[-2:] == (n_rows, n_actions) and table.ndim <= 3
    if is_mixed and table.ndim == 2 and n_rows == n_actions and table.dtype.kind in "iu":
        is_mixed = False
    if (not is_mixed and (table.shape[-1:] != (n_rows,) or table.ndim > 2)) or not table.size:
        raise ValueError(
            f"{label} must be actions [observation] {(n_rows,)} or probabilities [observation, "
            f"action] {(n_rows, n_actions)}, or either after an axis for the sessions, got shape "
            f"{table.shape}"
        )
    if not is_mixed:
        actions = checks.indices(label, table, n_actions).reshape(-1, n_rows)
        return FixedPolicy(np.array(actions, order="C"), table.ndim == 2, reader, n_actions)
    checks.require(label, table, table >= 0, "a probability")
    totals = table.sum(axis=-1)
    checks.require(f"the sum of {label}", totals, abs(totals - 1) <= SUM_TOLERANCE, "1")
    shares = np.array(table.reshape(-1, n_rows, n_actions), float, order="C")
    return FixedPolicy(shares, table.ndim == 3, reader, n_actions)
