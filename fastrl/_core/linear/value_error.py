"""The mean square value error, Σ μ(s) [w · x(s) − v(s)]², measured as a run goes on."""

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.packs import as_number, store
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span
from fastrl._core.linear.weights import Weights


class ValueErrors(Part):
    by_episodes: int
    gaps: Span[int]  # [measurement + 1]: the ticks of the clock before each
    progress: Span[int]  # [agent, 8]: the clock of the next measurement, or -1; and its number
    states: Span[int]  # those that count
    shares: Span[float]  # μ of each
    truths: Span[float]  # [discount, state that counts]
    discount_of: Span[int]  # [agent]
    errors: Span[float]  # [agent, measurement, setting]

    def tick(self, agent: AgentState, weights: Weights) -> None:
        """Measure the error, if the step that was just counted ended a point of the history."""
        clock = agent.episodes if self.by_episodes else agent.steps
        if unlikely(clock == self.progress[8 * agent.index]):
            first = self.discount_of[agent.index] * len(self.states)
            total = as_number(0.0, weights.width)
            for index in range(len(self.states)):
                gap = weights.value(agent, self.states[index], 0) - self.truths[first + index]
                total = total + self.shares[index] * gap * gap
            done = self.progress[8 * agent.index + 1]
            store(self.errors, agent.index * (len(self.gaps) - 1) + done, weights.width, total)
            self.progress[8 * agent.index] += self.gaps[done + 1]
            self.progress[8 * agent.index + 1] = done + 1
