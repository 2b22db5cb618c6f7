"""What the loop asks of an environment."""

from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Mask
from fastrl._core.rollout import Rollout


class Env(Part):
    """A compiled environment. An observation is an index, or a span of float64.

    It draws from the agent's stream, and keeps each agent's state in the rollout or its own arrays.
    """

    def reset(self, agent: AgentState, rollout: Rollout) -> Any:
        """Start an episode and return its first observation."""
        raise NotImplementedError

    def step(self, agent: AgentState, rollout: Rollout, action: int) -> tuple[Any, float, bool]:
        """Return the observation, the reward, and whether the episode has terminated."""
        raise NotImplementedError

    def mask(self, rollout: Rollout) -> Mask:
        """Return the flags of the actions that are legal now, or None if all always are."""
        return None

    def truncates(self, rollout: Rollout) -> bool:
        """Say whether the last step cut the episode short, whatever the time limit."""
        return False

    def has_failed(self, rollout: Rollout) -> bool:
        """Say whether the last step or reset gave nothing, and stopped the rollout with a fault."""
        return False
