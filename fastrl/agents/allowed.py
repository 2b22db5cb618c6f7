"""The values that an option allows. Each kind checks a value, and describes itself for the docs."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastrl._common import checks

LARGEST_SEED = 2**256


class Allowed:
    """Any value: the agent checks it in `_build`, where it knows its spaces."""

    # Each agent of a population may have its own number. A sweep then varies the option within
    # one population, and the command line gives it a flag.
    per_agent = False
    whole = False  # its numbers are whole
    ndim = 0  # the most axes that one agent's value can have

    def checked(self, label: str, value: Any, n_agents: int | None) -> Any:
        """Return the value as the agent keeps it, or raise an error that starts with `label`."""
        return value

    def describe(self) -> str:
        """Return a sentence for the option's documentation, or nothing."""
        return ""


@dataclass(frozen=True)
class Range(Allowed):
    """A number between inclusive bounds. NaN and the infinities are in no range."""

    low: float
    high: float = math.inf
    _: KW_ONLY
    whole: bool = False
    per_agent: bool = True

    def __str__(self) -> str:
        kind = "a whole number " if self.whole else ""
        if self.high == math.inf:
            return f"{kind or 'a finite number '}of at least {self.low:g}"
        return f"{kind}between {self.low:g} and {self.high:,.0f} inclusive"

    def describe(self) -> str:
        return f"{str(self).capitalize()}{', or one for each agent' * self.per_agent}."

    def checked(self, label: str, value: Any, n_agents: int | None) -> Any:
        numbers = self.numbers(label, value)
        if isinstance(numbers, np.ndarray):
            if not self.per_agent:
                raise TypeError(f"{label} must be one number for all agents, got {value!r}")
            require_one_each(label, len(numbers), n_agents)
        return numbers

    def numbers(self, label: str, value: Any) -> Any:
        """Return a Python number, or a read-only array of any length."""
        # The usual case skips NumPy, which takes microseconds over one number.
        usual = type(value) is int or (type(value) is float and not self.whole)
        if usual and self.low <= value <= min(self.high, 2**53):
            return value if self.whole else float(value)
        if isinstance(value, bool):
            raise TypeError(f"{label} must be {self}, got {value}")
        array = checks.numeric(label, value).astype(np.float64)
        if array.ndim > 1:
            raise ValueError(
                f"{label} must be a number, or one for each agent, got shape {array.shape}"
            )
        valid = np.isfinite(array) & (array >= self.low) & (array <= self.high)
        if self.whole:
            valid &= array == np.floor(array)
        checks.require(label, np.asarray(value), valid, str(self))
        if array.ndim == 0:
            return int(array) if self.whole else float(array)
        array.flags.writeable = False
        return array


@dataclass(frozen=True)
class Size(Range):
    """A whole number that all agents share, as it shapes their arrays or times their updates."""

    _: KW_ONLY
    whole: bool = True
    per_agent: bool = False


class Count(Allowed):
    """A positive whole number, of any size that memory allows."""

    whole = True

    def checked(self, label: str, value: Any, n_agents: int | None) -> int:
        return checks.count(label, value)


class Widths(Allowed):
    """The widths of a network's layers."""

    whole, ndim = True, 1

    def checked(self, label: str, value: Any, n_agents: int | None) -> tuple[int, ...]:
        listed = isinstance(value, Sequence | np.ndarray) and np.iterable(value)
        if not listed or isinstance(value, str | bytes):
            raise TypeError(f"{label} must list the layers' widths, as (64, 64), got {value!r}")
        return tuple(Size(1, 2**20).checked(label, width, n_agents) for width in value)


class OneOf(Allowed):
    """One of a few words."""

    def __init__(self, *words: str) -> None:
        self.words = words

    def describe(self) -> str:
        return "One of " + ", ".join(f"`{word!r}`" for word in self.words) + "."

    def checked(self, label: str, value: Any, n_agents: int | None) -> str:
        return checks.one_of(label, value, self.words)


class Flag(Allowed):
    """True or False."""

    def checked(self, label: str, value: Any, n_agents: int | None = None) -> bool:
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{label} must be True or False, got {value!r}")
        return bool(value)


class FloatType(Allowed):
    """float64 or float32, kept by name."""

    def describe(self) -> str:
        return "Either float64 or float32."

    def checked(self, label: str, value: Any, n_agents: int | None) -> str:
        try:
            dtype = np.dtype(value)
        except (TypeError, ValueError):
            dtype = np.dtype(object)
        if dtype not in (np.float64, np.float32):
            raise TypeError(f"{label} must be float64 or float32, got {value!r}")
        return dtype.name


class Seed(Allowed):
    """A seed, or a list of one for each agent."""

    whole = True

    def describe(self) -> str:
        return "A whole number of at least 0, or one for each agent."

    def checked(self, label: str, value: Any, n_agents: int | None) -> Any:
        listed = isinstance(value, Sequence) and not isinstance(value, str | bytes)
        if not listed and getattr(value, "ndim", 0) != 1:
            return checks.count(label, value, 0, LARGEST_SEED)
        require_one_each(label, len(value), n_agents)
        return [checks.count(label, each, 0, LARGEST_SEED) for each in value]


def require_one_each(label: str, length: int, n_agents: int | None) -> None:
    """Require as many values as there are agents."""
    if length != n_agents:
        raise ValueError(
            f"{label} has {length} values, which needs n_agents={length}, got {n_agents}"
        )
