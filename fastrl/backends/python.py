"""Running agents on an environment that is stepped in Python."""

from typing import Any

from gymnasium.vector import VectorEnv

from fastrl._core.entry.handle import Handle, StatsHandle
from fastrl.backends._python_loop import EnvState, SingleEnvLoop, VectorEnvLoop
from fastrl.backends.global_random import Generators, key_of, seed_for, seed_workers, spaces_in
from fastrl.backends.job import Job, Placement
from fastrl.embedding._entries import Entries
from fastrl.envs.as_gym_env import AsGymEnv
from fastrl.spaces.space import Space


class _OnPythonEnv:
    _generators: Generators  # those in use

    def __init__(self, job: Job, env: Any) -> None:
        self._job, self._env = job, env
        self._entries = _entries_for(job, Placement())

    def _end_episodes(self) -> None:
        for agent in range(len(self._job.agent_states)):
            self._entries.interrupt(agent)

    def _arguments(self, observations: Space, actions: Space, masked: bool) -> tuple[Any, ...]:
        job = self._job
        rest = (
            StatsHandle(stats=job.stats, rollouts=job.rollouts),
            job.total,
            job.time_limit,
            masked,
        )
        return self._entries, observations, actions, *rest

    def _poll(self, clock: float) -> None:
        self._generators.yield_lock()
        if self._job.report:
            self._job.report(clock)


class OnSingleEnvs(_OnPythonEnv):
    """Each agent has an env and generators of its own, from its first step to its last."""

    def __init__(
        self, job: Job, env: Any, observations: Space, actions: Space, masked: bool
    ) -> None:
        super().__init__(job, env)
        if not isinstance(env, AsGymEnv):
            job.envs.prepare(len(job.agent_states))
        self._end_episodes()
        self._loop = SingleEnvLoop(*self._arguments(observations, actions, masked))
        self._env_states: dict[int, tuple[EnvState, Generators]] = {}

    def run_until(self, stop: int) -> None:
        for agent in range(len(self._job.agent_states)):
            if agent not in self._env_states:
                self._env_states[agent] = self._env_state_for(agent)
            env_state, self._generators = self._env_states[agent]
            with self._generators:
                self._loop.play(agent, env_state, stop, self._poll)
            if stop == self._job.total:
                del self._env_states[agent]
                self._job.envs.retire(agent)

    def close(self) -> None:
        self._end_episodes()

    def _env_state_for(self, agent: int) -> tuple[EnvState, Generators]:
        job, key = self._job, key_of(self._job.agent_states[agent])
        if isinstance(self._env, AsGymEnv):
            env, seed = self._env.for_agent(agent, len(job.agent_states)), key
        else:
            env, seed = job.envs.env_for(agent, key), seed_for(key, "reset")
        # A critic's policy may sample from the spaces of the env that was given.
        spaces = spaces_in(env, job.envs.first) if job.python_policy else spaces_in(env)
        return EnvState(env, seed), Generators(key, spaces)


class OnVectorEnv(_OnPythonEnv):
    """The sub-envs step together, so those in this process share one set of generators."""

    def __init__(
        self,
        job: Job,
        env: VectorEnv[Any, Any, Any],
        observations: Space,
        actions: Space,
        masked: bool,
    ) -> None:
        n_agents, lanes = len(job.agent_states), env.num_envs
        if n_agents not in (1, lanes):
            raise ValueError(
                f"a population of {n_agents} needs a vector env with num_envs={n_agents}, "
                f"or a single env; got num_envs={lanes}"
            )
        job.envs.prepare(1)
        super().__init__(job, env)
        self._end_episodes()
        if lanes != n_agents:
            self._entries = _entries_for(job, Placement(lanes))
        self._loop = VectorEnvLoop(*self._arguments(observations, actions, masked))

        keys = [key_of(agent) for agent in job.agent_states]
        env = job.envs.env_for(0, keys[0])
        # A vector env that is not made of sub-envs has one generator, and takes one seed.
        seed: Any = seed_for(keys[0], "reset", lanes)
        if n_agents > 1 and hasattr(env.unwrapped, "env_fns"):
            seed = [seed_for(key, "reset") for key in keys]
        seed_workers(env, [keys[lane % n_agents] + lane for lane in range(lanes)])
        self._generators = Generators(keys[0], spaces_in(env))
        with self._generators:
            self._loop.start(env, lanes, _autoreset_mode(env), job.evaluating, seed)

    def run_until(self, stop: int) -> None:
        with self._generators:
            self._loop.play(stop, self._poll)

    def close(self) -> None:
        self._loop.end_episodes()


def _entries_for(job: Job, placement: Placement) -> Entries:
    def grown() -> Handle:
        assert job.make_room
        job.make_room(job)
        return job.handle(job.learner(placement))

    return Entries(job.handle(job.learner(placement)), job.name, grown)


def _autoreset_mode(env: Any) -> str:
    # Envs can share one `metadata`, so the attribute is more reliable.
    mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
    return getattr(mode, "value", mode)
