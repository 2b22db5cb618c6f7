"""Settings × seeds, run as populations."""

import copy
import itertools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrl._core.refusals import DivergenceError
from fastrl.agents.base import Agent, Backend
from fastrl.agents.neural import SarsaCritic
from fastrl.agents.options import number
from fastrl.agents.running.backends import thread_count
from fastrl.agents.running.job import Length, length_of
from fastrl.agents.running.progress import progress_bar
from fastrl.experiments import envs
from fastrl.experiments.checkpoint import Checkpoint
from fastrl.experiments.results import CURVES, SweepResult
from fastrl.problems import checks

_PER_AGENT = {
    *("alpha", "gamma", "epsilon", "temperature", "initial_q", "lam", "n", "planning_steps"),
    *("learning_rate", "actor_learning_rate", "entropy"),
}
_TASK_BYTES, _GPU_TASK_BYTES = 2**28, 2**32
_TASKS, _EXECUTOR_TASKS = 32, 256  # enough to resume from, and to spread over a cluster


def sweep(
    agent: type[Agent],
    env: Any,
    settings: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]],
    *,
    seeds: int = 10,
    steps: float | None = None,
    episodes: float | None = None,
    points: int | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    path: str | os.PathLike[str] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    progress: bool = False,
    **options: Any,
) -> SweepResult:
    """Train `seeds` agents under each setting, and return all their learning curves.

    Run j of a setting is agent j of `agent.for_env(env, n_agents=seeds, seed=seed, **setting)`,
    however the work is shared out; on a vector env, each run has all the sub-envs. `steps`,
    `episodes`, `points`, `backend`, `threads` and `progress` are as in `learn`.

    Args:
        agent: An agent class, such as `fastrl.Sarsa`.
        settings: A list of values for each option, for every combination; or a list of settings.
        executor: Any `concurrent.futures.Executor`, such as Dask's `client.get_executor()`.
            Each of its tasks uses one thread unless `threads` is given.
        path: A file that keeps finished runs, so that the same call resumes from it. A file from
            a different sweep is refused.
        options: Agent options that all settings share.
    """
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise TypeError(f"agent must be a class such as fastrl.Sarsa, got {agent!r:.80}")
    if issubclass(agent, SarsaCritic):
        raise TypeError(
            "a sweep compares returns, and a SarsaCritic's are those of the given policy"
        )
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            "executor must be a concurrent.futures.Executor (for Dask, client.get_executor()), "
            f"got {executor!r:.80}"
        )
    listed, length = _listed(settings, options), length_of(steps, episodes, points)
    n_seeds, seed = checks.count("seeds", seeds), checks.count("seed", seed, 0, 2**256)
    shape = len(listed), n_seeds, length.points
    checks.fits_in_memory(
        f"A sweep of {shape} points", 24 * shape[0] * shape[1] * shape[2], "; use fewer points="
    )
    cls: Any = agent
    groups, size = _grouped(listed), 0
    for group in groups:  # find any mistake before the work starts
        for name in group.columns.keys() - {"initial_q"}:
            number(agent.__name__, name, group.columns[name])
        for extreme in np.min, np.max:
            values = {name: extreme(column) for name, column in group.columns.items()}
            trial = cls.for_env(env, seed=seed, **options | group.first | values)
            size = max(size, trial._nbytes + 24 * length.points)
    venue = trial._venue(env, backend)
    cores = 1 if executor and threads is None else thread_count(threads)

    runs = len(listed) * n_seeds
    if backend == "cuda":
        batch = _GPU_TASK_BYTES // size
    elif venue.backend == "python":
        batch = 1
    else:
        share = runs // _EXECUTOR_TASKS if executor else runs // _TASKS
        busy = cores * (8 if trial._light else 1)
        busy = min(busy, runs // _TASKS) if executor else busy
        batch = min(max(share, busy), _TASK_BYTES // size)

    if copies_env := bool(executor) and not venue.compiled:
        envs.require_copyable(env)

    curves = {name: np.zeros(shape, kind) for name, kind in CURVES.items()}
    identity = {"agent": agent.__name__, "settings": listed, "options": options, "seed": seed}
    identity |= {"seeds": n_seeds, "backend": venue.backend == "python", **length._asdict()}
    with (
        Checkpoint(path, identity, trial, env, curves) as checkpoint,
        progress_bar(progress, runs, "runs") as report,
    ):
        job = _Work(agent, env, length, seed, backend, cores, copies_env)
        tasks = _tasks(groups, listed, options, checkpoint.done, max(1, batch))
        for task, results in _results(job, tasks, executor):
            checkpoint.add((task.settings, task.seeds), results)
            if report:
                report(checkpoint.done.sum())
    return SweepResult._from_curves(listed, length, curves)


@dataclass(frozen=True)
class _Task:
    """One population: the setting and seed of each of its agents, and its options."""

    settings: Any
    seeds: Any
    options: dict[str, Any]
    described: list[dict[str, Any]]  # for errors


@dataclass(frozen=True)
class _Work:
    agent: Any
    env: Any
    length: Length
    seed: int
    backend: Backend
    threads: int
    copies_env: bool  # an executor's threads must not step one env

    def __call__(self, task: _Task) -> dict[str, Any]:
        env = copy.deepcopy(self.env) if self.copies_env else self.env
        agents = self.agent.for_env(env, n_agents=len(task.seeds), seed=self.seed, **task.options)
        agents._start(streams=task.seeds)
        clock, total, points = self.length
        try:
            with envs.statistics_kept(env):
                history = agents.learn(
                    env, **{clock: total}, points=points, backend=self.backend, threads=self.threads
                )
        except DivergenceError as error:
            agent = getattr(error, "agent", 0)
            raise DivergenceError(
                f"run {task.seeds[agent]} of the setting {task.described[agent]} diverged: "
                "its step size or the rewards are too large"
            ) from error
        other_clock = history.steps if clock == "episodes" else history.episodes
        return {"returns": history.returns, "lengths": history.lengths, "other_clock": other_clock}


def _results(
    work: _Work, tasks: Iterable[_Task], executor: Executor | None
) -> Iterator[tuple[_Task, dict[str, Any]]]:
    if executor is None:
        yield from ((task, work(task)) for task in tasks)
        return
    pending = {executor.submit(work, task): task for task in tasks}
    try:
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()


class _Group(NamedTuple):
    """Settings that differ only in numbers, and so can go into the same populations."""

    members: list[int]
    first: dict[str, Any]
    columns: dict[str, Any]  # each member's numbers


def _grouped(listed: list[dict[str, Any]]) -> list[_Group]:
    alike: dict[Any, list[int]] = {}
    for index, setting in enumerate(listed):
        key = tuple((name, _is_number(name, value) or id(value)) for name, value in setting.items())
        alike.setdefault(key, []).append(index)
    groups = []
    for members in alike.values():
        first = listed[members[0]]
        names = [name for name, value in first.items() if _is_number(name, value)]
        columns = {name: np.array([listed[member][name] for member in members]) for name in names}
        groups.append(_Group(members, first, columns))
    return groups


def _tasks(
    groups: list[_Group], listed: list[Any], options: dict[str, Any], done: Any, batch: int
) -> Iterator[_Task]:
    for indices, first, columns in groups:
        members = np.array(indices)
        which, seeds = np.nonzero(~done[members])
        for start in range(0, len(seeds), batch):
            rows = which[start : start + batch]
            varied = {name: column[rows] for name, column in columns.items()}
            if "initial_q" in varied:
                varied["initial_q"] = varied["initial_q"][:, None, None]
            settings = members[rows]
            described = [listed[index] for index in settings]
            yield _Task(settings, seeds[start : start + batch], options | first | varied, described)


def _is_number(name: str, value: Any) -> bool:
    return name in _PER_AGENT and isinstance(value, numbers.Real)


def _listed(settings: Any, options: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(settings, Mapping):
        for name, values in settings.items():
            if isinstance(values, str) or not np.iterable(values):
                raise TypeError(f"settings[{name!r}] must be a list of values, got {values!r}")
        combinations = itertools.product(*settings.values())
        settings = [dict(zip(settings, values, strict=True)) for values in combinations]
    if not (isinstance(settings, Sequence) and all(isinstance(each, Mapping) for each in settings)):
        raise TypeError(
            f"settings must be a dict of lists or a list of dicts, got {settings!r:.80}"
        )
    if not settings:
        raise ValueError("settings is empty, or one of its lists is")
    names = {name for setting in settings for name in setting}
    if twice := names & options.keys():
        raise TypeError(f"{min(twice)} is given both in settings and as an option")
    if fixed := (names | options.keys()) & {"n_agents", "seed", "q"}:
        raise TypeError(f"a sweep makes its own agents from seeds= and seed=, so drop {min(fixed)}")
    return [
        {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in each.items()
        }
        for each in settings
    ]
