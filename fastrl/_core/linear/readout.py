"""The values of a batch of observations, for callers in Python."""

from typing import Any

from fastrl._core.jit.compiler import kernel
from fastrl._core.linear.weights import Weights
from fastrl._core.observations import Indices, Vectors


@kernel
def fill_values(
    weights: Weights,
    observations: Indices | Vectors,
    agent_states: Any,
    rows: Any,
    vectors: Any,
    out: Any,
) -> int:
    """Write `out[agent, observation, action]`. Return 0, or a fault."""
    for agent in agent_states:
        for index in range(len(rows)):
            address = vectors.ctypes.data + index * vectors.strides[0]
            state = weights.basis.encode(agent, observations.read(rows[index], address))
            if agent.fault:
                return agent.fault
            for action in range(weights.n_actions):
                out[agent.index, index, action] = weights.value(agent, state, action)
    return 0
