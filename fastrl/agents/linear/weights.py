"""The arrays of a weight vector and its trace, and the part that works on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl._core.errors import error_for
from fastrl._core.linear import weights
from fastrl._core.linear.basis import Basis
from fastrl._core.linear.readout import fill_values
from fastrl.agents.linear.features import FeatureMap, whole_blocks
from fastrl.agents.memory import AgentMemory, Block


@dataclass(frozen=True)
class WeightLayout:
    """Describes the array `name`, and those that go with it."""

    name: str
    n_features: int
    n_actions: int
    dense: bool
    traced: bool = True

    @property
    def size(self) -> int:
        """The cells of one agent."""
        return whole_blocks(self.n_features) * self.n_actions

    def blocks(self, n_agents: int) -> dict[str, Block]:
        """Describe the arrays that outlast an episode."""
        gains = {} if self.dense else {f"{self.name}_gains": Block((n_agents, 8), np.float64)}
        return {self.name: Block((n_agents, self.size), np.float64)} | gains

    def trace_blocks(self, lanes: int) -> dict[str, Block]:
        cells = lanes, self.size if self.traced else 0
        blocks = {"traces": Block(cells, np.float64)}
        if not self.dense:
            blocks["live"] = Block(cells, np.int64, (0, self.size - 1))
            blocks["n_live"] = Block((lanes, 8), np.int64, (0, cells[1]))
            blocks["scalars"] = Block((lanes, 8), np.float64)
        return {f"{self.name}_{key}": block for key, block in blocks.items()}

    def part(
        self, memory: dict[str, Any], basis: Basis, width: int = 1, defers: bool = True
    ) -> weights.Weights:
        fields = {
            "basis": basis,
            "weights": memory[self.name],
            "traces": memory[f"{self.name}_traces"],
            "n_features": whole_blocks(self.n_features),
            "n_actions": self.n_actions,
            "width": width,
        }
        if self.dense:
            return weights.DenseWeights(**fields)
        own = {key: memory[f"{self.name}_{key}"] for key in ("live", "n_live", "scalars", "gains")}
        return weights.SparseWeights(**fields, **own, defers=int(defers))

    def shaped(self, cells: Any) -> Any:
        """Return a view of `[agent, cell]` as `[agent, feature, action]`."""
        if self.dense:
            return cells.reshape(len(cells), self.n_actions, -1)[..., : self.n_features].mT
        return cells.reshape(len(cells), -1, self.n_actions)[:, : self.n_features]

    def read(self, memory: dict[str, Any]) -> Any:
        """Return the live weights; but while updates are deferred, a copy that is read-only."""
        cells = memory[self.name]
        if not self.dense and memory[f"{self.name}_n_live"].any():
            owed = memory[f"{self.name}_scalars"][:, 1:2]
            cells = cells + owed * memory[f"{self.name}_traces"]
            cells.flags.writeable = False
        return self.shaped(cells)

    def write(self, memory: dict[str, Any], values: Any) -> None:
        """Replace the weights, `[agent, feature, action]`, and keep the traces."""
        self.shaped(memory[self.name])[...] = values
        if not self.dense:
            memory[f"{self.name}_scalars"][:, 1] = 0


def values_of(
    agent: AgentMemory, layout: WeightLayout, features: FeatureMap, rows: Any, vectors: Any
) -> Any:
    """Return `[agent, observation, action]`, for a batch that the agent's reader has read."""
    part = layout.part(agent._memory, features.scratch_basis(agent._count))
    out = np.empty((agent._count, len(rows), layout.n_actions))
    reader, agent_states = agent._entries.handle.observations, agent._evaluation_states()
    if fault := fill_values(part, reader, agent_states, rows, vectors, out):
        raise error_for(fault, agent._name)
    return out
