"""All that sweeps and the command line need of an agent beyond its public members."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastrl.agents import saving
from fastrl.agents.base import Agent
from fastrl.agents.tabular.base import TabularAgent
from fastrl.backends.env_pool import EnvPool
from fastrl.backends.global_random import key_of
from fastrl.backends.job import Length
from fastrl.backends.select import RunPlan


class Runs(NamedTuple):
    """The state of some agents: what each has, `[agent, ...]`, and what they have in common."""

    own: dict[str, Any]
    common: dict[str, Any]


def option_names(cls: type[Agent]) -> set[str]:
    return cls._option_names()


def size_of(agent: Agent) -> int:
    return agent._nbytes


def is_light(agent: Agent) -> bool:
    """Say whether a step takes nanoseconds."""
    return agent._light


def plan_of(agent: Agent, env: Any, backend: str) -> RunPlan:
    return agent._plan(env, backend)


def restart(agents: Agent, streams: Any) -> None:
    """Make a newborn population's agents those with these numbers in a larger one."""
    agents._start(streams=streams)


def key(agents: Agent) -> int:
    """Return the number from which `learn` would seed the making of the first agent's env."""
    return key_of(agents._agent_states[0])


def play(agents: Agent, plan: RunPlan, length: Length, limit: int, threads: int) -> tuple[Any, Any]:
    """Play as `evaluate` does, but also by steps, and cut episodes at `limit` without a warning.

    Return each agent's mean return (NaN if no episode ended) and its count on the other clock.
    """
    agent_states = agents._evaluation_states()
    agent_states["rng_counter"] ^= np.uint64(2**63)
    with EnvPool(plan.env, agent_states) as envs:
        job = agents._job(agent_states, lambda _: agents._greedy_in(plan), length, envs, threads)
        job.time_limit, job.evaluating = limit, True
        with contextlib.closing(plan.runner(job)) as runner:
            runner.run_until(length.total)
    return job.stats.returns[:, 0], job.stats.other_clock[:, 0]


def state_of(agents: Agent) -> Runs:
    """Return the state of a population that is between episodes."""
    # These are idle now, and their sizes depend on the other agents' options.
    idle = agents._episode_blocks(1) if isinstance(agents, TabularAgent) else {}
    own = {name: array for name, array in saving.rows(agents).items() if name not in idle}
    return Runs(own, agents._extra_arrays())


def adopt(agent: Agent, runs: Runs, index: int) -> None:
    """Turn a newborn lone agent into one of a population, whose options it must have."""
    rows = {name: array[index : index + 1] for name, array in runs.own.items()}
    saving.fill(agent, saving.rows(agent) | rows | runs.common)
