"""A sweep's runs, shared out as populations."""

import contextlib
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrl._core.errors import DivergenceError
from fastrl.agents import populations
from fastrl.agents.base import Agent, Backend
from fastrl.agents.options import options_of
from fastrl.backends.cuda import device
from fastrl.backends.job import Length
from fastrl.experiments import greedy
from fastrl.experiments.sources import Source


@dataclass(frozen=True)
class Task:
    """One population: the setting and seed of each of its agents, and its options."""

    settings: Any
    seeds: Any
    options: dict[str, Any]  # as a lone agent would take them
    varied: dict[str, Any]  # a number for each agent
    described: list[dict[str, Any]]  # for errors


class Outcome(NamedTuple):
    """What a task gives back."""

    arrays: dict[str, Any]  # each [run, ...]
    agents: populations.Snapshot | None


@dataclass(frozen=True)
class Work:
    """What all the tasks of a sweep have in common."""

    agent: type[Agent]
    source: Source
    length: Length
    seed: int
    backend: Backend
    threads: int
    keep_agents: bool
    gpu: int | None  # the caller's GPU, for an executor's threads

    def __call__(self, task: Task) -> Outcome:
        clock, total, points = self.length
        with self._on_device(), self._prepared(task) as (agents, env):
            try:
                history = agents.learn(
                    env, **{clock: total}, points=points, backend=self.backend, threads=self.threads
                )
            except DivergenceError as error:
                agent = getattr(error, "agent", 0)
                raise DivergenceError(
                    f"run {task.seeds[agent]} of the setting {task.described[agent]} diverged: "
                    "its step size or the rewards are too large"
                ) from error
            arrays = {
                name: getattr(history, name) for name in ("returns", "lengths", "reward_rate")
            }
            arrays["other_clock"] = history.steps if clock == "episodes" else history.episodes
            arrays["greedy"] = greedy.scores(agents, env, self.length, self.backend, self.threads)
        return Outcome(arrays, populations.snapshot(agents) if self.keep_agents else None)

    def free_gpu_memory(self) -> int:
        with self._on_device():
            return device.free_memory()

    @contextlib.contextmanager
    def _prepared(self, task: Task) -> Iterator[tuple[Any, Any]]:
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(self.source.opened())
            agents = populations.build(
                self.agent, env, self.seed, task.seeds, task.options, task.varied
            )
            if self.source.makes:  # make the env again from the run's own seed, as `learn` would
                stack.close()
                env = stack.enter_context(self.source.opened(populations.env_key(agents)))
            yield agents, env

    def _on_device(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.gpu is None else device.on_device(self.gpu)


class Group(NamedTuple):
    """Settings that differ only in numbers, and so can go into the same populations."""

    members: list[int]
    first: dict[str, Any]
    columns: dict[str, Any]  # each member's numbers


def grouped(cls: type[Agent], listed: list[dict[str, Any]]) -> list[Group]:
    """Put together the settings that one population of this class can hold."""
    per_agent = {name for name, option in options_of(cls).items() if option.allowed.per_agent}

    def is_number(name: str, value: Any) -> bool:
        return name in per_agent and isinstance(value, numbers.Real)

    alike: dict[Any, list[int]] = {}
    for index, setting in enumerate(listed):
        key = tuple((name, is_number(name, value) or id(value)) for name, value in setting.items())
        alike.setdefault(key, []).append(index)
    groups = []
    for members in alike.values():
        first = listed[members[0]]
        names = [name for name, value in first.items() if is_number(name, value)]
        columns = {name: np.array([listed[member][name] for member in members]) for name in names}
        groups.append(Group(members, first, columns))
    return groups


def tasks_for(
    cls: type[Agent], wanted: Any, listed: list[dict[str, Any]], options: dict[str, Any], batch: int
) -> Iterator[Task]:
    """Share out the runs that are `wanted`, `[setting, seed]`, at most `batch` to a task."""
    for indices, first, columns in grouped(cls, listed):
        members = np.array(indices)
        which, seeds = np.nonzero(wanted[members])
        for start in range(0, len(seeds), batch):
            rows = which[start : start + batch]
            varied = {name: column[rows] for name, column in columns.items()}
            settings = members[rows]
            described = [listed[index] for index in settings]
            yield Task(settings, seeds[start : start + batch], options | first, varied, described)
