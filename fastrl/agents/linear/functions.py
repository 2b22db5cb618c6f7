"""A user's function of the observation, as something that compiled code can call."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numba import NumbaError
from numba.extending import is_jitted

from fastrl._core.linear import functions
from fastrl._core.user_policy import MOST_NUMBERS
from fastrl.agents.user_policy import form_of, rebuilder
from fastrl.embedding._functions import Caller
from fastrl.spaces.network_inputs import InputLayout
from fastrl.spaces.space import Space

Gives = Literal["values", "indices", "pair"]

MOST_TABULATED = 2**16  # observations
_TRIALS = 16


def rows_if_possible(space: Any) -> Space:
    """Return a reader that numbers a space's values if it can, and else reads them as vectors."""
    return InputLayout(space, one_hot=False).space


def n_numbers(space: Space) -> int:
    """Return the length of an observation as a `UserFunction` gets it."""
    return space.n_inputs if space.as_vector else 1


def can_tabulate(space: Space) -> bool:
    return not space.as_vector and space.size <= MOST_TABULATED


def every_observation(space: Space) -> Iterator[Any]:
    """Yield the observations of a finite space in the order of their rows, as envs give them."""
    rebuild = _rebuilder(space)
    return (rebuild(np.array([row])) for row in range(space.size))


def trials(name: str, function: Callable[[Any], Any], space: Space) -> list[tuple[Any, Any]]:
    """Return a few observations from all over the space, each with the function's result.

    Those at which it raises are left out, as a space may hold values that never occur.
    """
    rng, shape = np.random.default_rng(0), (_TRIALS, space.n_inputs)
    bounded = np.maximum(-space.low, space.high) < 1e30
    low = np.where(bounded, space.low, np.clip(-1, space.low, space.high))
    numbers = rng.uniform(low, np.where(bounded, space.high, np.clip(1, low, space.high)), shape)
    numbers[0] = np.clip(0, space.low, space.high)
    numbers = numbers if space.continuous else numbers.round()
    rebuild, found, errors = rebuilder(InputLayout(space.gym, one_hot=False)), [], []
    for observation in map(rebuild, numbers):
        try:
            found.append((observation, function(observation)))
        except Exception as error:
            errors.append(error)
    if not found:
        errors[0].add_note(f"{name} is called with one observation of {space.gym}")
        raise errors[0]
    return found


def absent() -> functions.UserFunction:
    """Return a part for a function that is never called."""
    return functions.UserFunction(address=0, explainer=0, context=0, n_numbers=0)


class GivenFunction:
    """An `@njit` function is called directly, and any other through the interpreter.

    Args:
        function: Takes an observation. None stands for one that lists the active features.
        space: The observations.
        gives: What the function returns.
        convert: Makes a result into indices and values, as quickly as it can.
        check: Raises if a result is invalid.
        direct: Whether compiled code could use a result as it is.
    """

    def __init__(
        self,
        function: Callable[[Any], Any] | None,
        space: Space,
        gives: Gives,
        convert: Callable[[Any], tuple[Any, Any]],
        check: Callable[[Any], object],
        direct: bool = True,
    ) -> None:
        rebuild = _rebuilder(space) if function else np.asarray
        self._caller = Caller(function or np.asarray, rebuild, convert, check, gives == "indices")
        address, form = self._caller.address, form_of(space.gym)
        if function is None:
            address = functions.identity_address()
        elif direct and is_jitted(function) and form and space.n_inputs <= MOST_NUMBERS:
            # Numba cannot type every result that Python can use, such as a ragged tuple.
            with contextlib.suppress(NumbaError):
                digits = (() if space.as_vector else each for each in (space.low, space.counts))
                self._adapter = _adapter(function, *form, gives, *map(tuple, digits))
                address = self._adapter.address
        self.in_python = address == self._caller.address
        self.part = functions.UserFunction(
            address=address,
            explainer=self._caller.explainer,
            context=self._caller.context,
            n_numbers=n_numbers(space),
        )
        vars(self.part)["_owner"] = self._caller, getattr(self, "_adapter", None)


@functools.lru_cache(32)
def _adapter(function: Any, form: str, shape: Any, dtype: Any, gives: str, *digits: Any) -> Any:
    low, counts = (np.array(each, np.int64) for each in digits)
    return functions.adapter(function, form, shape, dtype, gives, low, counts)


def _rebuilder(space: Space) -> Callable[[Any], Any]:
    """Return a function from what a `UserFunction` gets to the observation."""
    rebuild = rebuilder(InputLayout(space.gym, one_hot=False))
    if space.as_vector:
        return rebuild
    if form_of(space.gym)[:1] == ("number",):
        first = int(space.low[0])
        return lambda row: int(row[0]) + first
    place_values = space.size // space.counts.cumprod()
    return lambda row: rebuild(int(row[0]) // place_values % space.counts + space.low)
