"""Deep Q-learning."""

from typing import Any, ClassVar

import numpy as np

from fastrl._core.agent_state import aligned_zeros
from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl._core.neural.network import COUNTER_STRIDE
from fastrl.agents.allowed import Flag, Size
from fastrl.agents.memory import Block
from fastrl.agents.neural.architecture import whole_lines
from fastrl.agents.neural.base import ControlAgent, Rate
from fastrl.agents.options import Option
from fastrl.agents.schedules import Linear, Scheduled
from fastrl.backends.job import Placement

_PRODUCTS_A_CHUNK = 2**31  # multiplications, which take about 0.1 s


class DQN(ControlAgent):
    """Deep Q-learning, which fits a network q to transitions that it replays at random.

    Each update is a gradient step on the mean, over a batch, of::

        ½ [r₁ + γ r₂ + … + γⁿ max q′(sₙ, ·) − q(s, a)]²

    The sum has `n_steps` rewards, or fewer if the episode ends or an exploring action comes first.
    The target network q′ is a copy of q that is held fixed, and counts as 0 on `terminated`.
    Rewards are scaled by their running size, so the defaults do not depend on their unit.

    Source: Mnih et al. (2015), *Human-level control through deep reinforcement learning*.
    """

    epsilon: Option[Rate] = Option(
        default=Linear(1.0, 0.05, steps=50_000),
        allowed=Scheduled(0, 1, record="exploration"),
        doc="The chance ε of a uniformly random legal action.",
    )
    n_steps: Option[int] = Option(
        default=3, allowed=Size(1, 2**10), doc="The most rewards in a target."
    )
    clip_values: Option[bool] = Option(
        default=True,
        allowed=Flag(),
        doc="Whether the value in a target is kept to what is possible: what the least and the "
        "greatest reward so far, or 0, would earn if they came at every step.",
    )
    buffer_size: Option[int] = Option(
        default=200_000,
        allowed=Size(1, 2**40),
        doc="How many of the latest transitions are kept to replay.",
    )
    update_every: Option[int] = Option(
        default=8, allowed=Size(1, 2**40), doc="The steps between updates."
    )
    warmup: Option[int] = Option(
        default=500, allowed=Size(0, 2**40), doc="The steps before the first update."
    )
    dueling: Option[bool] = Option(
        default=True,
        allowed=Flag(),
        doc="Whether the last layer has an output for each action's advantage A, then one for the "
        "state's value V, so that q = V + (A − mean A) / 10.",
    )
    learning_rate = ControlAgent.learning_rate.replace(default=Linear(1.5e-3, 2e-5, steps=400_000))
    target_sync = ControlAgent.target_sync.replace(default=50)
    batch_size = ControlAgent.batch_size.replace(default=64)

    _released_defaults: ClassVar[dict[str, Any]] = {
        "n_steps": 1,
        "clip_values": False,
        "persistence": 0,
        "layer_norm": False,
        "optimizer": "adam",
        "epsilon": Linear(1.0, 0.3, steps=10_000),
        "learning_rate": Linear(2e-3, 5e-5, steps=120_000),
    }

    def _build(self) -> None:
        options, critic = self._options, self._critic_architecture()
        if options["dueling"]:
            critic = critic.dueling(0.1)
        # A chunk is sized by the speed of the last one. Warm-up steps are far quicker than later
        # ones, so without a cap the next chunk would hold up Ctrl-C.
        products = 4 * critic.size * options["batch_size"]
        self._longest_chunk = 1 + _PRODUCTS_A_CHUNK * options["update_every"] // products
        clipped = {"reward_range": Block((self._count, COUNTER_STRIDE), np.float64)}
        self._allocate_networks(
            critic,
            capacity=options["buffer_size"],
            rows=2 * options["batch_size"],
            linked=options["n_steps"] > 1,
            **(clipped if options["clip_values"] else {}),
        )

    def _learner(self, placement: Placement) -> Learner:
        memory, stride = (
            self._memory_for(placement.lanes, self._layout),
            whole_lines(self.batch_size),
        )
        learner = self._assemble(
            learners.DQN,
            memory,
            self._layout,
            reward_range=memory.get("reward_range", np.zeros(0)),
            batch=aligned_zeros((self._count, stride), np.int64),
            batch_stride=stride,
            **{name: self._options[name] for name in ("n_steps", "warmup", "update_every")},
        )
        return learners.with_trainer(learner)

    def _greedy(self) -> Learner:
        return self._greedy_by("critic", self._layout)
