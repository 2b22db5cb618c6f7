"""A table's greedy policy, for `predict` and `evaluate`."""

from typing import Any

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.choice import any_legal, greedy, has_nan, is_legal
from fastrl._core.entry.handle import StateMasks
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.spans import Mask, Span, on_stack, window
from fastrl._core.learner import Learner
from fastrl._core.values.tables import Table


class Greedy(Learner):
    features: Features
    table: Table

    def encode(self, agent: AgentState, observation: Any) -> int:
        return self.features.state(agent, observation)

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        return self.best(agent, self.table.row(agent, state), mask)

    def best(self, agent: AgentState, row: Span[float], mask: Mask) -> int:
        if unlikely(has_nan(row, mask)):
            agent.fault = Fault.NAN_VALUE.value
        return greedy(row, mask)


class MaskedGreedy(Greedy):
    """Given no mask, it uses the one that the state had during learning."""

    seen: StateMasks
    model_masks: Mask  # [state, action], or None
    n_model_states: int  # an agent without a space may meet others

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        row = self.table.row(agent, state)
        if mask is not None:
            return self.best(agent, row, mask)
        number = self.features.number(agent, state)
        in_model = number < self.n_model_states
        allowed = window(self.model_masks, number * len(row) if in_model else 0, len(row))
        forbidden = self.seen.row(agent, state)
        was_seen = any_legal(forbidden)
        if (allowed is None or not in_model) and not was_seen:
            return self.best(agent, row, None)
        legal = on_stack(forbidden, self.table.n_actions)
        for action in range(len(row)):
            legal[action] = not forbidden[action] if was_seen else is_legal(allowed, action)
        return self.best(agent, row, legal) if any_legal(legal) else self.best(agent, row, None)
