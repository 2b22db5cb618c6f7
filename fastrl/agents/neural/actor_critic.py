"""A policy network, improved by the SARSA critic."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastrl._core.agent_state import SCHEDULE_STATE
from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl.agents import schedules
from fastrl.agents.memory import Block, scheduled
from fastrl.agents.neural.base import Activation, ControlAgent, Optimizer, Rate
from fastrl.agents.schedules import Linear
from fastrl.backends.job import Placement
from fastrl.spaces.network_inputs import InputLayout

_LEARNING_RATE = Linear(1e-3, 2.5e-4, steps=200_000)
_ACTOR_LEARNING_RATE = Linear(7e-4, 1e-4, steps=200_000)
_ENTROPY = Linear(0.1, 0.01, steps=100_000)


class ActorCritic(ControlAgent):
    """On-policy control. A softmax policy π acts, a SARSA critic fits its values q on each batch of
    fresh transitions, and after several batches π climbs Σ π(a | s) q(s, a) + `entropy` · H(π).

    `predict` and `evaluate` take the most probable action.

    Args:
        observation_space: A count or a Gymnasium space. Discrete parts become one-hot inputs, and
            other numbers are standardised by their running mean and deviation.
        action_space: A count, or a finite Gymnasium space.
        hidden, activation, optimizer, dtype: As for `SarsaCritic`, and used for both networks.
        learning_rate, gamma, target_sync, batch_size: The critic's.
        actor_learning_rate: The policy's step size: a number or a schedule.
        entropy: The weight of the policy's entropy, in units of the root-mean-square reward: a
            number or a schedule.
        critic_updates: How many go to each update of the policy, which uses all of their states.
        n_agents, seed, use_action_mask: As for the tabular agents. Both learning rates, `gamma`
            and `entropy` may hold one value for each agent.
    """

    _settings: ClassVar = {
        "learning_rate": "alpha",
        "entropy": "exploration",
        "actor_learning_rate": "actor_alpha",
    }

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: Activation = "tanh",
        learning_rate: Rate = _LEARNING_RATE,
        gamma: ArrayLike = 0.99,
        optimizer: Optimizer = "adam",
        target_sync: int | None = None,
        batch_size: int = 16,
        actor_learning_rate: Rate = _ACTOR_LEARNING_RATE,
        entropy: Rate = _ENTROPY,
        critic_updates: int = 8,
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
        self._take_schedule("actor_learning_rate", actor_learning_rate)
        self._take_schedule("entropy", entropy)
        batches = self._options["critic_updates"] = self._size("critic_updates", critic_updates)
        # Small outputs make the first policy nearly uniform.
        self._architectures["actor"] = dataclasses.replace(
            self._architectures["critic"], name="actor", target_sync=None, output_gain=0.01
        )
        size = self._options["batch_size"]
        settings = Block((self._count,), SCHEDULE_STATE)
        self._finish(batches * size, max(2, batches) * size, actor_alpha=settings)

    actor_learning_rate = scheduled("actor_learning_rate", "The policy's step size. Assignable.")
    entropy = scheduled("entropy", "The weight of the policy's entropy. It may be assigned to.")

    @property
    def actor_weights(self) -> list[NDArray[Any]]:
        """Each layer's live `[input, output]`, in the policy network."""
        return self._live("actor", "weights")

    @property
    def actor_biases(self) -> list[NDArray[Any]]:
        """Each layer's live `[output]`, in the policy network."""
        return self._live("actor", "biases")

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        """Return the chance that `act` gives each action, unmasked, shaped as `action_values`."""
        logits = self._outputs("actor", observation)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return self._unbatched(odds / odds.sum(axis=-1, keepdims=True))

    def _episode_blocks(self, lanes: int, layout: InputLayout) -> dict[str, Block]:
        masks = Block((lanes, -(-self._actions.size // 64) * 64), np.uint8)
        return super()._episode_blocks(lanes, layout) | {"last_masks": masks}

    def _learner(self, placement: Placement) -> Learner:
        memory = self._memory_for(placement.lanes, self._layout)
        schedule = schedules.rule_for(self.actor_learning_rate), memory["actor_alpha"]
        masks = memory["last_masks"], memory["last_masks"].shape[1]
        own = self._networks["actor"], *schedule, *masks
        learner = self._assemble(learners.ActorCritic, memory, self._layout, *own)
        return learners.with_trainer(learner)

    def _greedy(self) -> Learner:
        return self._greedy_by("actor", self._layout)
