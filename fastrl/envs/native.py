"""A problem in the form that the fused loop runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core.envs.base import Env

CACHE_BYTES = 2**19  # what surely stays in a core's own cache


@dataclass(frozen=True)
class NativeEnv:
    build: Callable[[int], Env]  # for so many agents, each with its own state
    time_limit: int | None
    gives_vectors: bool = False  # of float64, rather than the row that numbers an observation
    action_mask: NDArray[np.bool_] | None = None  # [state, action]
    is_table: bool = False  # a `TableEnv`: quick, and able to run on a GPU
    per_episode_rng: bool = False  # see `_core.tabular.prefetch`
    can_terminate: bool = True
    users_code: bool = False  # it may raise, and take any time
    gives_masks: bool = False  # as it goes, in place of an `action_mask`
    interleaves: bool = True  # the steps of several agents may alternate at no cost
    # If each agent has a starting state of its own: how many there are, and some of them.
    n_agents: int = 0
    for_agents: Callable[[Any], "NativeEnv"] | None = None

    def require_population(self, n_agents: int) -> None:
        if self.n_agents not in (0, n_agents):
            raise ValueError(
                f"the env has states for {self.n_agents:,} agents, so it needs "
                f"n_agents={self.n_agents}, got {n_agents:,}"
            )
