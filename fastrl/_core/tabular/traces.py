"""Eligibility traces: SARSA(λ) and Watkins's Q(λ) (Sutton and Barto, sections 12.7 and 12.10)."""

from fastrl._core.agent_state import Mind
from fastrl._core.choice import is_legal
from fastrl._core.jit.intrinsics import rarely, times
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span, window
from fastrl._core.tabular.one_step import QLearning, Sarsa, Tabular
from fastrl._core.td import td_error
from fastrl._core.values.tables import Plain


class Traces(Part):
    """The live traces of each episode under way, as a list of `mind.backlog` cells."""

    cells: Span  # [lane, position]
    weights: Span
    capacity: int
    positions: Span  # [lane, cell]: where a cell is in the list, if the list agrees
    n_cells: int
    lam: Span  # [agent]
    kept: float  # of a cell's old trace when it is visited again: 1 accumulates, 0 replaces
    negligible: float  # a trace below this could not change a value of the error's size

    def mark(self, mind: Mind, cell: int, weight: float) -> None:
        first, index = mind.lane * self.capacity, mind.lane * self.n_cells + cell
        position = self.positions[index]
        if position < mind.backlog and self.cells[first + position] == cell:
            self.weights[first + position] = (
                times(self.kept, self.weights[first + position]) + weight
            )
        elif mind.backlog < self.capacity:
            self.cells[first + mind.backlog], self.weights[first + mind.backlog] = cell, weight
            self.positions[index] = mind.backlog
            mind.backlog += 1

    def sweep(self, mind: Mind, table: Plain, alpha: float, error: float) -> None:
        """Update every traced cell, and let its trace fade."""
        cells = window(self.cells, mind.lane * self.capacity, self.capacity)
        weights = window(self.weights, mind.lane * self.capacity, self.capacity)
        fade, count = times(mind.gamma, self.lam[mind.agent]), mind.backlog
        for position in range(count - 1, -1, -1):
            weight = weights[position]
            table.update_cell(mind, cells[position], times(alpha, weight), error)
            weights[position] = weight = times(weight, fade)
            if rarely(weight < self.negligible):
                count -= 1
                cells[position], weights[position] = cells[count], weights[count]
                self.positions[mind.lane * self.n_cells + cells[position]] = position
        mind.backlog = count


class Traced(Tabular):
    """Spreads a one-step algorithm's error over the pairs that led up to it."""

    table: Plain
    traces: Traces

    def learn(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        table, previous, action = self.table, mind.state, mind.action
        next_value = 0.0 if terminated else self.next_value(mind, state, mask)
        error = td_error(table.value(mind, previous, action), reward, mind.gamma, next_value)
        own, common = self.alpha.factors(mind.alpha, self.step_size(mind, previous, action))
        for which in range(table.cells_per_value):
            self.traces.mark(mind, table.cell(previous, action, which), own)
        self.traces.sweep(mind, table, common, error)
        if terminated or truncated:
            mind.backlog = 0

    def interrupt(self, mind: Mind) -> None:
        mind.committed, mind.backlog = False, 0


class SarsaLambda(Traced, Sarsa):
    pass


class QLambda(Traced, QLearning):
    """The traces are cut unless the action taken is one whose value the last target used."""

    was_best: Span  # [lane, action], in `mind.state`

    def next_value(self, mind: Mind, state: int, mask: Span) -> float:
        best, row = self.table.best(mind, state, mask), self.table.row(mind, state)
        for action in range(len(row)):
            was_best = (row[action] == best) & is_legal(mask, action)
            self.was_best[mind.lane * len(row) + action] = was_best
        mind.state = state
        return best

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        follows = state == mind.state
        action = self.choose(mind, state, mask)
        if not (follows and self.was_best[mind.lane * self.table.n_actions + action]):
            mind.backlog = 0
        return action
