"""Dyna-Q (Sutton and Barto, section 8.2)."""

from fastrl._core.agent_state import AgentState
from fastrl._core.choice import is_legal
from fastrl._core.jit.spans import Mask, Span, window
from fastrl._core.random import below
from fastrl._core.tabular.one_step import QLearning


class DynaQ(QLearning):
    """The model is each pair's last outcome. Planning draws evenly among the pairs tried so far."""

    planning_steps: Span[int]  # [agent]
    successors: Span[int]  # [agent, pair]: the next state + 1, or -1 if terminal, or 0 if untried
    rewards: Span[float]
    legal: Span[int]  # [agent, state, action]: each state's last mask
    tried: Span[int]  # [agent, pair]: a list of `n_tried` pairs
    n_tried: Span[int]  # [agent]
    n_pairs: int

    def learn(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        n_actions, first = self.table.n_actions, agent.index * self.n_pairs
        pair, n_tried = agent.state * n_actions + agent.action, self.n_tried[agent.index]
        if self.successors[first + pair] == 0 and n_tried < self.n_pairs:
            self.tried[first + n_tried] = pair
            n_tried = self.n_tried[agent.index] = n_tried + 1
        self.successors[first + pair] = -1 if terminated else state + 1
        self.rewards[first + pair] = reward
        if not terminated:
            for action in range(n_actions):
                self.legal[first + state * n_actions + action] = is_legal(mask, action)

        # The real step is the first to be replayed.
        for replay in range(1 + self.planning_steps[agent.index]):
            if replay:
                pair = self.tried[first + below(agent, n_tried)]
            successor, next_value = self.successors[first + pair] - 1, 0.0
            if successor >= 0:
                legal = window(self.legal, first + successor * n_actions, n_actions)
                next_value = self.next_value(agent, successor, legal)
            reward = self.rewards[first + pair]
            self.update(agent, pair // n_actions, pair % n_actions, reward, next_value)
