"""How a network reads a space: one input for a number, and a one-hot group for a category."""

import contextlib
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl._core.neural.inputs import COMPONENT, LARGEST_NUMBER, FiniteInputs, Numbers
from fastrl.spaces.space import Space

_EXACT_IN_FLOAT32 = 2**24


class InputLayout:
    """Discrete and MultiDiscrete hold categories, unless `one_hot` is off; the rest, numbers."""

    def __init__(self, gym_space: Any, one_hot: bool = True) -> None:
        space = Space(gym_space, "observation", as_vector=True)
        if not space.continuous:
            # Compiled envs give a finite observation as its row, if the rows can be numbered.
            with contextlib.suppress(ValueError):
                space = Space(gym_space, "observation", as_vector=False)
        self.space = space
        kinds = [isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) for leaf in space._leaves]
        self.whole = np.repeat(kinds, [math.prod(leaf.shape) for leaf in space._leaves])
        components = self._components = np.zeros(space.n_inputs, COMPONENT)
        counted = self.whole if space.as_vector else slice(None)
        components["low"][counted] = space.low[counted]
        components["count"][counted] = (space.high[counted] - space.low[counted]) + 1
        self._categories = components["is_category"] = self.whole & one_hot
        self._widths = np.where(self._categories, components["count"], 1)
        self.width = sum(self._widths.tolist())
        self.n_entries = space.n_inputs if self._categories.any() else 0  # of a sparse input
        if not 0 < self.width <= _EXACT_IN_FLOAT32:
            raise ValueError(f"observation_space {space.gym} would need {self.width:,} inputs")
        self.part = (
            Numbers(
                n_inputs=space.n_inputs,
                components=components,
                has_categories=self._categories.any(),
            )
            if space.as_vector
            else FiniteInputs(n_states=space.size, components=components)
        )

    def one_hot(self) -> NDArray[np.bool_]:
        """Return whether each input belongs to a one-hot group."""
        return np.repeat(self._categories, self._widths)

    def storage(self, dtype: str) -> str:
        """Return `dtype`, unless that would lose digits that matter after standardising."""
        leaves = self.space._leaves
        if any(leaf.dtype == np.float64 for leaf in leaves):
            return "float64"
        kinds = [np.dtype(leaf.dtype).kind != "f" for leaf in leaves]
        whole = np.repeat(kinds, [math.prod(leaf.shape) for leaf in leaves])
        reach = np.maximum(-self.space.low, self.space.high)[whole]
        return dtype if reach.max(initial=0) <= _EXACT_IN_FLOAT32 else "float64"

    def numbers(self, observations: Any, count: int) -> NDArray[np.float64]:
        """Return `[observation, number]` for a batch, or for one observation, checked."""
        numbers = self.space.read_batch(observations, count)[1]
        digits, counts = numbers - self._components["low"], self._components["count"]
        known = (digits >= 0) & (digits < counts) & (digits == np.floor(digits))
        valid = np.where(self._categories, known, abs(numbers) <= LARGEST_NUMBER)
        checks.require("observation", numbers, valid, f"in {self.space.gym}")
        return numbers
