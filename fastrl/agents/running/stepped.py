"""Running agents on an environment that is stepped in Python."""

import random
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from gymnasium.vector import VectorEnv

from fastrl._core.stepping import Ledger
from fastrl.agents.running._players import SinglePlayer, VectorPlayer
from fastrl.agents.running.job import Job, Setting
from fastrl.agents.stepping._entries import Entries
from fastrl.problems.spaces import Space

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random
_users: WeakValueDictionary[int, "OnPythonEnv"] = WeakValueDictionary()  # of each env, the latest


class OnPythonEnv:
    _last_agent: int  # to have played

    def __init__(
        self, job: Job, env: Any, observations: Space, actions: Space, masked: bool
    ) -> None:
        self._job, n_agents = job, len(job.minds)
        lanes = env.num_envs if isinstance(env, VectorEnv) else None
        if lanes is not None and n_agents not in (1, lanes):
            raise ValueError(
                f"a population of {n_agents} needs a vector env with num_envs={n_agents}, "
                f"or a single env to take turns on; got num_envs={lanes}"
            )
        own = Entries(job.handle(job.learner(Setting())), job.name)
        self._entries = own
        if lanes is not None and lanes != n_agents:
            self._entries = Entries(job.handle(job.learner(Setting(lanes))), job.name)
        for agent in range(n_agents):
            own.interrupt(agent)

        ledger = Ledger(job.tally, job.walkers)
        limits = job.total, job.time_limit
        self._player = (SinglePlayer if lanes is None else VectorPlayer)(
            env, self._entries, observations, actions, ledger, *limits, masked, job.report
        )
        self._lanes, self._autoreset = lanes or 1, _autoreset_mode(env) if lanes else ""
        self._env = getattr(env, "unwrapped", env)
        self._take_env()

    def run_until(self, stop: int) -> None:
        if _users.get(id(self._env)) is not self:  # a callback has played in the env
            self.close()
            self._take_env()
        if isinstance(self._player, VectorPlayer):
            return self._player.play(stop)
        for agent in range(len(self._job.minds)):
            seed = None if agent == self._last_agent else self._hand_over(agent)
            self._player.play(agent, stop, seed)
            self._last_agent = agent
            self._generators[agent] = {
                name: value
                for name, value in getattr(self._env, "__dict__", {}).items()
                if isinstance(value, _GENERATORS)
            }

    def _take_env(self) -> None:
        """Have the next step begin a new episode."""
        _users[id(self._env)], self._last_agent = self, -1
        self._generators: dict[int, Any] = {}  # the env's, as each agent last left it
        if isinstance(self._player, SinglePlayer):
            return self._player.drop_episode()
        seeds = [self._seed(agent) for agent in range(len(self._job.minds))]
        # A vector env that is not made of sub-envs has one generator, and takes one seed.
        seed = seeds if len(seeds) > 1 and hasattr(self._env, "env_fns") else seeds[0]
        self._player.start(self._lanes, self._autoreset, self._job.evaluating, seed)

    def _hand_over(self, agent: int) -> int | None:
        """Give the env back an agent's generators, or else return a seed for them."""
        if not self._generators.get(agent):
            return self._seed(agent)
        vars(self._env).update(self._generators[agent])
        return None

    def close(self) -> None:
        if isinstance(self._player, VectorPlayer):
            return self._player.wind_up()
        for agent in range(len(self._job.minds)):
            self._entries.interrupt(agent)

    def _seed(self, agent: int) -> int:
        """Read a seed for the env off an agent's stream, without moving the stream on."""
        mind = self._job.minds[agent]
        bits = int(mind["rng_a"] ^ mind["rng_c"] ^ mind["rng_counter"] >> 1)
        return (bits + int(mind["steps"])) % 2**63  # a critic's stream stands still


def _autoreset_mode(env: Any) -> str:
    # Envs can share one `metadata`, so the attribute is the better witness.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
    return getattr(mode, "value", mode)
