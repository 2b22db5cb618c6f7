"""A finite MDP as tables that give each outcome in constant time.

An outcome's `code` is its next state, or the complement of that if it terminates the episode.
Outcomes are drawn by Walker's alias method. A cell is three int32: an unsigned threshold, the code
for a draw below it, and the code otherwise.
"""

import numpy as np

from fastrl._core.agent_state import Mind
from fastrl._core.envs.base import Env
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import wide_product
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, prefetch, prefetch_all, window
from fastrl._core.random import draw, restart
from fastrl._core.rollout import Walker


class Outcomes(Part):
    """The walker's `luck` is drawn on arriving in a state, before the action is known."""

    n_actions: Const
    far: Const  # too large for the cache

    def draw_luck(self, mind: Mind) -> np.uint64:
        return draw(mind)

    def anticipate(self, state: int, luck: np.uint64) -> None:
        """Start loading what `sample` will need."""

    def sample(self, state: int, luck: np.uint64, action: int) -> tuple[int, float]:
        """Return an outcome's code and reward."""
        raise NotImplementedError


class Certain(Outcomes):
    """Each pair has one outcome."""

    codes: Span  # [state, action]
    rewards: Span

    def draw_luck(self, mind: Mind) -> np.uint64:
        return np.uint64(0)

    def anticipate(self, state: int, luck: np.uint64) -> None:
        prefetch_all(self.codes, state * self.n_actions, self.n_actions, 16)
        if self.n_actions <= 16:
            prefetch_all(self.rewards, state * self.n_actions, self.n_actions, 8)

    def sample(self, state: int, luck: np.uint64, action: int) -> tuple[int, float]:
        pair = state * self.n_actions + action
        return self.codes[pair], np.float64(self.rewards[pair])


class Even(Outcomes):
    """Each pair has `width` alias cells.

    Luck picks a column that holds all the actions side by side, so it is fetched together with
    the agent's row: one wait for memory a step, where the usual order has two.
    """

    cells: Span  # [state, column, action]
    rewards: Span  # [state, column, action, side]
    width: Const

    def anticipate(self, state: int, luck: np.uint64) -> None:
        first = (state * self.width + wide_product(luck, self.width)[0]) * self.n_actions
        prefetch_all(self.cells, 3 * first, 3 * self.n_actions, 16)
        if self.n_actions <= 8:
            prefetch_all(self.rewards, 2 * first, 2 * self.n_actions, 8)

    def sample(self, state: int, luck: np.uint64, action: int) -> tuple[int, float]:
        column, fraction = wide_product(luck, self.width)
        index = (state * self.width + column) * self.n_actions + action
        code, side = _read_cell(self.cells, index, fraction)
        return code, np.float64(self.rewards[2 * index + side])


class Ragged(Outcomes):
    """Each pair has as many alias cells as outcomes, for models that padding would bloat."""

    cells: Span
    rewards: Span
    offsets: Span  # [pair + 1]

    def anticipate(self, state: int, luck: np.uint64) -> None:
        prefetch(self.offsets, state * self.n_actions)

    def sample(self, state: int, luck: np.uint64, action: int) -> tuple[int, float]:
        pair = state * self.n_actions + action
        first = self.offsets[pair]
        column, fraction = wide_product(luck, self.offsets[pair + 1] - first)
        code, side = _read_cell(self.cells, first + column, fraction)
        return code, np.float64(self.rewards[2 * (first + column) + side])


class TableEnv(Env):
    outcomes: Outcomes
    starts: Span  # alias cells
    n_starts: int
    masks: Span  # [state, action], or None
    foreseeable: Const  # each episode has a stream of its own, so that scouts can run it early

    def reset(self, mind: Mind, walker: Walker) -> int:
        if self.foreseeable:
            walker.stream = restart(mind, walker.stream if walker.stream else draw(mind))
        # With one start and certain outcomes nothing is drawn, so the real env gives the same run.
        bits = draw(mind) if self.n_starts > 1 else np.uint64(0)
        column, fraction = wide_product(bits, self.n_starts)
        return self.arrive(mind, walker, _read_cell(self.starts, column, fraction)[0])

    def step(self, mind: Mind, walker: Walker, action: int) -> tuple[int, float, bool]:
        code, reward = self.outcomes.sample(walker.place, walker.luck, action)
        return self.arrive(mind, walker, code ^ (code >> 63)), reward, code < 0

    def arrive(self, mind: Mind, walker: Walker, state: int) -> int:
        walker.place, walker.luck = state, self.outcomes.draw_luck(mind)
        if self.outcomes.far:
            self.outcomes.anticipate(state, walker.luck)
        return state

    def mask(self, walker: Walker) -> Span:
        return window(self.masks, walker.place * self.outcomes.n_actions, self.outcomes.n_actions)


@rule
def _read_cell(cells: Span, index: int, fraction: np.uint64) -> tuple[int, int]:
    side = int(np.uint32(fraction >> np.uint64(32)) >= np.uint32(cells[3 * index]))
    return cells[3 * index + 1 + side], side
