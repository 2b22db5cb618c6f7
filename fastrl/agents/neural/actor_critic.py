"""A policy network, improved by the SARSA critic."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core.agent_state import SCHEDULE_STATE
from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl.agents import schedules
from fastrl.agents.allowed import Size
from fastrl.agents.memory import Block
from fastrl.agents.neural.base import ControlAgent, Rate
from fastrl.agents.options import Option
from fastrl.agents.schedules import Linear, Scheduled
from fastrl.backends.job import Placement
from fastrl.spaces.network_inputs import InputLayout


class ActorCritic(ControlAgent):
    """On-policy control by a softmax policy network π, and a SARSA critic q of its values.

    The critic takes a gradient step on each batch of fresh transitions, with its target held
    fixed. After `critic_updates` batches, π takes one on all of their states::

        q descends  ½ [r + γ q(s′, a′) − q(s, a)]²
        π climbs    Σ π(b | s) q(s, b) + entropy · H(π(· | s))

    The sum is over actions b, and H is the entropy. Both networks have the same `hidden`,
    `activation`, `optimizer` and `dtype`. `predict` and `evaluate` take the most probable action.

    Source: the policy gradient theorem, summed over all actions, in Sutton and Barto,
    *Reinforcement Learning: An Introduction*, 2nd ed., sections 13.2 and 13.3.
    """

    actor_learning_rate: Option[Rate] = Option(
        default=Linear(7e-4, 1e-4, steps=200_000),
        allowed=Scheduled(0, record="actor_alpha"),
        doc="The step size of the policy network.",
    )
    entropy: Option[Rate] = Option(
        default=Linear(0.1, 0.01, steps=100_000),
        allowed=Scheduled(0, record="exploration"),
        doc="The weight of the policy's entropy, in units of the root-mean-square reward.",
    )
    critic_updates: Option[int] = Option(
        default=8, allowed=Size(1, 2**16), doc="The critic's updates for each of the policy's."
    )
    learning_rate = ControlAgent.learning_rate.replace(default=Linear(1e-3, 2.5e-4, steps=200_000))
    batch_size = ControlAgent.batch_size.replace(default=16)

    @property
    def actor_weights(self) -> list[NDArray[Any]]:
        """The live weights of the policy network, `[input, output]` for each layer."""
        return self._live("actor", "weights")

    @property
    def actor_biases(self) -> list[NDArray[Any]]:
        """The live biases of the policy network, `[output]` for each layer."""
        return self._live("actor", "biases")

    def probabilities(self, observation: Any) -> NDArray[np.float64]:
        """Return the chance that `act` gives each action, where there is no mask.

        Args:
            observation: One observation, or a batch. All agents of a population get the same.

        Returns:
            `[action]`, or `[observation, action]` for a batch. A population adds a leading axis.

        Raises:
            ValueError: If an observation is outside the space, or is not finite.
        """
        from scipy.special import softmax  # which is slow to import

        return self._unbatched(softmax(self._outputs("actor", observation), axis=-1))

    def _build(self) -> None:
        critic = self._critic_architecture()
        # Small outputs make the first policy nearly uniform.
        actor = dataclasses.replace(critic, name="actor", target_sync=None, output_gain=0.01)
        batches, size = self._options["critic_updates"], self._options["batch_size"]
        self._allocate_networks(
            critic,
            actor,
            capacity=batches * size,
            rows=max(2, batches) * size,
            actor_alpha=Block((self._count,), SCHEDULE_STATE),
        )

    def _episode_blocks(self, lanes: int, layout: InputLayout) -> dict[str, Block]:
        masks = Block((lanes, -(-self._actions.size // 64) * 64), np.uint8)
        return super()._episode_blocks(lanes, layout) | {"last_masks": masks}

    def _learner(self, placement: Placement) -> Learner:
        memory = self._memory_for(placement.lanes, self._layout)
        learner = self._assemble(
            learners.ActorCritic,
            memory,
            self._layout,
            actor=self._networks["actor"],
            actor_alpha=schedules.rule_for(self.actor_learning_rate),
            actor_alphas=memory["actor_alpha"],
            masks=memory["last_masks"],
            mask_stride=memory["last_masks"].shape[1],
        )
        return learners.with_trainer(learner)

    def _greedy(self) -> Learner:
        return self._greedy_by("actor", self._layout)
