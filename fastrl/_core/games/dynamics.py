"""What follows a joint action."""

import numpy as np

from fastrl._core.games.records import Session
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import select
from fastrl._core.jit.lanes import lane_of, whole_vectors
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span
from fastrl._core.random import draw


class Dynamics(Part):
    """The tables of `fastrl.games.tables.Tables`. One type serves every game.

    Outcomes are drawn from cumulative probabilities, and not by aliases, so that the same random
    bits give every action the same shock. Counterfactual updates rely on that.
    """

    is_repeated: int  # a joint action is its own outcome, and episodes never end
    state_is_joint: int  # it remembers one step
    has_chance: int
    time_limit: int
    first_pair: Span[int]  # [state]
    carried: Span[int]  # [state]
    over: Span[int]  # [state]
    offsets: Span[int]  # [pair + 1]
    cumulative: Span[float]  # [outcome]
    next_state: Span[int]  # [outcome]
    starts: Span[int]
    start_cumulative: Span[float]

    def sample(self, state: int, joint: int, random_bits: np.uint64) -> tuple[int, int]:
        """Return the outcome and the next state."""
        outcome = self.first_pair[state] + joint
        if self.has_chance:
            first, stop = self.offsets[outcome], self.offsets[outcome + 1]
            outcome = _search(self.cumulative, first, stop - first, random_bits)
        return outcome, self.carried[state] + self.next_state[outcome]

    def step(self, session: Session) -> None:
        state, joint = session.state, session.joint
        if self.has_chance:
            session.random_bits = draw(session)
        session.outcome, session.state = self.sample(state, joint, session.random_bits)
        session.previous, session.previous_joint = state, joint
        session.joint, session.steps, session.age = 0, session.steps + 1, session.age + 1
        session.cut = session.age == self.time_limit
        session.over = session.cut | (self.over[session.state] != 0)

    def step_repeated(self, group: Session, count: int) -> None:
        """`step` in a `GROUP`, less what neither a repeated game nor a `RepeatedSeat` needs."""
        for lane in range(whole_vectors(count)):
            session = lane_of(group, lane)
            session.previous, session.steps = session.state, session.steps + 1
            session.state, session.outcome, session.joint = session.joint, session.joint, 0
        if not self.state_is_joint:
            for lane in range(count):
                session = lane_of(group, lane)
                session.state = self.carried[session.previous] + self.next_state[session.outcome]

    def reset(self, session: Session) -> None:
        session.state = self.starts[
            _search(self.start_cumulative, 0, len(self.starts), draw(session))
        ]
        session.age, session.cut, session.over = 0, False, False


@rule
def _search(cumulative: Span[float], first: int, count: int, random_bits: np.uint64) -> int:
    """Return the first of `count` entries that exceeds a uniform number, or else the last."""
    share = float(np.int64(random_bits >> np.uint64(11))) * 2.0**-53
    while count > 1:
        half = count >> 1
        first = select(cumulative[first + half - 1] <= share, first + half, first)
        count -= half
    return first
