"""From an observation to its numbers, and from those to a network's inputs."""

import math
from typing import Any, Protocol

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.matmul_tiles import no_vectorize
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, window
from fastrl._core.neural.network import Network
from fastrl._core.observations import Indices, Vectors

# One number of an observation. A category becomes `count` inputs, of which one is hot.
COMPONENT = np.dtype([("low", np.float64), ("count", np.int64), ("is_category", np.int64)])
# For the rewards, `variance` is taken about zero. Only they use `endings`, a count of episodes.
MOMENTS = np.dtype([(name, np.float64) for name in ("mean", "variance", "scale", "endings")])
LARGEST_NUMBER = float(np.finfo(np.float32).max)
_CLIP = 10.0  # deviations; a number that has hardly varied so far must not swamp the rest


class Component(Protocol):
    """One `COMPONENT` record."""

    low: float
    count: int
    is_category: int


class Moments(Protocol):
    """One `MOMENTS` record."""

    mean: float
    variance: float
    scale: float
    endings: float


class FiniteInputs(Indices):
    """Observations of a finite space, each given as the row that numbers it."""

    components: Span[Component]

    def n_numbers(self) -> int:
        return len(self.components)

    def may_have_categories(self) -> bool:
        return True

    def is_category(self, index: int) -> bool:
        return self.components[index].is_category != 0

    def unpack(self, observation: Any, numbers: Span[float]) -> None:
        for index in range(len(numbers) - 1, 0, -1):
            component = self.components[index]
            numbers[index] = component.low + observation % component.count
            observation //= component.count
        numbers[0] = self.components[0].low + observation


class Numbers(Vectors):
    components: Span[Component]
    has_categories: Const

    def n_numbers(self) -> int:
        return self.n_inputs

    def may_have_categories(self) -> bool:
        return self.has_categories != 0

    def is_category(self, index: int) -> bool:
        return self.has_categories != 0 and self.components[index].is_category != 0

    def holds(self, observation: Any) -> bool:
        valid = True
        for index in range(self.n_inputs):
            component = self.components[index]
            valid &= abs(observation[index]) <= LARGEST_NUMBER
            if self.is_category(index):
                digit = observation[index] - component.low
                valid &= 0 <= digit < component.count and digit == int(digit)
        return valid

    def unpack(self, observation: Any, numbers: Span[float]) -> None:
        for index in range(self.n_inputs):
            numbers[index] = observation[index]


class Inputs(Part):
    """Numbers and rewards are taken as they come."""

    observations: FiniteInputs | Numbers

    def n_numbers(self) -> int:
        return self.observations.n_numbers()

    def write_inputs(self, agent: int, numbers: Span[float], network: Network, row: int) -> None:
        """Write a row of a network's inputs. It must be sparse if there are categories."""
        inputs, position = network.input(agent, row), 0
        for index in range(self.n_numbers()):
            no_vectorize()
            value, hot, count = 1.0, 0, 1
            if self.observations.is_category(index):
                component = self.observations.components[index]
                count = component.count
                # A damaged file may hold any number, and this one becomes an index.
                hot = min(max(int(numbers[index] - component.low), 0), count - 1)
            else:
                value = self.scaled(agent, index, numbers[index])
            inputs[index] = value
            if self.observations.may_have_categories() and network.sparse:
                network.input_positions(agent, row, 1)[index] = position + hot
            position += count

    def scaled(self, agent: int, index: int, number: float) -> float:
        return number

    def reward_scale(self, agent: int) -> float:
        return 1.0

    def update_moments(
        self, agent: AgentState, count: int, numbers: Span[float], reward: float, ended: bool
    ) -> None:
        """Take in the state and the reward of transition number `count`, from 1."""


class ScaledInputs(Inputs):
    """Numbers are standardised by all that came before, and rewards are divided by r √h.

    r is their root mean square, and h is the horizon: the steps until the discount or the episode
    ends. Values then stay within √h, where a tanh network can reach them without saturating.
    """

    moments: Span[Moments]  # [agent, number, then the reward]

    def own(self, agent: int) -> Span[Moments]:
        return window(self.moments, agent * (self.n_numbers() + 1), self.n_numbers() + 1)

    def scaled(self, agent: int, index: int, number: float) -> float:
        moments = self.own(agent)[index]
        value = (number - moments.mean) * moments.scale
        value = _CLIP if value > _CLIP else value
        return -_CLIP if value < -_CLIP else value

    def reward_scale(self, agent: int) -> float:
        return self.own(agent)[self.n_numbers()].scale

    def update_moments(
        self, agent: AgentState, count: int, numbers: Span[float], reward: float, ended: bool
    ) -> None:
        share, own = 1.0 / count, self.own(agent.index)
        for index in range(len(numbers)):  # by Welford's method
            no_vectorize()
            moments, gap = own[index], numbers[index] - own[index].mean
            moments.mean += share * gap
            moments.variance += share * (gap * (numbers[index] - moments.mean) - moments.variance)
            moments.scale = _inverse_root(moments.variance)
        rewards = own[len(numbers)]
        rewards.variance += share * (reward * reward - rewards.variance)
        rewards.endings += ended
        horizon = 1.0 / (1.0 - agent.gamma * (1.0 - (rewards.endings + 1.0) / (count + 1.0)))
        rewards.scale = _inverse_root(rewards.variance * horizon)

    def typical_reward(self, agent: int) -> float:
        """Return the root mean square of the scaled rewards."""
        return math.sqrt(self.own(agent)[self.n_numbers()].variance) * self.reward_scale(agent)


@rule
def _inverse_root(variance: float) -> float:
    return 1.0 / math.sqrt(variance) if variance > 0.0 else 1.0
