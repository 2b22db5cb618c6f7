"""What the neural agents share: a network of action values, its options, and recent experience."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.entry import network_batch
from fastrl._core.entry.handle import Handle
from fastrl._core.learner import Learner
from fastrl._core.neural.inputs import MOMENTS, Inputs, ScaledInputs
from fastrl._core.neural.learners import GreedyOnNetwork
from fastrl._core.neural.network import COUNTER_STRIDE
from fastrl._core.neural.replay_buffer import ReplayBuffer
from fastrl.agents import options, schedules
from fastrl.agents.base import Agent
from fastrl.agents.memory import Block, scheduled
from fastrl.agents.neural.architecture import Architecture, LiveArrays, whole_lines
from fastrl.agents.schedules import Schedule
from fastrl.spaces.network_inputs import InputLayout
from fastrl.spaces.space import Space

Activation = Literal["tanh", "relu"]
Optimizer = Literal["adam", "sgd"]
Rate = ArrayLike | Schedule


class NeuralAgent(Agent):
    """An agent that estimates action values with a network.

    A subclass calls this constructor, takes its own options, and ends with `_finish`.
    """

    _scales: ClassVar[bool] = True  # its inputs and rewards
    _output_gain: ClassVar[float] = 0.1  # so that the first values hardly favour any action
    _settings: ClassVar[dict[str, str]]  # the record that holds each scheduled option

    def __init__(
        self,
        layout: InputLayout,
        action_space: Any,
        *,
        hidden: Sequence[int],
        activation: str,
        learning_rate: Rate,
        optimizer: str,
        target_sync: int | None,
        batch_size: int,
        dtype: DTypeLike,
        **common: Any,
    ) -> None:
        actions = Space(action_space, "action", as_vector=False)
        super().__init__(layout.space, actions, **common)
        name, self._layout = self._name, layout
        if isinstance(hidden, str) or not isinstance(hidden, Sequence | np.ndarray):
            raise TypeError(
                f"{name}: hidden must list the layers' widths, as (64, 64), got {hidden!r}"
            )
        self._options |= {
            "hidden": tuple(self._size("hidden", width) for width in hidden),
            "activation": checks.one_of(f"{name}: activation", activation, ("tanh", "relu")),
            "optimizer": checks.one_of(f"{name}: optimizer", optimizer, ("adam", "sgd")),
            "target_sync": None if target_sync is None else self._size("target_sync", target_sync),
            "batch_size": self._size("batch_size", batch_size),
            "dtype": self._checked_dtype(dtype).name,
        }
        self._take_schedule("learning_rate", learning_rate)
        widths = layout.width, *self._options["hidden"], actions.size
        design = {
            key: self._options[key] for key in ("activation", "optimizer", "target_sync", "dtype")
        }
        start: dict[str, Any] = {
            "n_active": layout.space.n_inputs,
            "output_gain": self._output_gain,
        }
        critic = Architecture("critic", widths, **design, **start)
        self._architectures = {"critic": critic}

    learning_rate = scheduled(
        "learning_rate", "The step size for the values. It may be assigned to."
    )

    @property
    def weights(self) -> list[NDArray[Any]]:
        """Each layer's live `[input, output]`, in the network of action values."""
        return self._live("critic", "weights")

    @property
    def biases(self) -> list[NDArray[Any]]:
        """Each layer's live `[output]`, in the network of action values."""
        return self._live("critic", "biases")

    # What a subclass calls.

    def _live(self, network: str, kind: str) -> LiveArrays:
        arrays = getattr(self._architectures[network], kind)(self._memory)
        return LiveArrays(kind, map(self._unbatched, arrays))

    def _size(self, name: str, value: Any) -> int:
        """Check a whole number that shapes the arrays, and so is the same for all agents."""
        size = options.number(self._name, name, value)
        if not isinstance(size, int):
            raise TypeError(
                f"{self._name}: {name} must be one number for all agents, got {value!r}"
            )
        return size

    def _take_schedule(self, name: str, value: Any) -> None:
        self._options[name] = self._checked_schedule(name, value)

    def _checked_schedule(self, name: str, value: Any) -> Any:
        if schedules.counts_type(value):
            kind = type(value).__name__
            raise ValueError(
                f"{self._name}: {name} cannot be {kind}, as a network counts no states"
            )
        return super()._checked_schedule(name, value)

    def _finish(self, capacity: int, rows: int, **own_blocks: Block) -> None:
        """Allocate room for `capacity` transitions, and for so many `rows` in each network."""
        count, n_numbers, n_actions = self._count, self._observations.n_inputs, self._actions.size
        ring, storage = (count, capacity), self._layout.storage(self._options["dtype"])
        blocks = {
            "transitions": Block((count, COUNTER_STRIDE), np.int64, (0, 2**62)),
            "states": Block((*ring, 2, n_numbers), storage),
            "actions": Block((*ring, 2), np.int32, (0, n_actions - 1)),
            "rewards": Block(ring, np.float64),
            "terminated": Block(ring, np.bool_),
            "masks": Block((*ring, n_actions), np.uint8),
        }
        self._buffer_names = tuple(blocks)
        if self._scales:
            blocks["moments"] = Block((count, n_numbers + 1), MOMENTS)
        for architecture in self._architectures.values():
            blocks |= architecture.blocks(count)
        self._allocate(blocks | own_blocks | self._episode_blocks(count, self._layout))
        self._networks = {
            name: architecture.build(self._memory, rows, learns=True)
            for name, architecture in self._architectures.items()
        }
        self._start()

    def _episode_blocks(self, lanes: int, layout: InputLayout) -> dict[str, Block]:
        """Describe the arrays that matter only during an episode, each `[lane, ...]`."""
        return {"sights": Block((lanes, 2, whole_lines(layout.space.n_inputs)), np.float64)}

    def _memory_for(self, lanes: int | None, layout: InputLayout) -> dict[str, Any]:
        return self._memory_with({} if lanes is None else self._episode_blocks(lanes, layout))

    def _assemble(self, rule: Any, memory: dict[str, Any], layout: InputLayout, *own: Any) -> Any:
        """Return a `Neural` rule, given the fields that it adds."""
        arrays = [memory[name] for name in self._buffer_names]
        sizes = memory["rewards"].shape[1], layout.space.n_inputs, self._actions.size
        exploration = next((key for key, at in self._settings.items() if at == "exploration"), "")
        size = self._options["batch_size"]
        return rule(
            *self._buffer_fields(memory, layout),
            ReplayBuffer(*arrays, *sizes),  # type: ignore[call-arg]
            self._networks["critic"],
            schedules.rule_for(self.learning_rate),
            schedules.rule_for(self._options.get(exploration)),
            aligned_zeros((self._count, whole_lines(size)), np.int64),
            size,
            whole_lines(size),
            *own,
        )

    def _greedy_by(self, name: str, layout: InputLayout) -> Learner:
        network = self._architectures[name].build(self._memory, 1, learns=False)
        fields = self._buffer_fields(self._memory_for(self._count, layout), layout)
        return GreedyOnNetwork(*fields, network)

    def _outputs(self, name: str, observation: Any) -> NDArray[np.float64]:
        """Return a network's outputs as `[agent, action]`, or `[agent, observation, action]`."""
        size = self._observations.batch_size(observation)
        numbers = self._layout.numbers(observation, 1 if size is None else size)
        rows = min(len(numbers), network_batch.ROWS)
        network = self._architectures[name].build(self._memory, rows, learns=False)
        out = np.empty((self._count, len(numbers), self._actions.size))
        network_batch.fill_outputs(self._inputs(self._layout), network, numbers, out)
        return out[:, 0] if size is None else out

    # What `Agent` asks for.

    def _renew(self, agents: Any, fresh: bool) -> None:
        # `_start` may come twice, but all that it wrote the first time is written again.
        if not fresh:
            for array in self._memory.values():
                array[agents] = 0
        if self._scales:
            self._memory["moments"]["scale"][agents] = 1
        for name in self._settings:
            self._install(name, agents)
        for architecture in self._architectures.values():
            architecture.initialise(self._memory, self._agent_states, agents)

    def _handle(self, learner: Any, agent_states: Any) -> Handle:
        handle = super()._handle(learner, agent_states)
        return dataclasses.replace(handle, observations=learner.inputs.observations)

    def _field_bounds(self) -> dict[str, tuple[int, int]]:
        return super()._field_bounds() | {"state": (0, 1)}

    # The rest is plumbing.

    def _install(self, name: str, agents: Any = slice(None)) -> None:
        clocks = "steps", "episodes", "alpha", "exploration"
        records = self._memory | {field: self._agent_states[field] for field in clocks}
        schedules.install(self._options[name], records, self._settings[name], agents)

    def _inputs(self, layout: InputLayout) -> Inputs:
        if self._scales:
            return ScaledInputs(layout.part, self._memory["moments"])
        return Inputs(layout.part)

    def _buffer_fields(
        self, memory: dict[str, Any], layout: InputLayout
    ) -> tuple[Inputs, Any, int]:
        return self._inputs(layout), memory["sights"], memory["sights"].shape[-1]


class ControlAgent(NeuralAgent):
    """A neural agent that finds its own policy. It scales its inputs and rewards as it goes."""

    def action_values(self, observation: Any) -> NDArray[np.float64]:
        """Return the estimated return of each action, in the env's own units.

        The result is `[action]` for one observation and `[observation, action]` for a batch. Every
        agent of a population is shown the same, and adds a leading axis.
        """
        scaled, scales = self._outputs("critic", observation), self._memory["moments"]["scale"]
        return self._unbatched((scaled.T / scales[:, -1]).T)
