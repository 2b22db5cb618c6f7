"""Values of `alpha`, `epsilon` and `temperature` that change as an agent learns.

Time is the agent's own count of steps or episodes, over all its calls. Any number here may be an
array with one value for each agent of a population.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fastrl._common import checks
from fastrl._core import schedules as rules
from fastrl.agents import options
from fastrl.envs.native import CACHE_BYTES

_TINY = 1e-100
_NUMBERS = "start", "end", "steps", "episodes", "decay", "floor", "power", "scale"


@dataclass(frozen=True)
class Schedule:
    """The base of `Linear`, `Exponential`, `Visits` and `Settling`."""

    def __post_init__(self) -> None:
        for name, value in self._numbers().items():
            vars(self)[name] = options.number(type(self).__name__, name, value)

    def _numbers(self) -> dict[str, Any]:
        optional = "steps", "episodes"
        return {
            name: value
            for name, value in vars(self).items()
            if name in _NUMBERS and not (name in optional and value is None)
        }


@dataclass(frozen=True)
class Linear(Schedule):
    """A straight line from `start` to `end` over so many `steps` or `episodes`, then `end`."""

    start: ArrayLike
    end: ArrayLike
    _: KW_ONLY
    steps: ArrayLike | None = None
    episodes: ArrayLike | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.episodes is None):
            raise TypeError("Linear: give exactly one of steps= and episodes=")
        super().__post_init__()


@dataclass(frozen=True)
class Exponential(Schedule):
    """`start` · `decay`^t, but at least `floor`, where t counts steps or episodes as `per` says."""

    start: ArrayLike
    decay: ArrayLike
    floor: ArrayLike = 0.0
    per: Literal["step", "episode"] = "step"

    def __post_init__(self) -> None:
        checks.one_of("Exponential: per", self.per, ("step", "episode"))
        super().__post_init__()


@dataclass(frozen=True)
class Visits(Schedule):
    """1 / n^`power`. For `alpha`, n counts the updates of the state and action, this one included;
    for exploration, the choices made in the state.
    """

    power: ArrayLike = 1.0


@dataclass(frozen=True)
class Settling(Schedule):
    """The default `alpha`: (1 + (n − 1) / `scale`)^(−3/4), but at most `start`, where n counts the
    updates of the state and action, this one included. The power is rounded up by as much as 2.5%.
    """

    start: ArrayLike = 0.3
    scale: ArrayLike = 8.0


def kind_of(value: Any) -> Any:
    """Return what tells apart the schedules that need different rules; None for a number."""
    return rule_for(value)._numba_type_ if isinstance(value, Schedule) else None


def counts_type(value: Any) -> Any:
    """Return the type of the visit counts that a schedule needs, or None."""
    if isinstance(value, Settling):
        return np.float32
    return np.float64 if isinstance(value, Visits) else None


def checked(owner: str, name: str, value: Any, n_agents: int | None) -> Any:
    """Return a number, array or schedule, all of whose values are in the range of option `name`."""
    if not isinstance(value, Schedule):
        return options.per_agent(owner, name, value, n_agents)
    if isinstance(value, Settling) and name != "alpha":
        raise ValueError(f"{owner}: {name} cannot be Settling, which is a table's step size")
    for field, number in value._numbers().items():
        label = f"{name}'s {field}"
        options.per_agent(
            owner, name if field in ("start", "end", "floor") else field, number, n_agents, label
        )
    return value


def install(value: Any, agent_states: Any, field: str, agents: Any = slice(None)) -> None:
    """Write the numbers of a schedule into some minds, as of the time that those have reached."""
    given = (
        value._numbers()
        if isinstance(value, Schedule)
        else {"value": value, "rate": 0, "low": value}
    )
    numbers = {name: each[agents] if np.ndim(each) else each for name, each in given.items()}
    if isinstance(value, Linear):
        start, end, clock = (
            numbers["start"],
            numbers["end"],
            "steps" if "steps" in numbers else "episodes",
        )
        rate, low, high = (
            (end - start) / numbers[clock],
            np.minimum(start, end),
            np.maximum(start, end),
        )
        now = np.clip(start + rate * agent_states[clock][agents], low, high)
        numbers = {"value": now, "rate": rate, "low": low, "high": high}
    elif isinstance(value, Exponential):
        decay, floor = numbers["decay"], numbers["floor"]
        now = np.maximum(numbers["start"] * decay ** agent_states[f"{value.per}s"][agents], floor)
        numbers = {"value": now, "rate": decay, "low": floor, "high": np.maximum(floor, _TINY)}
    elif isinstance(value, Visits):
        numbers = {"rate": numbers["power"]}
    elif isinstance(value, Settling):
        numbers = {"value": numbers["start"], "rate": 1 / numbers["scale"], "low": 0}
    for name, number in numbers.items():
        agent_states[field][name][agents] = number


def rule_for(value: Any, counts: Any = None, cells_per_slot: int = 1) -> rules.Constant:
    """Return the rule that reads what `install` wrote. `counts` are of `counts_type`."""
    if isinstance(value, Linear):
        return rules.Linear(value.episodes is not None)
    if isinstance(value, Exponential):
        return rules.Exponential(value.per == "episode")
    if counts_type(value) is None:
        return rules.Constant()
    far = counts is not None and counts[0].nbytes > CACHE_BYTES // 16
    if isinstance(value, Visits):
        return rules.Visits(counts, cells_per_slot, far)
    return rules.Settling(counts, cells_per_slot, far, rules.SETTLING_POWERS)
