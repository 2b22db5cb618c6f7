"""The fastest seat: ε-greedy learners with one update a step, in a repeated game.

It calls the rules that `RepeatedSeat` does, and gives the same results, but each stage is done for
all sessions before the next. No branch depends on chance or on the values, and the stages that
touch no table run as vectors, since the agents' states lie side by side.
"""

from typing import Any, Protocol

import numpy as np

from fastrl._core.agent_state import AGENT_STATE, AgentState
from fastrl._core.choice import candidates_among, rank_among
from fastrl._core.games.seats import Duty, RepeatedSeat
from fastrl._core.jit.intrinsics import low_half, nth_bit, select, unlikely
from fastrl._core.jit.lanes import best_of_row, copy_record, lane_of, side_by_side, whole_vectors
from fastrl._core.jit.spans import Mask, Span, prefetch, prefetch_all
from fastrl._core.random import draw
from fastrl._core.tabular.one_step import Tabular
from fastrl._core.values.tables import Plain

MOST_ACTIONS = 64

_OWN_FIELDS = [
    ("earned", np.float64),
    ("changed_at", np.int64),
    ("ties", np.int64),  # a bit for each best action in the current state
    ("next_ties", np.int64),  # in the state that a step led to, before the update
    ("new_ties", np.int64),  # in the state that it left, after the update
    ("candidates", np.int64),
    ("rank", np.int64),  # of the chosen action among the candidates
]
LANES = side_by_side(np.dtype([*AGENT_STATE.descr, *_OWN_FIELDS], align=True))


class Lane(AgentState, Protocol):
    """One of the `LANES`, by reference."""

    earned: float
    changed_at: int
    ties: int
    next_ties: int
    new_ties: int
    candidates: int
    rank: int


class TieKeeping(Plain):
    """Keeps the best actions of the row that a target was read from, for the choice to come."""

    def best(self, agent: Any, state: int, mask: Mask) -> float:
        best, agent.next_ties = best_of_row(self.row(agent, state), self.n_actions)
        return best

    def ties(self, agent: AgentState, state: int) -> int:
        return best_of_row(self.row(agent, state), self.n_actions)[1]


class LockstepSeat(RepeatedSeat):
    learner: Tabular
    table: TieKeeping  # the learner's
    lanes: Span[Lane]  # [worker]

    def take_turns(self, group: Any, count: int, duty: int) -> None:
        lanes = lane_of(self.lanes[group.worker], group.lane)
        if unlikely(duty & Duty.BEGIN.value != 0):
            self.load(lanes, group, count)
        if duty & Duty.LEARN.value:
            self.learn(lanes, group, count)
        if duty & Duty.ACT.value:
            self.act(lanes, group, count)
        if unlikely(duty & Duty.CHECK.value != 0):
            self.store(lanes, group, count)

    def learn(self, lanes: Any, group: Any, count: int) -> None:
        table, in_halves = self.table, group.to_partner != 0
        for lane in range(count):
            agent, session = lane_of(lanes, lane), lane_of(group, lane)
            reward = self.reward_of(session.outcome)
            agent.earned += reward
            if in_halves:
                partner = lane + session.to_partner
                self.prefetch(lane_of(lanes, partner), lane_of(group, partner))
            self.learner.learn(agent, session.state, reward, False, False, None)
        # Right after the write to it, a row's load would have to wait.
        for lane in range(count):
            agent = lane_of(lanes, lane)
            agent.new_ties = table.ties(agent, agent.state)
        for lane in range(whole_vectors(count)):
            agent, session = lane_of(lanes, lane), lane_of(group, lane)
            before, after = agent.ties, agent.new_ties
            changed = before & -before != after & -after
            agent.changed_at = select(changed, session.steps, agent.changed_at)
            agent.ties = select(session.state == agent.state, after, agent.next_ties)
            self.learner.count_step(agent, False, False)

    def act(self, lanes: Any, group: Any, count: int) -> None:
        schedule, n_actions = self.learner.policy.schedule, self.table.n_actions
        for lane in range(whole_vectors(count)):
            agent = lane_of(lanes, lane)
            agent.state, bits = lane_of(group, lane).state, draw(agent)
            epsilon = schedule.value(agent, agent.exploration, agent.state, 1)
            agent.candidates = candidates_among(agent.ties, n_actions, None, epsilon, bits)
            agent.rank = rank_among(agent.candidates, low_half(bits))
        for lane in range(count):
            agent = lane_of(lanes, lane)
            action = agent.action = nth_bit(agent.candidates, agent.rank)
            lane_of(group, lane).joint += self.stride * action

    def prefetch(self, agent: Lane, session: Any) -> None:
        n_actions = self.table.n_actions
        prefetch_all(self.table.q, agent.table + session.state * n_actions, n_actions, 8)
        prefetch(self.rewards, session.outcome * self.n_players + self.player)

    def load(self, lanes: Any, group: Any, count: int) -> None:
        for lane in range(count):
            agent, session = lane_of(lanes, lane), lane_of(group, lane)
            copy_record(self.agent_states[session.index], agent)
            agent.earned, agent.changed_at = self.own_state(session).earned, 0
            agent.ties = self.table.ties(agent, session.state)

    def store(self, lanes: Any, group: Any, count: int) -> None:
        for lane in range(count):
            agent, session = lane_of(lanes, lane), lane_of(group, lane)
            copy_record(agent, self.agent_states[session.index])
            self.own_state(session).earned = agent.earned
            if agent.changed_at > session.changed_at:
                session.changed_at = agent.changed_at
