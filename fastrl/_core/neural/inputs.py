"""From an observation to its numbers, and from those to a network's inputs."""

import math
from typing import Any

import numpy as np

from fastrl._core.parts import Part
from fastrl._core.spans import Span, window
from fastrl._core.stepping import Indices, Vectors

# One number of an observation. A category becomes `count` inputs, of which one is hot.
COMPONENT = np.dtype([("low", np.float64), ("count", np.int64), ("is_category", np.int64)])
MOMENTS = np.dtype([(name, np.float64) for name in ("mean", "variance", "scale", "padding")])
LARGEST_NUMBER = float(np.finfo(np.float32).max)
_REACH = 10.0  # deviations; a number that has hardly varied so far must not swamp the rest


class Rows(Indices):
    """Observations of a finite space, each given as the row that numbers it."""

    components: Span

    def spell(self, observation: Any, numbers: Span) -> None:
        for index in range(len(numbers) - 1, 0, -1):
            component = self.components[index]
            numbers[index] = component.low + observation % component.count
            observation //= component.count
        numbers[0] = self.components[0].low + observation


class Numbers(Vectors):
    components: Span

    def holds(self, observation: Any) -> bool:
        valid = True
        for index in range(self.n_inputs):
            component = self.components[index]
            valid &= abs(observation[index]) <= LARGEST_NUMBER
            if component.is_category:
                digit = observation[index] - component.low
                valid &= 0 <= digit < component.count and digit == int(digit)
        return valid

    def spell(self, observation: Any, numbers: Span) -> None:
        for index in range(self.n_inputs):
            numbers[index] = observation[index]


class Inputs(Part):
    """Numbers and rewards are taken as they come."""

    observations: Rows | Numbers

    def n_numbers(self) -> int:
        return len(self.observations.components)

    def present(self, agent: int, numbers: Span, inputs: Span) -> None:
        """Write a network's inputs."""
        place = 0
        for index in range(len(numbers)):
            component = self.observations.components[index]
            if component.is_category:
                hot = np.int32(numbers[index] - component.low)
                for digit in range(component.count):
                    inputs[place + digit] = np.int32(digit) == hot
                place += component.count
            else:
                inputs[place] = self.scaled(agent, index, numbers[index])
                place += 1

    def scaled(self, agent: int, index: int, number: float) -> float:
        return number

    def reward_scale(self, agent: int) -> float:
        return 1.0

    def note(self, agent: int, count: int, numbers: Span, reward: float) -> None:
        """Take in the state and the reward of transition number `count`, from 1."""


class ScaledInputs(Inputs):
    """Numbers are standardised, and rewards divided by their root mean square, over all so far."""

    moments: Span  # [agent, number, then the reward]

    def own(self, agent: int) -> Span:
        return window(self.moments, agent * (self.n_numbers() + 1), self.n_numbers() + 1)

    def scaled(self, agent: int, index: int, number: float) -> float:
        moments = self.own(agent)[index]
        value = (number - moments.mean) * moments.scale
        return _REACH if value > _REACH else -_REACH if value < -_REACH else value

    def reward_scale(self, agent: int) -> float:
        return self.own(agent)[self.n_numbers()].scale

    def note(self, agent: int, count: int, numbers: Span, reward: float) -> None:
        share = 1.0 / count
        for index in range(len(numbers) + 1):  # by Welford's method
            moments, square = self.own(agent)[index], reward * reward
            if index < len(numbers):
                gap = numbers[index] - moments.mean
                moments.mean += share * gap
                square = gap * (numbers[index] - moments.mean)
            moments.variance += share * (square - moments.variance)
            moments.scale = 1.0 / math.sqrt(moments.variance) if moments.variance > 0.0 else 1.0
