"""Eligibility traces: SARSA(λ) and Watkins's Q(λ) (Sutton and Barto, sections 12.7 and 12.10)."""

from fastrl._core.agent_state import AgentState
from fastrl._core.choice import is_legal
from fastrl._core.jit.intrinsics import mul_no_fma, unlikely
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Mask, Span, window
from fastrl._core.tabular.one_step import QLearning, Sarsa, Tabular
from fastrl._core.td import td_error
from fastrl._core.values.tables import Plain


class Traces(Part):
    """The live traces of each episode under way, as a list of `agent.n_pending` cells."""

    cells: Span[int]  # [lane, position]
    weights: Span[float]
    capacity: int
    positions: Span[int]  # [lane, cell]: where a cell is in the list, if the list agrees
    n_cells: int
    lam: Span[float]  # [agent]
    kept: float  # of a cell's old trace when it is visited again: 1 accumulates, 0 replaces
    negligible: float  # a trace below this could not change a value of the error's size

    def mark(self, agent: AgentState, cell: int, weight: float) -> None:
        first, index = agent.lane * self.capacity, agent.lane * self.n_cells + cell
        position = self.positions[index]
        if position < agent.n_pending and self.cells[first + position] == cell:
            self.weights[first + position] = (
                mul_no_fma(self.kept, self.weights[first + position]) + weight
            )
        elif agent.n_pending < self.capacity:
            self.cells[first + agent.n_pending], self.weights[first + agent.n_pending] = (
                cell,
                weight,
            )
            self.positions[index] = agent.n_pending
            agent.n_pending += 1

    def sweep(self, agent: AgentState, table: Plain, alpha: float, error: float) -> None:
        """Update every traced cell, and let its trace fade."""
        cells = window(self.cells, agent.lane * self.capacity, self.capacity)
        weights = window(self.weights, agent.lane * self.capacity, self.capacity)
        fade, count = mul_no_fma(agent.gamma, self.lam[agent.index]), agent.n_pending
        for position in range(count - 1, -1, -1):
            weight = weights[position]
            table.update_cell(agent, cells[position], mul_no_fma(alpha, weight), error)
            weights[position] = weight = mul_no_fma(weight, fade)
            if unlikely(weight < self.negligible):
                count -= 1
                cells[position], weights[position] = cells[count], weights[count]
                self.positions[agent.lane * self.n_cells + cells[position]] = position
        agent.n_pending = count


class Traced(Tabular):
    """Spreads a one-step algorithm's error over the pairs that led up to it."""

    table: Plain
    traces: Traces

    def learn(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        table, previous, action = self.table, agent.state, agent.action
        next_value = 0.0 if terminated else self.next_value(agent, state, mask)
        error = td_error(table.value(agent, previous, action), reward, agent.gamma, next_value)
        own, common = self.alpha.factors(agent.alpha, self.step_size(agent, previous, action))
        for which in range(table.cells_per_value):
            self.traces.mark(agent, table.cell(previous, action, which), own)
        self.traces.sweep(agent, table, common, error)
        if terminated or truncated:
            agent.n_pending = 0

    def interrupt(self, agent: AgentState) -> None:
        agent.has_next_action, agent.n_pending = False, 0


class SarsaLambda(Traced, Sarsa):
    pass


class QLambda(Traced, QLearning):
    """The traces are cut unless the action taken is one whose value the last target used."""

    was_best: Span[int]  # [lane, action], in `agent.state`

    def next_value(self, agent: AgentState, state: int, mask: Mask) -> float:
        best, row = self.table.best(agent, state, mask), self.table.row(agent, state)
        for action in range(len(row)):
            was_best = (row[action] == best) & is_legal(mask, action)
            self.was_best[agent.lane * len(row) + action] = was_best
        agent.state = state
        return best

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        follows = state == agent.state
        action = self.choose(agent, state, mask)
        if not (follows and self.was_best[agent.lane * self.table.n_actions + action]):
            agent.n_pending = 0
        return action
