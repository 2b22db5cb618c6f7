"""A table's greedy policy, for `predict` and `evaluate`."""

from typing import Any

from fastrl._core.choice import any_legal, greedy, is_legal
from fastrl._core.features import Features
from fastrl._core.learner import Learner
from fastrl._core.mind import Mind
from fastrl._core.spans import Span, on_stack, window
from fastrl._core.stepping import SeenMasks
from fastrl._core.tabular.tables import Table


class Greedy(Learner):
    features: Features
    table: Table

    def perceive(self, mind: Mind, observation: Any) -> int:
        return self.features.encode(observation)

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        return greedy(self.table.row(mind, state), mask)


class GreedyAsTaught(Greedy):
    """Where it is given no mask, it keeps to those that the agent learned under."""

    seen: SeenMasks
    model_masks: Span  # [state, action], or None

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        row = self.table.row(mind, state)
        if mask is not None:
            return greedy(row, mask)
        allowed = window(self.model_masks, state * len(row), len(row))
        forbidden = self.seen.row(mind, state)
        if allowed is None and not any_legal(forbidden):
            return greedy(row, None)
        legal = on_stack(forbidden, self.table.n_actions)
        for action in range(len(row)):
            legal[action] = is_legal(allowed, action) & (not forbidden[action])
        return greedy(row, legal) if any_legal(legal) else greedy(row, None)
