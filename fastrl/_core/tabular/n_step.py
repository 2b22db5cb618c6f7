"""n-step SARSA (Sutton and Barto, section 7.2)."""

from fastrl._core.agent_state import Mind
from fastrl._core.jit.intrinsics import times
from fastrl._core.jit.spans import Span
from fastrl._core.tabular.one_step import Sarsa


class NStepSarsa(Sarsa):
    """`mind.backlog` counts the episode's steps, the last n of which are kept in a ring."""

    n: Span  # [agent]
    states: Span  # [lane, step modulo `capacity`]
    actions: Span
    rewards: Span
    capacity: int  # a power of two

    def slot(self, mind: Mind, step: int) -> int:
        return mind.lane * self.capacity + (step & (self.capacity - 1))

    def learn(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        slot = self.slot(mind, mind.backlog)
        self.states[slot], self.actions[slot], self.rewards[slot] = mind.state, mind.action, reward
        mind.backlog += 1
        if not terminated:
            self.next_value(mind, state, mask)  # commits to the pair that returns bootstrap from
        due = mind.backlog - self.n[mind.agent]
        self.settle(mind, due, mind.backlog if terminated or truncated else due + 1, terminated)

    def interrupt(self, mind: Mind) -> None:
        self.settle(mind, mind.backlog - self.n[mind.agent] + 1, mind.backlog, False)
        mind.committed, mind.backlog = False, 0

    def settle(self, mind: Mind, first: int, last: int, terminated: bool) -> None:
        """Update the episode's steps `first` to `last` - 1, each toward its return up to now."""
        for step in range(first if first > 0 else 0, last):
            tail = 0.0 if terminated else self.table.value(mind, mind.state, mind.action)
            for later in range(mind.backlog - 1, step, -1):
                tail = self.rewards[self.slot(mind, later)] + times(mind.gamma, tail)
            slot = self.slot(mind, step)
            self.update(mind, self.states[slot], self.actions[slot], self.rewards[slot], tail)
        if last == mind.backlog:
            mind.backlog = 0
