"""A finite MDP as tables that give each outcome in constant time.

An outcome's `code` is its next state, or the complement of that if it terminates the episode.
Outcomes are drawn by Walker's alias method. A cell is three int32: an unsigned threshold, the code
for a draw below it, and the code otherwise.
"""

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.envs.base import Env
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import in_register, select, unlikely, wide_product
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Mask, Span, prefetch, prefetch_all, window
from fastrl._core.random import draw, restart
from fastrl._core.rollout import Rollout


class OutcomeSampler(Part):
    """The rollout's `random_bits` is drawn on arriving in a state, before the action is known."""

    n_actions: Const
    far: Const  # too large for the cache

    def draw_bits(self, agent: AgentState) -> np.uint64:
        return draw(agent)

    def prefetch(self, state: int, random_bits: np.uint64) -> None:
        """Start loading what `sample` will need."""

    def sample(self, state: int, random_bits: np.uint64, action: int) -> tuple[int, float]:
        """Return an outcome's code and reward."""
        raise NotImplementedError


class Deterministic(OutcomeSampler):
    """Each pair has one outcome."""

    codes: Span[int]  # [state, action]
    rewards: Span[float]

    def draw_bits(self, agent: AgentState) -> np.uint64:
        return np.uint64(0)

    def prefetch(self, state: int, random_bits: np.uint64) -> None:
        prefetch_all(self.codes, state * self.n_actions, self.n_actions, 16)
        if self.n_actions <= 16:
            prefetch_all(self.rewards, state * self.n_actions, self.n_actions, 8)

    def sample(self, state: int, random_bits: np.uint64, action: int) -> tuple[int, float]:
        pair = state * self.n_actions + action
        return self.codes[pair], np.float64(self.rewards[pair])


class Padded(OutcomeSampler):
    """Each pair has `width` alias cells.

    The random bits pick a column before the action is known. It holds all actions side by side,
    so it loads while the agent's row does: one cache miss a step in place of two in a row.
    """

    cells: Span[int]  # [state, column, word of the cell, action]
    rewards: Span[float]  # [state, column, action, side]
    width: Const

    def prefetch(self, state: int, random_bits: np.uint64) -> None:
        first = (state * self.width + wide_product(random_bits, self.width)[0]) * self.n_actions
        prefetch_all(self.cells, 3 * first, 3 * self.n_actions, 16)
        if self.n_actions <= 8:
            prefetch_all(self.rewards, 2 * first, 2 * self.n_actions, 8)

    def sample(self, state: int, random_bits: np.uint64, action: int) -> tuple[int, float]:
        column, fraction = wide_product(random_bits, self.width)
        first = (state * self.width + column) * self.n_actions
        cells = window(self.cells, 3 * first, 3 * self.n_actions)
        code, side = _read_cell(cells, action, self.n_actions, fraction)
        return code, np.float64(self.rewards[2 * (first + action) + side])


class Csr(OutcomeSampler):
    """Each pair has as many alias cells as outcomes, for models that padding would bloat."""

    cells: Span[int]
    rewards: Span[float]
    offsets: Span[int]  # [pair + 1]

    def prefetch(self, state: int, random_bits: np.uint64) -> None:
        prefetch(self.offsets, state * self.n_actions)

    def sample(self, state: int, random_bits: np.uint64, action: int) -> tuple[int, float]:
        pair = state * self.n_actions + action
        first = self.offsets[pair]
        column, fraction = wide_product(random_bits, self.offsets[pair + 1] - first)
        code, side = _read_cell(self.cells, 3 * (first + column), 1, fraction)
        return code, np.float64(self.rewards[2 * (first + column) + side])


class TableEnv(Env):
    sampler: OutcomeSampler
    starts: Span[int]  # alias cells
    n_starts: int
    masks: Mask  # [state, action], or None
    per_episode_rng: Const  # a stream for each episode, so that it can be played ahead

    def reset(self, agent: AgentState, rollout: Rollout) -> int:
        if self.per_episode_rng:
            rollout.stream = restart(agent, rollout.stream if rollout.stream else draw(agent))
        # A deterministic problem draws nothing, so its run equals that in the real env.
        bits = draw(agent) if self.n_starts > 1 else np.uint64(0)
        column, fraction = wide_product(bits, self.n_starts)
        return self.arrive(agent, rollout, _read_cell(self.starts, 3 * column, 1, fraction)[0])

    def step(self, agent: AgentState, rollout: Rollout, action: int) -> tuple[int, float, bool]:
        code, reward = self.sampler.sample(rollout.env_state, rollout.random_bits, action)
        if unlikely(code < 0):  # as a branch, which keeps this out of the wait for the next state
            return self.arrive(agent, rollout, ~code), reward, True
        return self.arrive(agent, rollout, code), reward, False

    def arrive(self, agent: AgentState, rollout: Rollout, state: int) -> int:
        rollout.env_state, rollout.random_bits = state, self.sampler.draw_bits(agent)
        if self.sampler.far:
            self.sampler.prefetch(state, rollout.random_bits)
        return state

    def mask(self, rollout: Rollout) -> Mask:
        return window(
            self.masks, rollout.env_state * self.sampler.n_actions, self.sampler.n_actions
        )


@rule
def _read_cell(cells: Span[int], at: int, stride: int, fraction: np.uint64) -> tuple[int, int]:
    """Both codes load beside the threshold, where choosing an address would add a load's wait."""
    is_alias = np.uint32(fraction >> np.uint64(32)) >= np.uint32(cells[at])
    own, alias = in_register(cells[at + stride]), in_register(cells[at + 2 * stride])
    return select(is_alias, alias, own), int(is_alias)
