"""Where a network's parameters and workspace lie, and what the parameters start as."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.jit.matmul import PANEL_SIZE, products
from fastrl._core.neural.network import COUNTER_STRIDE, LAYER, N_ROUTINES, Network, link
from fastrl.agents.memory import Block

_RNG_WORDS = "rng_a", "rng_b", "rng_c", "rng_counter"
# A rare category's row gets few lazy steps, too few to undo large random weights.
_ONE_HOT_GAIN = 0.1


def whole_lines(count: int) -> int:
    """Round a count of float32 or wider numbers up to fill cache lines."""
    return -(-count // 16) * 16


class LiveArrays(list[NDArray[Any]]):
    """Assigning to an item writes into its array, where a plain list would lose the values."""

    def __init__(self, name: str, arrays: Iterable[NDArray[Any]]) -> None:
        super().__init__(arrays)
        self._name = name

    def __setitem__(self, index: Any, values: Any) -> None:
        several = isinstance(index, slice)
        targets, sources = (self[index], values) if several else ([self[index]], [values])
        sources = [checks.finite(self._name, source).copy() for source in sources]
        wanted, given = ([array.shape for array in each] for each in (targets, sources))
        if wanted != given:
            raise ValueError(f"{self._name} must have the shapes {wanted}, got {given}")
        for target, source in zip(targets, sources, strict=True):
            target[...] = source


@dataclass(frozen=True)
class Architecture:
    """One network for each agent, kept in the blocks `name` and `name`_updates."""

    name: str
    widths: tuple[int, ...]  # of the inputs, the hidden layers and the outputs
    activation: str
    optimizer: str
    target_sync: int | None
    dtype: str
    n_active: int  # inputs that are not zero at once, as a one-hot group has only one
    output_gain: float  # scales the last layer's initial weights
    advantage_gain: float = 0.0  # see `dueling`
    layer_norm: bool = False

    @property
    def size(self) -> int:
        """The numbers in one copy of the parameters, padding included."""
        return self._starts[-1]

    def dueling(self, gain: float) -> "Architecture":
        """Return a network whose outputs are advantages, scaled by `gain`, then a state's value.

        Values often differ far less between actions than between states. A small gain keeps the
        noise of gradient steps from changing which action is best.
        """
        return replace(self, widths=(*self.widths[:-1], self.widths[-1] + 1), advantage_gain=gain)

    def blocks(self, n_agents: int) -> dict[str, Block]:
        copies = 1 + 2 * (self.optimizer != "sgd") + bool(self.target_sync)
        blocks = {
            self.name: Block((n_agents, copies, self.size), self.dtype),
            f"{self.name}_updates": Block((n_agents, COUNTER_STRIDE), np.int64, (0, 2**62)),
        }
        if self.optimizer == "lazy_adam":
            shape = n_agents, self.widths[0]
            blocks[f"{self.name}_last_steps"] = Block(shape, np.int64, (0, 2**62))
        return blocks

    def weights(self, memory: dict[str, Any]) -> list[NDArray[Any]]:
        """Return a live `[agent, input, output]` for each layer."""
        return self._arrays(memory)[::2]

    def biases(self, memory: dict[str, Any]) -> list[NDArray[Any]]:
        """Return a live `[agent, output]` for each layer."""
        return self._arrays(memory)[1::2]

    def initialise(
        self, memory: dict[str, Any], agent_states: Any, agents: Any, one_hot: Any
    ) -> None:
        """Draw weights from each agent's stream, with a variance that layers pass on unchanged."""
        fans = self.n_active, *self.widths[1:-1]
        gain = math.sqrt(2) if self.activation == "relu" else 1.0
        gains = [gain] * (len(fans) - 1) + [self.output_gain]
        bits, layers = np.random.SFC64(0), self.weights(memory)
        generator, state = np.random.Generator(bits), bits.state
        for agent_index in np.arange(len(agent_states))[agents]:
            agent = agent_states[agent_index]
            state["state"]["state"] = np.array([agent[word] for word in _RNG_WORDS])
            bits.state = state
            for weights, fan, scale in zip(layers, fans, gains, strict=True):
                reach = scale * math.sqrt(3 / fan)
                weights[agent_index] = generator.uniform(-reach, reach, weights.shape[1:])
            if self.optimizer == "lazy_adam":
                layers[0][agent_index, one_hot] *= _ONE_HOT_GAIN
            for word, value in zip(_RNG_WORDS, bits.state["state"]["state"], strict=True):
                agent[word] = value

    def build(self, memory: dict[str, Any], rows: int, learns: bool, n_entries: int = 0) -> Network:
        """Return the network over an agent's memory, with a new workspace for so many rows.

        With `n_entries`, its inputs are sparse.
        """
        parameters = memory[self.name]
        n_agents, n_copies, size = parameters.shape
        n_layers = len(self.widths) - 1
        n_inputs = n_entries or self.widths[0]
        areas = [n_inputs, *self.widths[1:], *(width * learns for width in self.widths[1:])]
        areas += [width * self.layer_norm for width in (*self.widths[1:], *[1] * n_layers)]
        first = PANEL_SIZE + size * learns
        # The spare line keeps layers of equal width from falling on the same sets of the cache.
        lengths = (whole_lines(rows * width) + 16 for width in areas)
        *starts, work_size = itertools.accumulate(lengths, initial=first)
        checks.fits_in_memory(
            "The networks' workspace",
            n_agents * work_size * parameters.itemsize,
            "; it grows with batch_size, hidden, n_agents and any critic_updates",
        )

        layers = np.zeros(n_layers, LAYER)
        layers["n_inputs"], layers["n_outputs"] = self.widths[:-1], self.widths[1:]
        layers["weights"], layers["biases"] = self._starts[:-1:2], self._starts[1::2]
        layers["inputs"] = starts[:n_layers]
        by_layer = np.reshape(starts[1:], (4, n_layers))
        layers["outputs"], layers["grads"], layers["normalised"], layers["scales"] = by_layer
        constants = np.zeros(1 + max(self.widths[1:]), self.dtype)
        constants[0] = 1
        network = Network(
            products=products(self.dtype),
            layers=layers,
            parameters=parameters,
            updates=memory[f"{self.name}_updates"],
            last_steps=memory.get(f"{self.name}_last_steps", np.zeros(0, np.int64)),
            positions=aligned_zeros((n_agents, whole_lines(rows * n_entries)), np.int32),
            work=aligned_zeros((n_agents, work_size), self.dtype),
            constants=constants,
            routines=np.zeros(N_ROUTINES, np.int64),
            size=size,
            n_copies=n_copies,
            work_size=work_size,
            positions_size=whole_lines(rows * n_entries),
            n_inputs=n_inputs,
            n_outputs=self.widths[-1] - bool(self.advantage_gain),
            layer_norm=int(self.layer_norm),
            relu=int(self.activation == "relu"),
            sparse=int(n_entries > 0),
            adam=int(self.optimizer != "sgd"),
            lazy=int(self.optimizer == "lazy_adam" and n_entries > 0),
            target_sync=self.target_sync or 0,
            advantage_gain=self.advantage_gain,
            precise=self.dtype == "float64",
        )
        return link(network, learns)

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        """Each layer's weights, then its biases."""
        return [shape for pair in itertools.pairwise(self.widths) for shape in (pair, pair[1:])]

    @cached_property
    def _starts(self) -> list[int]:
        sizes = (whole_lines(math.prod(shape)) for shape in self._shapes)
        return list(itertools.accumulate(sizes, initial=0))

    def _arrays(self, memory: dict[str, Any]) -> list[NDArray[Any]]:
        own = memory[self.name][:, 0]
        return [
            own[:, start : start + math.prod(shape)].reshape(len(own), *shape)
            for start, shape in zip(self._starts, self._shapes, strict=False)
        ]


def sparse_view(network: Network, rows: int) -> Network:
    """Return a dense network, workspace and all, as one that takes a few entries in each row."""
    n_entries = min(network.n_inputs // 32, 8)
    positions = aligned_zeros((len(network.work), whole_lines(rows * n_entries)), np.int32)
    return replace(
        network,
        sparse=1,
        n_inputs=n_entries,
        positions=positions,
        positions_size=positions.shape[1],
    )
