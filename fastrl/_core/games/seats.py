"""A seat is one player's place in every session. It turns steps of the game into the transitions
that a `Learner` learns from.

Each kind of seat and learner is a routine of its own, which the one game loop calls through a
pointer for several sessions at a time. So no mix or number of players needs compiling anew.
"""

from enum import IntEnum
from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.choice import greedy, is_legal
from fastrl._core.entry.handle import MaskMemory
from fastrl._core.games.dynamics import Dynamics
from fastrl._core.games.records import GameFault, SeatState, Session, Status
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import mul_no_fma, unlikely
from fastrl._core.jit.lanes import lane_of
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Mask, Span, address_of, window
from fastrl._core.learner import Learner
from fastrl._core.observations import Indices, Vectors
from fastrl._core.tabular.one_step import Tabular


class Duty(IntEnum):
    """What a seat is called to do. The first four may be added up."""

    LEARN = 1  # once after each step
    ACT = 2  # once before each step
    BEGIN = 4  # a stretch of steps, in which the sessions stay the same
    CHECK = 8  # for a fault, as the stretch ends
    JOIN = 16
    LEAVE = 32


class Seat(Part):
    learner: Learner
    agent_states: Span[AgentState]  # [session]
    seat_states: Span[SeatState]  # [session, player]
    rewards: Span[float]  # [outcome, player]
    player: int
    n_players: int

    def take_turns(self, group: Session, count: int, duty: int) -> None:
        """Learn from the last step, and add to the next joint action, in a `GROUP`'s sessions."""
        raise NotImplementedError

    def join(self, agent: AgentState, own: SeatState) -> None:
        """Get ready for a session."""

    def interrupt(self, agent: AgentState, own: SeatState) -> None:
        self.learner.interrupt(agent)

    def own_state(self, session: Session) -> SeatState:
        return self.seat_states[session.index * self.n_players + self.player]

    def reward_of(self, outcome: int) -> float:
        return self.rewards[outcome * self.n_players + self.player]


class RepeatedSeat(Seat):
    """For a player that sees the state, moves at every step, and meets no mask and no ending."""

    stride: int  # what an action adds to the joint action

    def take_turns(self, group: Session, count: int, duty: int) -> None:
        learns, acts = duty & Duty.LEARN.value != 0, duty & Duty.ACT.value != 0
        for lane in range(count):
            session = lane_of(group, lane)
            agent = self.agent_states[session.index]
            state = self.learner.encode(agent, session.state)
            if learns:
                reward = self.reward_of(session.outcome)
                self.own_state(session).earned += reward
                self.learner.observe(agent, state, reward, False, False, None)
            if acts:
                session.joint += self.stride * self.learner.act(agent, state, None)


class GeneralSeat(Seat):
    """A transition runs from a move to the player's next, and is discounted for each step in it."""

    reader: Indices | Vectors
    seen: MaskMemory
    statuses: Span[int]  # [state]
    strides: Span[int]  # [state]
    views: Span[int]  # [state]: the row of the next three
    observations: Span[int]
    vectors: Span[float]  # [view, `n_inputs`]
    masks: Mask  # [view, action], or None
    n_inputs: int
    n_actions: Const
    shares_agent: int  # with another seat
    alpha_by_episode: int  # whether the agent's schedules count episodes
    exploration_by_episode: int
    # The steps from move to move, for a learner that keeps transitions under one γ; else 0.
    gap: int

    def take_turns(self, group: Session, count: int, duty: int) -> None:
        learns, acts = duty & Duty.LEARN.value != 0, duty & Duty.ACT.value != 0
        for lane in range(count):
            session = lane_of(group, lane)
            agent = self.agent_states[session.index]
            own, status = self.own_state(session), self.statuses[session.state]
            if learns:
                reward = self.reward_of(session.outcome)
                own.earned += reward
                own.reward += mul_no_fma(own.discount, reward)
                own.discount = mul_no_fma(own.discount, own.gamma)
                if unlikely(session.cut) and status <= Status.MOVES.value:
                    moves = status == Status.MOVES.value
                    status = Status.TRUNCATED.value if moves else Status.ABANDONED.value
            ends_transition = learns and own.has_moved and status != Status.WAITS.value
            moves = acts and status == Status.MOVES.value
            if ends_transition or moves:
                self.enter(agent, own)
                if ends_transition:
                    clocks = agent.episodes, agent.alpha.value, agent.exploration.value
                    self.end_transition(agent, session, own, status)
                    if self.shares_agent and status != Status.MOVES.value:
                        self.count_once(agent, own.episodes_before + session.episodes, clocks)
                if moves:
                    self.move(agent, session, own)
                self.exit(agent, own)

    def move(self, agent: AgentState, session: Session, own: SeatState) -> None:
        state, mask = self.encode(agent, session.state), self.mask(session.state)
        self.seen.note(agent, state, mask)
        own.move = self.learner.act(agent, state, mask)
        session.joint += self.strides[session.state] * own.move
        own.has_moved, own.reward, own.discount = True, 0.0, 1.0

    def end_transition(
        self, agent: AgentState, session: Session, own: SeatState, status: int
    ) -> None:
        own.has_moved = False
        if unlikely(status == Status.ABANDONED.value):
            self.learner.count_step(agent, False, True)
            self.learner.interrupt(agent)
            return
        if not self.gap:
            agent.gamma = own.discount
        elif unlikely(status == Status.MOVES.value and own.discount != own.turn_gamma):
            agent.fault = GameFault.UNEVEN_TURNS.value
            return
        terminated, truncated = status == Status.TERMINATED.value, status == Status.TRUNCATED.value
        self.learn(agent, session, own.reward, terminated, truncated)

    def count_once(
        self, agent: AgentState, finished: int, clocks: tuple[int, float, float]
    ) -> None:
        """Put the clocks back, if another of the agent's seats has counted this episode."""
        if clocks[0] > finished:
            agent.episodes = clocks[0]
            if self.alpha_by_episode:
                agent.alpha.value = clocks[1]
            if self.exploration_by_episode:
                agent.exploration.value = clocks[2]

    def learn(
        self, agent: AgentState, session: Session, reward: float, terminated: bool, truncated: bool
    ) -> None:
        state, mask = self.encode(agent, session.state), self.mask(session.state)
        if not terminated:
            self.seen.note(agent, state, mask)
        self.learner.observe(agent, state, reward, terminated, truncated, mask)

    def encode(self, agent: AgentState, state: int) -> int:
        view = self.views[state]
        address = address_of(self.vectors) + 8 * self.n_inputs * view
        return self.learner.encode(agent, self.reader.read(self.observations[view], address))

    def mask(self, state: int) -> Mask:
        return window(self.masks, self.views[state] * self.n_actions, self.n_actions)

    def join(self, agent: AgentState, own: SeatState) -> None:
        own.gamma = own.turn_gamma = agent.gamma
        own.episodes_before = agent.episodes
        for _ in range(self.gap - 1):
            own.turn_gamma = mul_no_fma(own.turn_gamma, own.gamma)

    def interrupt(self, agent: AgentState, own: SeatState) -> None:
        self.enter(agent, own)
        self.learner.interrupt(agent)
        self.exit(agent, own)

    def enter(self, agent: AgentState, own: SeatState) -> None:
        """Give the agent this seat's discount and episode, until `exit`."""
        agent.gamma = own.turn_gamma
        if self.shares_agent:
            _swap_episodes(agent, own)

    def exit(self, agent: AgentState, own: SeatState) -> None:
        agent.gamma = own.gamma
        if self.shares_agent:
            _swap_episodes(agent, own)


class CounterfactualSeat(GeneralSeat):
    """Updates every legal action by what it would have earned. The player moves at every step."""

    learner: Tabular
    dynamics: Dynamics
    targets: Span[float]  # [worker slot, `targets_stride`]: each action's reward and next value
    targets_stride: int

    def learn(
        self, agent: AgentState, session: Session, reward: float, terminated: bool, truncated: bool
    ) -> None:
        learner, row, before = self.learner, agent.state, session.previous
        stride, mask = self.strides[before], self.mask(before)
        others = session.previous_joint - stride * self.own_state(session).move
        targets = window(
            self.targets, session.worker_slot * self.targets_stride, 2 * self.n_actions
        )
        learner.policy.count(agent, row, agent.action)
        for action in range(self.n_actions):
            if is_legal(mask, action):
                joint, next_value = others + stride * action, 0.0
                outcome, after = self.dynamics.sample(before, joint, session.random_bits)
                if self.statuses[after] != Status.TERMINATED.value:
                    state = self.encode(agent, after)
                    next_value = learner.next_value(agent, state, self.mask(after))
                targets[2 * action], targets[2 * action + 1] = self.reward_of(outcome), next_value

        changed_at, best = session.changed_at, greedy(learner.table.row(agent, row), mask)
        for action in range(self.n_actions):
            if is_legal(mask, action):
                learner.update(agent, row, action, targets[2 * action], targets[2 * action + 1])
        if best == greedy(learner.table.row(agent, row), mask):
            session.changed_at = changed_at  # the lead may have changed hands, and back
        learner.count_step(agent, terminated, truncated)


@rule
def _swap_episodes(agent: Any, own: Any) -> None:
    agent.lane, own.lane = own.lane, agent.lane
    agent.state, own.state = own.state, agent.state
    agent.action, own.action = own.action, agent.action
    agent.n_pending, own.n_pending = own.n_pending, agent.n_pending
    agent.has_next_action, own.has_next_action = own.has_next_action, agent.has_next_action


def serve(seat: Seat, group: Session, count: int, duty: int) -> float:
    """The routine of a seat: do a `Duty` in `count` sessions of a `GROUP`."""
    if duty < Duty.JOIN.value:
        seat.take_turns(group, count, duty)
    if unlikely(duty >= Duty.CHECK.value):
        for lane in range(count):
            session = lane_of(group, lane)
            agent = seat.agent_states[session.index]
            if duty == Duty.JOIN.value:
                seat.learner.begin_chunk(agent, session.worker_slot)
                seat.join(agent, seat.own_state(session))
            if duty >= Duty.JOIN.value:
                seat.interrupt(agent, seat.own_state(session))
            if agent.fault and not session.fault:
                session.fault, session.faulty_player = agent.fault, seat.player
    return 0.0
