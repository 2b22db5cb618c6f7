"""An MDP or a `CompiledEnv` behind Gymnasium's two methods, for `backend="python"`."""

import copy
from typing import Any

import numpy as np

from fastrl._core.agent_state import AGENT_STATE
from fastrl._core.envs import user
from fastrl._core.jit.compiler import kernel
from fastrl._core.random import seed_streams
from fastrl._core.rollout import ROLLOUT
from fastrl.envs.native import NativeEnv
from fastrl.spaces.space import Space

_reset, _step = kernel(user.reset_once), kernel(user.step_once)


class AsGymEnv:
    """Observations and actions are the rows of `observations` and `actions`, or else vectors."""

    def __init__(self, compiled: NativeEnv, observations: Space) -> None:
        self._all, self._compiled = compiled, _member(compiled, 0)
        self._env = self._compiled.build(1)
        self._records = np.zeros(1, AGENT_STATE), np.zeros(1, ROLLOUT)
        self._out, self._age = np.zeros(observations.n_inputs), 0

    def for_agent(self, agent: int, n_agents: int) -> "AsGymEnv":
        """Return a copy, which gets a state of its own from its first seed."""
        self._all.require_population(n_agents)
        own = copy.copy(self)
        own._compiled = _member(self._all, agent)
        return own

    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._records = np.zeros(1, AGENT_STATE), np.zeros(1, ROLLOUT)
            seed_streams(self._records[0], np.random.SeedSequence(seed), np.zeros(1, int))
            self._env, self._out = self._compiled.build(1), np.zeros_like(self._out)
        _reset(self._env, *self._records, self._out)
        self._age = 0
        return self._observed()

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = _step(self._env, *self._records, action, self._out)
        self._age += 1
        observation, info = self._observed()
        return observation, reward, terminated, self._age == self._compiled.time_limit, info

    def _observed(self) -> tuple[Any, dict[str, Any]]:
        if self._compiled.gives_vectors:
            return self._out, {}
        row, masks = int(self._out[0]), self._compiled.action_mask
        return row, {} if masks is None else {"action_mask": masks[row]}


def _member(compiled: NativeEnv, agent: int) -> NativeEnv:
    return compiled.for_agents([agent]) if compiled.for_agents else compiled
