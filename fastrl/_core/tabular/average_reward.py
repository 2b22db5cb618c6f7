"""Differential Q-learning (Wan, Naik and Sutton, 2021) and SARSA (Sutton and Barto, 10.3)."""

import math

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.intrinsics import mul_no_fma, unlikely
from fastrl._core.jit.spans import Mask, Span
from fastrl._core.tabular.one_step import QLearning, Sarsa, Tabular
from fastrl._core.td import td_error


class Differential(Tabular):
    """A task goes on after termination, so that step is held until the next start is known."""

    averages: Span[float]  # [agent, 8]
    eta: Span[float]  # [agent]
    held_states: Span[int]  # [lane, 8]
    held_actions: Span[int]  # [lane, 8]: the action + 1, or 0 if no step is held
    held_rewards: Span[float]  # [lane, 8]

    def learn(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        previous, action, at = agent.state, agent.action, 8 * agent.lane
        if unlikely(terminated):
            self.held_states[at], self.held_actions[at] = previous, action + 1
            self.held_rewards[at] = reward
        else:
            self.update(agent, previous, action, reward, self.next_value(agent, state, mask))

    def update(
        self, agent: AgentState, state: int, action: int, reward: float, next_value: float
    ) -> None:
        average, alpha = self.averages[8 * agent.index], self.step_size(agent, state, action)
        error = td_error(self.table.value(agent, state, action), reward, 1.0, next_value) - average
        average += mul_no_fma(mul_no_fma(self.eta[agent.index], alpha), error)
        if math.isfinite(average):
            self.averages[8 * agent.index] = average
        self.table.update(agent, state, action, alpha, error if math.isfinite(average) else average)

    def restart(self, agent: AgentState, state: int, mask: Mask) -> None:
        at = 8 * agent.lane
        if unlikely(self.held_actions[at] != 0):
            action, self.held_actions[at] = self.held_actions[at] - 1, 0
            next_value = self.next_value(agent, state, mask)
            self.update(agent, self.held_states[at], action, self.held_rewards[at], next_value)


class DifferentialQLearning(Differential, QLearning):
    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        self.restart(agent, state, mask)
        return self.choose(agent, state, mask)


class DifferentialSarsa(Differential, Sarsa):
    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        self.restart(agent, state, mask)
        return self.take_drawn(agent, state, mask)
