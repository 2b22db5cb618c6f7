"""Action values q(s, a) = w(a) · x(s), in the forms that the tabular rules work on."""

from typing import Any

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.features import Features
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span
from fastrl._core.linear.basis import Basis
from fastrl._core.linear.prediction import Tracer
from fastrl._core.linear.weights import LARGEST_STEP, Weights
from fastrl._core.values.tables import Scratch, Table

SECOND_LAYER = 2**50  # added to a state, for the second of Double Q-learning's tables


class BasisStates(Features):
    basis: Basis

    def state(self, agent: AgentState, observation: Any) -> int:
        return self.basis.encode(agent, observation)


class LinearTable(Table):
    weights: Weights  # with two layers, it has twice the actions
    scratch: Scratch

    def place(self, state: int, action: int) -> tuple[int, int]:
        if self.weights.n_actions > self.n_actions and state >= SECOND_LAYER:
            return state - SECOND_LAYER, action + self.n_actions
        return state, action

    def row(self, agent: AgentState, state: int) -> Span[float]:
        return self.scratch.fill(agent, self, state)

    def value(self, agent: AgentState, state: int, action: int) -> float:
        state, action = self.place(state, action)
        return self.weights.value(agent, state, action)

    def value_in_last_row(self, agent: AgentState, state: int, action: int) -> float:
        return self.scratch.row(agent)[action]

    def update(
        self, agent: AgentState, state: int, action: int, alpha: float, error: float
    ) -> float:
        """Nothing keeps summaries of these values, so the new one is not worked out."""
        if unlikely(not abs(alpha * error) <= LARGEST_STEP):
            agent.fault = agent.fault if agent.fault else Fault.NOT_FINITE.value
        if not unlikely(agent.fault != 0):
            state, action = self.place(state, action)
            self.weights.add(agent, state, action, alpha * error)
        return 0.0


class LinearTraces(Part):
    """What `tabular.traces.Traces` does, for features."""

    tracer: Tracer

    def spread(
        self,
        agent: AgentState,
        table: Table,
        state: int,
        action: int,
        values: tuple[float, float],
        error: float,
        alpha: tuple[float, float],
    ) -> None:
        if not unlikely(agent.fault != 0):
            self.tracer.update(agent, state, action, values, error, alpha, 1.0, 1.0)

    def clear(self, agent: AgentState) -> None:
        self.tracer.forget(agent)
