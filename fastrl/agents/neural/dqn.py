"""Deep Q-learning."""

import dataclasses

from fastrl._core.learner import Learner
from fastrl._core.neural import learners
from fastrl.agents.allowed import Flag, Size
from fastrl.agents.neural.base import ControlAgent, Rate
from fastrl.agents.options import Option
from fastrl.agents.schedules import Linear, Scheduled
from fastrl.backends.job import Placement

_PRODUCTS_A_CHUNK = 2**31  # multiplications, which take about 0.1 s


class DQN(ControlAgent):
    """Deep Q-learning, which fits a network q to transitions that it replays at random.

    Each update is a gradient step on the mean, over a batch, of::

        ½ [r + γ max q′(s′, ·) − q(s, a)]²

    The target network q′ is a copy of q that is held fixed, and counts as 0 on `terminated`.
    Rewards are scaled by their running size, so the defaults do not depend on their unit.

    Source: Mnih et al. (2015), *Human-level control through deep reinforcement learning*.
    """

    epsilon: Option[Rate] = Option(
        # A high floor keeps failures in the buffer. It lowers the return during training, but
        # not that of the greedy policy.
        default=Linear(1.0, 0.3, steps=10_000),
        allowed=Scheduled(0, 1, record="exploration"),
        doc="The chance ε of a uniformly random legal action.",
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
    activation = ControlAgent.activation.replace(default="relu")
    learning_rate = ControlAgent.learning_rate.replace(default=Linear(2e-3, 5e-5, steps=120_000))
    target_sync = ControlAgent.target_sync.replace(default=50)
    batch_size = ControlAgent.batch_size.replace(default=64)

    def _build(self) -> None:
        options, critic = self._options, self._critic_architecture()
        if options["dueling"]:
            widths = *critic.widths[:-1], critic.widths[-1] + 1
            critic = dataclasses.replace(critic, widths=widths, dueling=True)
        # A chunk is sized by the speed of the last one. Warm-up steps are far quicker than later
        # ones, so without a cap the next chunk would hold up Ctrl-C.
        products = 4 * critic.size * options["batch_size"]
        self._longest_chunk = 1 + _PRODUCTS_A_CHUNK * options["update_every"] // products
        rows = 2 * options["batch_size"]
        self._allocate_networks(critic, capacity=options["buffer_size"], rows=rows)

    def _learner(self, placement: Placement) -> Learner:
        memory = self._memory_for(placement.lanes, self._layout)
        pace = {name: self._options[name] for name in ("warmup", "update_every")}
        return learners.with_trainer(self._assemble(learners.DQN, memory, self._layout, **pace))

    def _greedy(self) -> Learner:
        return self._greedy_by("critic", self._layout)
