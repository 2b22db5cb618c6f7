"""Q-learning, SARSA and Expected SARSA, which differ only in the value of the next state.

Sections are those of Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd edition.
"""

from typing import Any

from fastrl._core.agent_state import AgentState
from fastrl._core.choice import is_legal
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.spans import Mask
from fastrl._core.learner import Learner
from fastrl._core.policies import Policy
from fastrl._core.schedules import Schedule
from fastrl._core.td import td_error
from fastrl._core.values.tables import Table


class Tabular(Learner):
    """An algorithm overrides `next_value`, or `learn` if it does more than one update a step."""

    features: Features
    table: Table
    policy: Policy
    alpha: Schedule

    def next_value(self, agent: AgentState, state: int, mask: Mask) -> float:
        """Return the estimate that the target bootstraps from."""
        raise NotImplementedError

    def learn(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        """Learn from `agent.state` and `agent.action` having led to `state`."""
        previous, action = agent.state, agent.action
        next_value = 0.0 if terminated else self.next_value(agent, state, mask)
        self.update(agent, previous, action, reward, next_value)

    def update(
        self, agent: AgentState, state: int, action: int, reward: float, next_value: float
    ) -> None:
        """Q(s, a) ← Q(s, a) + α [r + γ v′ − Q(s, a)]."""
        error = td_error(self.table.value(agent, state, action), reward, agent.gamma, next_value)
        self.table.update(agent, state, action, self.step_size(agent, state, action), error)

    def step_size(self, agent: AgentState, state: int, action: int) -> float:
        """Return α for an update that is about to be made."""
        return self.alpha.value(agent, agent.alpha, state * self.table.n_actions + action, 1)

    def begin_chunk(self, agent: AgentState, worker_slot: int) -> None:
        self.table.begin_chunk(agent, worker_slot)

    def room(self, agent: AgentState) -> int:
        return self.features.room(agent)

    def encode(self, agent: AgentState, observation: Any) -> int:
        state = self.features.state(agent, observation)
        self.table.prefetch(agent, state)
        self.alpha.prefetch(agent, state * self.table.n_actions, self.table.n_actions)
        return state

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        return self.choose(agent, state, mask)

    def choose(self, agent: AgentState, state: int, mask: Mask) -> int:
        action = self.policy.choose(agent, self.table, state, mask)
        agent.state, agent.action = state, action
        return action

    def observe(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        self.policy.count(agent, agent.state, agent.action)
        self.learn(agent, state, reward, terminated, truncated, mask)
        self.count_step(agent, terminated, truncated)

    def count_step(self, agent: AgentState, terminated: bool, truncated: bool) -> None:
        ended = terminated | truncated
        agent.steps += 1
        if unlikely(ended):
            agent.episodes += 1
            agent.has_next_action &= not terminated
            if terminated:
                self.features.end_in_terminal(agent)
        self.alpha.tick(agent.alpha, ended)
        self.policy.schedule.tick(agent.exploration, ended)


class QLearning(Tabular):
    """Section 6.5."""

    def next_value(self, agent: AgentState, state: int, mask: Mask) -> float:
        return self.table.best(agent, state, mask)


class ExpectedSarsa(Tabular):
    """Section 6.6."""

    def next_value(self, agent: AgentState, state: int, mask: Mask) -> float:
        return self.policy.expectation(agent, self.table, state, mask)


class Sarsa(Tabular):
    """Section 6.4. The next action is drawn for the target, and then taken."""

    def next_value(self, agent: AgentState, state: int, mask: Mask) -> float:
        agent.has_next_action = True
        return self.table.value_in_last_row(agent, state, self.choose(agent, state, mask))

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        return self.take_drawn(agent, state, mask)

    def take_drawn(self, agent: AgentState, state: int, mask: Mask) -> int:
        if unlikely(not agent.has_next_action or state != agent.state):
            self.interrupt(agent)
            return self.choose(agent, state, mask)
        return agent.action if is_legal(mask, agent.action) else self.choose(agent, state, mask)
