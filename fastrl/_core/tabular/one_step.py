"""Q-learning, SARSA and Expected SARSA, which differ only in the value of the next state.

Sections are those of Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd edition.
"""

from typing import Any

from fastrl._core.agent_state import Mind
from fastrl._core.choice import is_legal
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import rarely
from fastrl._core.jit.spans import Span
from fastrl._core.learner import Learner
from fastrl._core.policies import Policy
from fastrl._core.schedules import Constant
from fastrl._core.td import td_error
from fastrl._core.values.tables import Table


class Tabular(Learner):
    """An algorithm overrides `next_value`, or `learn` if it does more than one update a step."""

    features: Features
    table: Table
    policy: Policy
    alpha: Constant

    def next_value(self, mind: Mind, state: int, mask: Span) -> float:
        """Return the estimate that the target bootstraps from."""
        raise NotImplementedError

    def learn(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        """Learn from `mind.state` and `mind.action` having led to `state`."""
        previous, action = mind.state, mind.action
        next_value = 0.0 if terminated else self.next_value(mind, state, mask)
        self.update(mind, previous, action, reward, next_value)

    def update(self, mind: Mind, state: int, action: int, reward: float, next_value: float) -> None:
        """Q(s, a) ← Q(s, a) + α [r + γ v′ − Q(s, a)]."""
        error = td_error(self.table.value(mind, state, action), reward, mind.gamma, next_value)
        self.table.update(mind, state, action, self.step_size(mind, state, action), error)

    def step_size(self, mind: Mind, state: int, action: int) -> float:
        """Return α for an update that is about to be made."""
        return self.alpha.value(mind, mind.alpha, state * self.table.n_actions + action, 1)

    def sit(self, mind: Mind, seat: int) -> None:
        self.table.sit(mind, seat)

    def perceive(self, mind: Mind, observation: Any) -> int:
        state = self.features.encode(observation)
        self.table.anticipate(mind, state)
        self.alpha.anticipate(mind, state * self.table.n_actions, self.table.n_actions)
        return state

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        return self.choose(mind, state, mask)

    def choose(self, mind: Mind, state: int, mask: Span) -> int:
        action = self.policy.choose(mind, self.table, state, mask)
        mind.state, mind.action = state, action
        return action

    def observe(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        self.learn(mind, state, reward, terminated, truncated, mask)
        ended = terminated | truncated
        mind.steps += 1
        if rarely(ended):
            mind.episodes += 1
            mind.committed &= not terminated
        self.alpha.tick(mind.alpha, ended)
        self.policy.schedule.tick(mind.exploration, ended)


class QLearning(Tabular):
    """Section 6.5."""

    def next_value(self, mind: Mind, state: int, mask: Span) -> float:
        return self.table.best(mind, state, mask)


class ExpectedSarsa(Tabular):
    """Section 6.6."""

    def next_value(self, mind: Mind, state: int, mask: Span) -> float:
        return self.policy.expectation(mind, self.table, state, mask)


class Sarsa(Tabular):
    """Section 6.4. The next action is drawn for the target, and then taken."""

    def next_value(self, mind: Mind, state: int, mask: Span) -> float:
        mind.committed = True
        return self.table.recall(mind, state, self.choose(mind, state, mask))

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        if rarely(not mind.committed or state != mind.state):
            self.interrupt(mind)
            return self.choose(mind, state, mask)
        return mind.action if is_legal(mask, mind.action) else self.choose(mind, state, mask)
