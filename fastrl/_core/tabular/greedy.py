"""A table's greedy policy, for `predict` and `evaluate`."""

from typing import Any

from fastrl._core.agent_state import Fault, Mind
from fastrl._core.choice import any_legal, greedy, has_nan, is_legal
from fastrl._core.entry.handle import SeenMasks
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import rarely
from fastrl._core.jit.spans import Span, on_stack, window
from fastrl._core.learner import Learner
from fastrl._core.values.tables import Table


class Greedy(Learner):
    features: Features
    table: Table

    def perceive(self, mind: Mind, observation: Any) -> int:
        return self.features.encode(observation)

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        return self.best(mind, self.table.row(mind, state), mask)

    def best(self, mind: Mind, row: Span, mask: Span) -> int:
        if rarely(has_nan(row, mask)):
            mind.fault = Fault.NAN_VALUE.value
        return greedy(row, mask)


class GreedyAsTaught(Greedy):
    """Where it is given no mask, it keeps to those that the agent learned under."""

    seen: SeenMasks
    model_masks: Span  # [state, action], or None

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        row = self.table.row(mind, state)
        if mask is not None:
            return self.best(mind, row, mask)
        allowed = window(self.model_masks, state * len(row), len(row))
        forbidden = self.seen.row(mind, state)
        was_seen = any_legal(forbidden)
        if allowed is None and not was_seen:
            return self.best(mind, row, None)
        legal = on_stack(forbidden, self.table.n_actions)
        for action in range(len(row)):
            legal[action] = not forbidden[action] if was_seen else is_legal(allowed, action)
        return self.best(mind, row, legal) if any_legal(legal) else self.best(mind, row, None)
