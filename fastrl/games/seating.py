"""Putting players into the seats of the compiled loop, each in the form that is fastest there."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, int64

from fastrl._core.agent_state import AGENT_STATE, aligned_zeros
from fastrl._core.entry.handle import MaskMemory
from fastrl._core.games import fixed, lockstep, seats, stability
from fastrl._core.games.dynamics import Dynamics
from fastrl._core.games.records import GROUP
from fastrl._core.games.streams import Streams, part_streams
from fastrl._core.jit.calls import routine
from fastrl._core.observations import Indices
from fastrl._core.random import restart, split_mix
from fastrl._core.tabular import double, monte_carlo, one_step, traces
from fastrl._core.values.max_cache import MaxCache
from fastrl.agents.base import Agent
from fastrl.agents.schedules import counts_type, rule_for
from fastrl.agents.tabular.base import TabularAgent
from fastrl.agents.tabular.masks import RememberedMasks
from fastrl.backends.job import Placement
from fastrl.games.lineup import FixedPolicy, Lineup, flags_for_each
from fastrl.spaces.features import Bins

# These rules are done with a transition's discount by the time that they meet the next.
_ANY_DISCOUNTS = (
    one_step.QLearning,
    one_step.Sarsa,
    one_step.ExpectedSarsa,
    double.DoubleQLearning,
    traces.SarsaLambda,
    traces.QLambda,
    monte_carlo.MonteCarlo,
)
# These only read the next state's values, and then write one value.
_ONE_UPDATE = one_step.QLearning, one_step.ExpectedSarsa
_FEWEST_IN_LOCKSTEP = 6  # sessions of a thread; with fewer, its stages wait for one another


class Outlook(NamedTuple):
    """What a seat reads of the game. See `GeneralSeat`."""

    statuses: Any
    strides: Any
    views: Any
    observations: Any
    vectors: Any
    masks: Any
    gap: int  # what `GeneralSeat.gap` would be


class Stage(NamedTuple):
    """What all the seats of a match share."""

    dynamics: Dynamics
    rewards: Any
    sessions: Any
    seat_states: Any
    groups: Any
    worker_slots: int
    steps: int
    watched: bool  # sessions stop once they are stable
    stepped: bool  # the outlooks change at every step


class Roles:
    """What each player is to do. Building it makes every check of that, and changes no agent."""

    def __init__(self, lineup: Lineup, learn: Any, counterfactual: Any, watched: bool) -> None:
        self.lineup, players = lineup, lineup.players
        asked = zip(players, flags_for_each("learn", learn, len(players)), strict=True)
        self.learns = [isinstance(player, Agent) and flag for player, flag in asked]
        asked = zip(
            self.learns, flags_for_each("counterfactual", counterfactual, len(players)), strict=True
        )
        self.counterfactual = [learns and flag for learns, flag in asked]
        self.learners: dict[int, list[int]] = {}  # the seats of each agent that learns, by its id
        for seat in np.flatnonzero(self.learns).tolist():
            self.learners.setdefault(id(players[seat]), []).append(seat)
            agent = players[seat]
            if self.counterfactual[seat] and getattr(agent, "_rule", None) not in _ONE_UPDATE:
                raise TypeError(
                    f"counterfactual updates are for QLearning and ExpectedSarsa, but "
                    f"{self.label(seat)}; give counterfactual= a flag for each player"
                )
            if watched and not _has_rows(agent):
                raise TypeError(
                    f"until_stable needs a table with a row for each state, but {self.label(seat)} "
                    "without one"
                )
            if isinstance(agent, TabularAgent) and not agent._memory["q"].flags.writeable:
                raise ValueError(f"{self.label(seat)} whose q is read-only")
        if watched and not self.learners:
            raise ValueError("until_stable needs a player that learns")

    @property
    def agents(self) -> list[Agent]:
        """The agents that learn, each once."""
        return [self.lineup.players[own[0]] for own in self.learners.values()]

    def label(self, seat: int) -> str:
        player = self.lineup.players[seat]
        kind = "fixed policy" if isinstance(player, FixedPolicy) else type(player).__name__
        return f"players[{self.lineup.names[seat]!r}] is a {kind}"

    def needs_even_turns(self, seat: int) -> bool:
        agent = self.lineup.players[seat]
        is_linear = getattr(agent, "_map", None) is not None
        return self.learns[seat] and (
            is_linear or getattr(agent, "_rule", None) not in _ANY_DISCOUNTS
        )

    def uneven_turns(self, seat: int) -> ValueError:
        return ValueError(
            f"{self.label(seat)}, which keeps transitions under one discount, but the steps "
            "between its moves vary in this game; use gamma=1, or a table with one-step updates "
            "or traces"
        )

    def shares_values(self, seat: int) -> bool:
        """Say whether a seat's table is also that of another agent, through `q=`."""
        own = self.lineup.players[seat]
        return isinstance(own, TabularAgent) and any(
            isinstance(other, TabularAgent)
            and other is not own
            and np.may_share_memory(own._memory["q"], other._memory["q"])
            for other in self.lineup.players
        )

    @property
    def independent(self) -> bool:
        """Whether what one seat learns is never read by another."""
        agents = [id(each) for each in self.lineup.players if isinstance(each, Agent)]
        shared = any(map(self.shares_values, range(len(self.learns))))
        return len(set(agents)) == len(agents) and not shared


def seed_sessions(roles: Roles, sessions: Any, seed: int | None) -> None:
    """Part the learners' streams, and start each session's chance from those of its agents."""
    spare = aligned_zeros((1,), AGENT_STATE)
    for (_, earlier), (salt, later) in itertools.combinations(enumerate(roles.agents), 2):
        own, other = later._agent_states, earlier._agent_states
        if np.any(np.asarray(earlier.seed, object) == later.seed) or np.any(
            own["rng_a"] == other["rng_a"]
        ):
            part_streams(Streams(own=own, earlier=other, spare=spare), salt)

    agents = [each for each in roles.lineup.players if isinstance(each, Agent)]
    entropy = 0 if agents and seed is None else np.random.SeedSequence(seed).generate_state(1, "u8")
    keys: Any = np.arange(len(sessions), dtype=np.uint64) * np.uint64(not agents)
    keys = split_mix(keys) + entropy
    for agent in agents:
        for word in "rng_a", "rng_c", "rng_counter":
            keys = split_mix(keys + agent._agent_states[word])
    _start_streams(sessions, keys)


def seat_all(roles: Roles, stage: Stage, outlooks: list[Outlook]) -> list[seats.Seat]:
    """Return the seats. The learners' memory of masks becomes that of this game."""
    learners = {key: _learner(roles, own, stage, outlooks) for key, own in roles.learners.items()}
    made: list[seats.Seat] = []
    for index, (player, outlook) in enumerate(zip(roles.lineup.players, outlooks, strict=True)):
        seen, shares_agent = MaskMemory(), False
        if isinstance(player, FixedPolicy):
            learner, agent_states = _fixed(player, index, stage.sessions)
            reader: Any = Indices(n_states=player.observations.size)
            n_actions = learner.n_actions
        else:
            reader, n_actions = player._entries.handle.observations, player._actions.size
            learner, agent_states = None, player._agent_states
            if roles.learns[index]:
                learner, own = learners[id(player)], roles.learners[id(player)]
                seen = getattr(getattr(learner, "table", None), "seen", player._seen_masks())
                shares_agent = len(own) > 1
                stage.seat_states["lane"][:, index] = agent_states["index"] * len(own)
                stage.seat_states["lane"][:, index] += own.index(index)
            else:
                learner, agent_states = player._greedy(), player._states_to_play(None)
        common = {
            "learner": learner,
            "agent_states": agent_states,
            "seat_states": stage.seat_states,
            "rewards": stage.rewards,
            "player": index,
            "n_players": len(outlooks),
        }
        if _in_lockstep(roles, index, stage):
            own_fields = {"stride": int(outlook.strides[0]), "table": learner.table}
            lanes = aligned_zeros(stage.groups.shape, lockstep.LANES)
            made.append(lockstep.LockstepSeat(**common, **own_fields, lanes=lanes))
            continue
        reads_index = not roles.lineup.readers[index].as_vector
        if stage.dynamics.is_repeated and reads_index and not shares_agent:
            made.append(seats.RepeatedSeat(**common, stride=int(outlook.strides[0])))
            continue
        common |= outlook._asdict() | {
            "statuses": np.require(outlook.statuses, None, ["C", "W"]),
            "strides": np.require(outlook.strides, None, ["C", "W"]),
            "gap": outlook.gap if roles.needs_even_turns(index) else 0,
            "reader": reader,
            "seen": MaskMemory() if outlook.masks is None else seen,
            "n_inputs": outlook.vectors.shape[1],
            "n_actions": n_actions,
            "shares_agent": int(shares_agent),
            "alpha_by_episode": _counts_episodes(player, "alpha"),
            "exploration_by_episode": _counts_episodes(player, "exploration"),
        }
        if roles.counterfactual[index]:
            stride = -(-n_actions // 4) * 8
            targets = aligned_zeros((stage.worker_slots, stride), float)
            made.append(
                seats.CounterfactualSeat(
                    **common, dynamics=stage.dynamics, targets=targets, targets_stride=stride
                )
            )
        else:
            made.append(seats.GeneralSeat(**common))
    return made


def routine_of(seat: seats.Seat) -> int:
    """Compile a seat's routine, or load it, and return its address."""
    return routine(seats.serve, seat._numba_type_, from_dtype(GROUP), int64, int64)


def _has_rows(agent: Agent) -> bool:
    """Say whether an agent has a row of values for each state."""
    return isinstance(agent, TabularAgent) and isinstance(agent.features, Bins | None)


def _counts_episodes(player: Any, record: str) -> int:
    """Say whether the schedule in a field of an agent's state moves on by episodes."""
    for name, allowed in player._schedules().items() if isinstance(player, Agent) else ():
        if allowed.record == record:
            return int(getattr(rule_for(getattr(player, name)), "per_episode", False))
    return 0


def _in_lockstep(roles: Roles, seat: int, stage: Stage) -> bool:
    enough = stage.worker_slots >= _FEWEST_IN_LOCKSTEP * len(stage.groups)
    return bool(stage.dynamics.is_repeated) and enough and suits_lockstep(roles, seat)


def suits_lockstep(roles: Roles, seat: int) -> bool:
    """Say whether a player can have a `LockstepSeat`, in a repeated game."""
    agent = roles.lineup.players[seat]
    return (
        roles.learns[seat]
        and roles.independent
        and getattr(agent, "_rule", None) in _ONE_UPDATE
        and agent.features is None
        and agent._exploration == "epsilon"
        and counts_type(agent.epsilon) is None
        and agent._actions.size <= lockstep.MOST_ACTIONS
    )


def _learner(roles: Roles, own: list[int], stage: Stage, outlooks: list[Outlook]) -> Any:
    """Return the rule of an agent that has these seats."""
    agent = roles.lineup.players[own[0]]
    lanes = len(own) * len(stage.sessions) if len(own) > 1 else None
    if not isinstance(agent, TabularAgent):
        return agent._learner(Placement(lanes))
    mask, is_known = None, not stage.stepped
    if is_known and any(outlooks[seat].masks is not None for seat in own):
        mask = _mask_by_row(agent, [outlooks[seat] for seat in own])
        is_known = mask is not None
    if agent._masks:
        agent._masks.start_learning(mask, stage.stepped)
        vars(agent).pop("_predictor", None)
    slots = stage.worker_slots if is_known and not roles.shares_values(own[0]) else 0
    if _in_lockstep(roles, own[0], stage):
        plain: Any = agent._learner(Placement())
        fields = {name: getattr(plain.table, name) for name in lockstep.TieKeeping._fields}
        return dataclasses.replace(plain, table=lockstep.TieKeeping(**fields))
    learner: Any = agent._learner(Placement(lanes, slots, stage.steps, mask))
    table = learner.table
    fields = {"n_actions": table.n_actions, "table": table, "sessions": stage.sessions}
    fields["groups"] = stage.groups
    if isinstance(table, MaxCache):
        return dataclasses.replace(learner, table=stability.WatchedCache(**fields))
    if not stage.watched:
        return learner
    masks = agent._masks
    if masks is None:  # `Bins` remember no masks, but the watch on the policy needs them
        shape = len(stage.sessions), agent._n_rows, table.n_actions
        masks = RememberedMasks(np.zeros(shape, bool), shared=False)
    watched = stability.WatchedRows(**fields, cells_per_value=1, seen=masks.seen)
    return dataclasses.replace(learner, table=watched)


def _mask_by_row(agent: TabularAgent, outlooks: list[Outlook]) -> Any:
    """Return `[row, action]`, or None unless each row of the table has one mask in this game."""
    if agent.features is not None:
        return None
    mask = np.ones((agent._n_rows, agent._actions.size), bool)
    for outlook in outlooks:
        mask[outlook.observations] = True if outlook.masks is None else outlook.masks
    fits = (mask[each.observations] == (each.masks is None or each.masks) for each in outlooks)
    return mask if all(map(np.all, fits)) else None


def _fixed(policy: FixedPolicy, seat: int, sessions: Any) -> tuple[Any, Any]:
    """Return the rule of a fixed policy, and states for it with streams of their own."""
    agent_states = aligned_zeros((len(sessions),), AGENT_STATE)
    if policy.per_session:
        agent_states["table"] = np.arange(len(sessions)) * policy.observations.size
    _start_streams(agent_states, split_mix(sessions["rng_a"] + np.uint64(seat)))
    if policy.table.ndim == 2:
        return fixed.FixedActions(n_actions=policy.n_actions, actions=policy.table), agent_states
    rule = fixed.FixedProbabilities(n_actions=policy.n_actions, probabilities=policy.table)
    return rule, agent_states


def _start_streams(records: Any, keys: Any) -> None:
    with np.errstate(over="ignore"):
        restart(records.view(np.recarray), keys)
