"""Exploration that keeps to its course, for tasks that give no feedback until a distant goal."""

from typing import Protocol

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span
from fastrl._core.random import draw, uniform

# Each fills a cache line, which threads then never share.
HELD_DRAW = np.dtype(
    [("bits", np.uint64), ("steps_left", np.int64), ("is_due", np.int64), ("padding", "S40")]
)
FEEDBACK = np.dtype([("count", np.int64), ("last_reward", np.float64), ("padding", "S48")])
_LONGEST_HOLD = 100.0


class HeldDraw(Protocol):
    """One `HELD_DRAW` record."""

    bits: np.uint64
    steps_left: int
    is_due: int  # a step has been taken since the bits were last used


class Feedback(Protocol):
    """One `FEEDBACK` record."""

    count: int  # steps that terminated, or whose reward differed from the one before
    last_reward: float


class Persistence(Part):
    """Uses the random bits behind an action for n steps, where P(n ≥ k) = k^(−1 / p), to 100.

    The power p falls from 1 to 0 over the first `limit` steps that give feedback. The bits are
    still uniform at each step, but a random walk now travels far, as in Dabney et al. (2021).
    """

    draws: Span[HeldDraw]  # [lane]
    feedback: Span[Feedback]  # [agent]
    limit: int  # if it is 0, the spans are empty

    def bits(self, agent: AgentState) -> np.uint64:
        """Return 64 random bits to choose an action by."""
        if not self.is_active(agent):
            return draw(agent)
        held = self.draws[agent.lane]
        if not held.is_due:
            power = 1.0 - self.feedback[agent.index].count / self.limit
            held.bits = draw(agent)
            held.steps_left = int(min((1.0 - uniform(agent)) ** -power, _LONGEST_HOLD))
        held.is_due = False
        return held.bits

    def count_step(self, agent: AgentState, reward: float, terminated: bool) -> None:
        if self.is_active(agent):
            held, feedback = self.draws[agent.lane], self.feedback[agent.index]
            held.steps_left -= 1
            held.is_due = held.steps_left > 0
            feedback.count += terminated | (reward != feedback.last_reward)
            feedback.last_reward = reward

    def is_active(self, agent: AgentState) -> bool:
        return self.limit != 0 and 0 <= self.feedback[agent.index].count < self.limit
