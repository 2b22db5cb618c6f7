"""Running agents on an environment that is stepped in Python."""

from typing import Any

from gymnasium.vector import VectorEnv

from fastrl._core.stepping import Ledger
from fastrl.agents.running._players import SinglePlayer, VectorPlayer
from fastrl.agents.running.job import Job, Setting
from fastrl.agents.stepping._entries import Entries
from fastrl.problems.spaces import Space


class OnPythonEnv:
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
        self._seeded = False
        if isinstance(self._player, VectorPlayer):
            seeds = [self._seed(agent) for agent in range(n_agents)]
            # A vector env that is not made of sub-envs has one generator, and takes one seed.
            one_each = n_agents > 1 and hasattr(env.unwrapped, "env_fns")
            seed = seeds if one_each else seeds[0]
            self._player.start(env.num_envs, _autoreset_mode(env), job.evaluating, seed)

    def run_until(self, stop: int) -> None:
        if isinstance(self._player, VectorPlayer):
            return self._player.play(stop)
        n_agents = len(self._job.minds)
        for agent in range(n_agents):
            self._player.play(agent, stop, None if self._seeded else self._seed(agent))
        self._seeded = n_agents == 1

    def close(self) -> None:
        if isinstance(self._player, VectorPlayer):
            return self._player.wind_up()
        for agent in range(len(self._job.minds)):
            self._entries.interrupt(agent)

    def _seed(self, agent: int) -> int:
        """Read a seed for the env off an agent's stream, without moving the stream on."""
        mind = self._job.minds[agent]
        return int(mind["rng_a"] ^ mind["rng_c"] ^ mind["rng_counter"] >> 1) % 2**63


def _autoreset_mode(env: Any) -> str:
    # Envs can share one `metadata`, so the attribute is the better witness.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
    return getattr(mode, "value", mode)
