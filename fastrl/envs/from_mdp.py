"""An MDP's outcomes as tables to draw from."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import int64

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.envs.alias import AliasJob, fill_cells
from fastrl._core.envs.table import Csr, Deterministic, OutcomeSampler, Padded, TableEnv
from fastrl._core.jit.compiler import python_entry
from fastrl.envs.native import CACHE_BYTES, NativeEnv
from fastrl.models.mdp import MDP

_PREFETCH_BYTES = 2**22
_PAIRS_A_CALL = 2**18  # so that Ctrl-C is handled between calls
_samplers: WeakKeyDictionary[MDP, NativeEnv] = WeakKeyDictionary()


def sampler(mdp: MDP) -> NativeEnv:
    """Return the compiled form of an MDP. It is made once, as an MDP never changes."""
    if mdp not in _samplers:
        _samplers[mdp] = _build(mdp)
    return _samplers[mdp]


def _build(mdp: MDP) -> NativeEnv:
    reward: Any
    offsets, probability, next_state, reward, terminated = mdp.outcomes
    n_pairs, n_actions = len(offsets) - 1, mdp.n_actions
    checks.fits_in_memory("Sampling from this MDP", 40 * len(reward))
    codes = next_state ^ -terminated.astype(np.int32)
    size = (12 if len(reward) == n_pairs else 28) * len(reward)
    far = size > CACHE_BYTES
    if far:
        with np.errstate(over="ignore"):
            short = reward.astype(np.float32)
        reward = short if np.array_equal(short, reward) else reward

    outcomes: OutcomeSampler
    width = int(np.diff(offsets).max())
    if width == 1:
        outcomes = Deterministic(n_actions=n_actions, far=far, codes=codes, rewards=reward)
    elif width * n_pairs <= max(2 * len(reward), 2**14):
        cells, rewards = _alias_cells(offsets, probability, codes, reward, n_actions, width)
        outcomes = Padded(n_actions=n_actions, far=far, cells=cells, rewards=rewards, width=width)
    else:
        cells, rewards = _alias_cells(offsets, probability, codes, reward)
        outcomes = Csr(n_actions=n_actions, far=far, cells=cells, rewards=rewards, offsets=offsets)

    starts = np.flatnonzero(mdp.start).astype(np.int32)
    chances = mdp.start[starts]
    if np.ptp(chances) == 0:
        start_cells = np.repeat(starts, 3)
    else:
        start_cells = _alias_cells(np.array([0, len(starts)]), chances, starts, chances)[0]
    # A deterministic problem keeps the agent's one stream, so the run equals that in the real env.
    per_episode_rng = size > _PREFETCH_BYTES and (width > 1 or len(starts) > 1)
    env = TableEnv(
        sampler=outcomes,
        starts=start_cells,
        n_starts=len(starts),
        masks=mdp.action_mask,
        per_episode_rng=per_episode_rng,
    )
    return NativeEnv(
        lambda n_agents: env,
        mdp.time_limit,
        action_mask=mdp.action_mask,
        is_table=True,
        per_episode_rng=per_episode_rng,
        can_terminate=bool(terminated.any()),
    )


def _alias_cells(
    offsets: Any, probability: Any, codes: Any, reward: Any, n_actions: int = 1, width: int = 0
) -> tuple[Any, Any]:
    n_pairs = len(offsets) - 1
    count = width * n_pairs or len(codes)
    cells, rewards = aligned_zeros((count, 3), np.int32), aligned_zeros((count, 2), reward.dtype)
    shares = np.empty(width or np.diff(offsets).max())
    job = AliasJob(
        offsets=offsets,
        probability=probability,
        codes=codes,
        reward=reward,
        n_actions=n_actions,
        width=width,
        cells=cells,
        rewards=rewards,
        shares=shares,
    )
    fill = python_entry(fill_cells, (job._numba_type_, int64, int64))
    for first in range(0, n_pairs, _PAIRS_A_CALL):
        fill(job, first, min(first + _PAIRS_A_CALL, n_pairs))
    return cells, rewards
