"""Deep Q-learning."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import ArrayLike, DTypeLike

from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl.agents import options
from fastrl.agents.memory import scheduled
from fastrl.agents.neural.base import Activation, ControlAgent, Optimizer, Rate
from fastrl.agents.schedules import Linear
from fastrl.backends.job import Placement
from fastrl.spaces.network_inputs import InputLayout

_LEARNING_RATE = Linear(2e-3, 5e-5, steps=120_000)
# A high floor keeps failures in the buffer. It costs online return, but not the greedy policy's.
_EPSILON = Linear(1.0, 0.3, steps=10_000)
_PRODUCTS_A_CHUNK = 2**31  # about 0.1 s


class DQN(ControlAgent):
    """Off-policy control: fits q(s, a) to r + γ max q′(s′, ·) on transitions replayed at random,
    where q′ is a copy of the network that is refreshed now and then (Mnih et al., 2015).

    Args:
        observation_space: A count or a Gymnasium space. Discrete parts become one-hot inputs, and
            other numbers are standardised by their running mean and deviation.
        action_space: A count, or a finite Gymnasium space.
        hidden, activation, learning_rate, gamma, optimizer, dtype: As for `SarsaCritic`.
        target_sync: Updates between copies to the target network; None for no target network.
        epsilon: The chance of a random action: a number or a schedule.
        batch_size: Transitions in an update.
        buffer_size: How many of the latest transitions are kept to replay.
        update_every: Steps between updates.
        warmup: Steps before the first update.
        dueling: Give the last layer an output for each action's advantage A, then one for the
            state's value V, so that q = V + (A − mean A) / 10.
        n_agents, seed, use_action_mask: As for the tabular agents. `learning_rate`, `gamma` and
            `epsilon` may hold one value for each agent.
    """

    _settings: ClassVar = {"learning_rate": "alpha", "epsilon": "exploration"}

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "relu",
        learning_rate: Rate = _LEARNING_RATE,
        gamma: ArrayLike = 0.99,
        optimizer: Optimizer = "adam",
        target_sync: int | None = 50,
        epsilon: Rate = _EPSILON,
        batch_size: int = 64,
        buffer_size: int = 200_000,
        update_every: int = 8,
        warmup: int = 500,
        dueling: bool = True,
        dtype: DTypeLike = "float32",
        n_agents: int | None = None,
        seed: ArrayLike | None = None,
        use_action_mask: bool = False,
    ) -> None:
        super().__init__(
            InputLayout(observation_space),
            action_space,
            hidden=hidden,
            activation=activation,
            learning_rate=learning_rate,
            gamma=gamma,
            optimizer=optimizer,
            target_sync=target_sync,
            batch_size=batch_size,
            dtype=dtype,
            n_agents=n_agents,
            seed=seed,
            use_action_mask=use_action_mask,
        )
        self._take_schedule("epsilon", epsilon)
        sizes = {"buffer_size": buffer_size, "update_every": update_every, "warmup": warmup}
        self._options |= {name: self._size(name, value) for name, value in sizes.items()}
        self._options["dueling"] = options.flag(self._name, "dueling", dueling)
        if dueling:
            plain = self._architectures["critic"]
            widths = *plain.widths[:-1], plain.widths[-1] + 1
            self._architectures["critic"] = dataclasses.replace(plain, widths=widths, dueling=True)
        # The steps of the warm-up say nothing of the time that later ones take.
        products = 4 * self._architectures["critic"].size * self._options["batch_size"]
        self._longest_chunk = 1 + _PRODUCTS_A_CHUNK * self._options["update_every"] // products
        self._finish(self._options["buffer_size"], 2 * self._options["batch_size"])

    epsilon = scheduled("epsilon", "The chance of exploring. It may be assigned to.")

    def _learner(self, placement: Placement) -> Learner:
        memory = self._memory_for(placement.lanes, self._layout)
        pace = self._options["warmup"], self._options["update_every"]
        return learners.with_trainer(self._assemble(learners.DQN, memory, self._layout, *pace))

    def _greedy(self) -> Learner:
        return self._greedy_by("critic", self._layout)
