"""Tables that tell a session when an update changes a greedy action, the lowest of the best."""

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.entry.handle import StateMasks
from fastrl._core.games.records import Session
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.lanes import lane_of
from fastrl._core.jit.parts import Const
from fastrl._core.jit.spans import Mask, Span
from fastrl._core.values.max_cache import MaxCache
from fastrl._core.values.tables import Plain, Table


class Watched(Table):
    """Passes everything on to a `table`."""

    table: Table
    sessions: Span[Session]  # [agent]
    groups: Span[Session]  # [worker]

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return self.table.row(agent, state)

    def value(self, agent: AgentState, state: int, action: int) -> float:
        return self.table.value(agent, state, action)

    def best(self, agent: AgentState, state: int, mask: Mask) -> float:
        return self.table.best(agent, state, mask)

    def choose(
        self, agent: AgentState, state: int, mask: Mask, epsilon: float, bits: np.uint64
    ) -> int:
        return self.table.choose(agent, state, mask, epsilon, bits)

    def value_in_last_row(self, agent: AgentState, state: int, action: int) -> float:
        return self.table.value_in_last_row(agent, state, action)

    def begin_chunk(self, agent: AgentState, worker_slot: int) -> None:
        self.table.begin_chunk(agent, worker_slot)

    def prefetch(self, agent: AgentState, state: int) -> None:
        self.table.prefetch(agent, state)

    def report_change(self, agent: AgentState) -> None:
        place = self.sessions[agent.index]
        session = lane_of(self.groups[place.worker], place.lane)
        session.changed_at = session.steps


class WatchedCache(Watched):
    """Reads the greedy action off the summaries, at next to no cost."""

    table: MaxCache

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        values = self.table.table
        old = values.value(agent, state, action)
        new = values.update(agent, state, action, alpha, error)
        self.on_change(agent, state, action, old, new)
        return new

    def on_change(self, agent: AgentState, state: int, action: int, old: float, new: float) -> None:
        summary = self.table.summaries[agent.summary + state]
        before = summary.ties
        self.table.on_change(agent, state, action, old, new)
        after = summary.ties
        if unlikely(after != before) and after & -after != before & -before:
            self.report_change(agent)


class WatchedRows(Watched):
    """Reads the row at each update, under the mask that its state was last seen with."""

    table: Plain
    cells_per_value: Const
    seen: StateMasks

    def cell(self, state: int, action: int, which: int) -> int:
        return self.table.cell(state, action, which)

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        old = self.table.value(agent, state, action)
        new = self.table.update(agent, state, action, alpha, error)
        self.on_change(agent, state, action, old, new)
        return new

    def update_cell(self, agent: AgentState, cell: int, alpha: float, error: float) -> float:
        return self.update(agent, cell // self.n_actions, cell % self.n_actions, alpha, error)

    def on_change(self, agent: AgentState, state: int, action: int, old: float, new: float) -> None:
        # Only this action's value moved, so the policy changed if it won or lost the lead.
        row, forbidden = self.table.row(agent, state), self.seen.row(agent, state)
        led, leads, masked = True, True, self.seen.flags[0] != 0
        for other in range(self.n_actions):
            # A row that forbids the legal `action` stands for no mask.
            ignored = (other == action) | (masked and forbidden[other] > forbidden[action])
            value, wins_tie = row[other], action < other
            led &= ignored | (old > value) | (old == value) & wins_tie
            leads &= ignored | (new > value) | (new == value) & wins_tie
        if unlikely(led != leads):
            self.report_change(agent)
