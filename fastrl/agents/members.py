"""One agent of a population, on its own."""

import copy
import dataclasses
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl.agents import saving
from fastrl.agents.schedules import Schedule

if TYPE_CHECKING:
    from fastrl.agents.base import Agent


def member(population: "Agent", index: Any) -> Any:
    """Return a lone copy of an agent, with its own options, clocks and random stream."""
    count, cls = population.n_agents, type(population)
    if count is None:
        raise TypeError(f"this {cls.__name__} is a lone agent, and only a population has members")
    if isinstance(index, bool) or not isinstance(index, numbers.Integral):
        raise TypeError(f"a population's index must be one integer, got {index!r:.80}")
    if not -count <= int(index) < count:
        raise IndexError(f"index {index} is out of range for a population of {count:,}")
    index = int(index) % count
    population._raise_dropped_error()
    options = {
        name: _own(population._declared[name], value, index)
        for name, value in population._options.items()
    }
    if isinstance(options["seed"], list):
        options["seed"] = options["seed"][index]
    agent = saving.blank(
        cls, copy.deepcopy(population._spaces_as_given), options | {"n_agents": None}
    )

    # An array with one row is of a shared table.
    rows = {
        name: array[index : index + 1] if len(array) == count else array
        for name, array in saving.rows(population).items()
    }
    # Traces and waiting transitions have the room that the whole population's options need.
    blank = {} if agent._grows else saving.rows(agent)  # a sparse table takes any size
    if resized := [name for name in blank if rows[name].shape != blank[name].shape]:
        rows |= {name: blank[name] for name in (*resized, saving.SAVED_FIELDS["n_pending"])}
    saving.fill(agent, rows | population._extra_arrays())
    extras = {
        name: value for name, value in vars(population).items() if name not in population._own
    }
    vars(agent).update(copy.deepcopy(extras))  # a user's subclass has these
    return agent


def _own(option: Any, value: Any, index: int) -> Any:
    """Return one agent's share of an option."""
    if isinstance(value, Schedule):
        numbers = {name: each for name, each in value._numbers().items() if np.ndim(each)}
        return dataclasses.replace(value, **{name: each[index] for name, each in numbers.items()})
    allowed = option.allowed
    if allowed.per_agent and isinstance(value, np.ndarray) and value.ndim > allowed.ndim:
        return value[index if len(value) > 1 else 0]
    return value
