"""Players that follow a given policy."""

from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.choice import is_legal
from fastrl._core.games.records import GameFault
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.spans import Mask, Span, window
from fastrl._core.learner import Learner
from fastrl._core.random import uniform


class Fixed(Learner):
    """`agent.table` is where the agent's policy starts, in states."""

    n_actions: int

    def encode(self, agent: AgentState, observation: Any) -> int:
        return observation

    def refuse(self, agent: AgentState, mask: Mask) -> int:
        """Set the fault, and return a legal action with which the game can reach its check."""
        agent.fault, action = GameFault.ILLEGAL_POLICY.value, 0
        while action < self.n_actions - 1 and not is_legal(mask, action):
            action += 1
        return action


class FixedActions(Fixed):
    actions: Span[int]  # [policy, state]

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        action = self.actions[agent.table + state]
        return self.refuse(agent, mask) if unlikely(not is_legal(mask, action)) else action


class FixedProbabilities(Fixed):
    """It draws among the legal actions, in proportion to their probabilities."""

    probabilities: Span[float]  # [policy, state, action]

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        row = window(self.probabilities, (agent.table + state) * self.n_actions, self.n_actions)
        total = 0.0
        for action in range(len(row)):
            total += row[action] if is_legal(mask, action) else 0.0
        if unlikely(total == 0.0):
            return self.refuse(agent, mask)
        # `threshold` is below `total`, so an action of weight zero is never drawn.
        threshold, running, chosen = uniform(agent) * total, 0.0, 0
        for action in range(len(row) - 1):
            running += row[action] if is_legal(mask, action) else 0.0
            chosen += running <= threshold
        return chosen
