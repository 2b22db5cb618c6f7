"""What the loop, and every per-step interface, asks of an algorithm."""

from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Mask

UNLIMITED = 2**62


class Learner(Part):
    """A `state` is whatever integer `encode` makes of an observation. A rule that cannot go on
    sets `agent.fault`.
    """

    def begin_chunk(self, agent: AgentState, worker_slot: int) -> None:
        """Get ready for a chunk of the fused loop, with sole use of a `worker_slot`'s caches."""

    def room(self, agent: AgentState) -> int:
        """Return how many more observations `encode` can surely take in."""
        return UNLIMITED

    def encode(self, agent: AgentState, observation: Any) -> int:
        """Take in a valid observation: an index, or a span of float64."""
        raise NotImplementedError

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        """Return a legal action."""
        raise NotImplementedError

    def observe(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        """Learn from the outcome of the last action, which led to `state`, and count the step."""

    def count_step(self, agent: AgentState, terminated: bool, truncated: bool) -> None:
        """Move the clocks and the schedules on by a step, as `observe` does after learning."""

    def interrupt(self, agent: AgentState) -> None:
        """Finish an episode that was abandoned between two steps, if there is one."""
        agent.has_next_action = False
