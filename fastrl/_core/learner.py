"""What the loop, and every per-step interface, asks of an algorithm."""

from typing import Any

from fastrl._core.agent_state import Mind
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span


class Learner(Part):
    """A `state` is whatever integer `perceive` makes of an observation. A rule that cannot go on
    sets `mind.fault`.
    """

    def sit(self, mind: Mind, seat: int) -> None:
        """Get ready for a stretch of the fused loop. No two agents have the same `seat` at once."""

    def perceive(self, mind: Mind, observation: Any) -> int:
        """Take in a valid observation: an index, or a span of float64."""
        raise NotImplementedError

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        """Return a legal action."""
        raise NotImplementedError

    def observe(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        """Learn from the outcome of the last action, which led to `state`, and count the step."""

    def interrupt(self, mind: Mind) -> None:
        """Wind up an episode that was abandoned between two steps, if there is one."""
        mind.committed = False
