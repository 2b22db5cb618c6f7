"""Hiding a lone agent's waits for memory, in a model too large for the cache.

Each step must load the outcome of the last, so one agent has one load in flight. But its coming
episodes are foreseeable: each has its own random stream, and the table changes little in the
meantime. Scouts play those episodes side by side without learning, and mark their trails. The
agent then loads what lies a few steps down the trail. A scout that guesses wrong costs time and
changes nothing.
"""

from typing import Any

import numpy as np

from fastrl._core.agent_state import Mind
from fastrl._core.envs.base import Env
from fastrl._core.envs.table import TableEnv
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.spans import Span
from fastrl._core.learner import Learner
from fastrl._core.loop import Run, advance
from fastrl._core.random import KEY_STEP, draw
from fastrl._core.rollout import Walker
from fastrl._core.schedules import Constant
from fastrl._core.values.tables import Table

SCOUTS = 64
_REACH, _LEAD = 256, 6  # steps that a scout goes, and that the agent looks ahead
TRAILS = (SCOUTS, _REACH + _LEAD + 1), np.dtype([("state", np.int64), ("luck", np.uint64)], True)
_TRAIL_SIZE = TRAILS[0][1]


class Scout(Learner):
    table: Table
    epsilon: Constant

    def perceive(self, mind: Mind, observation: Any) -> int:
        self.table.anticipate(mind, observation)
        return observation

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        epsilon = self.epsilon.value(mind, mind.exploration, state, 0)
        return self.table.choose(mind, state, mask, epsilon, draw(mind))


class Marked(Env):
    """The scouts' environment. A scout's `lane` is its trail."""

    env: TableEnv
    trails: Span

    def reset(self, mind: Mind, walker: Walker) -> int:
        return self.env.reset(mind, walker)

    def step(self, mind: Mind, walker: Walker, action: int) -> tuple[int, float, bool]:
        mark = self.trails[mind.lane * _TRAIL_SIZE + walker.age]
        mark.state, mark.luck = walker.place, walker.luck
        state, _, terminated = self.env.step(mind, walker, action)
        return state, 0.0, terminated

    def mask(self, walker: Walker) -> Span:
        return self.env.mask(walker)


class Followed(Marked):
    """The agent's environment."""

    table: Table
    alpha: Constant

    def step(self, mind: Mind, walker: Walker, action: int) -> tuple[int, float, bool]:
        if walker.age <= _REACH:
            mark = self.trails[(walker.episodes % SCOUTS) * _TRAIL_SIZE + walker.age + _LEAD]
            self.table.anticipate(mind, mark.state)
            self.alpha.anticipate(mind, mark.state * self.table.n_actions, self.table.n_actions)
            self.env.outcomes.anticipate(mark.state, mark.luck)
        return self.env.step(mind, walker, action)


@rule
def advance_behind(run: Run, scouts: Run, steps: int, episodes: int) -> int:
    """Do what `advance` does for a lone agent that has already begun."""
    walker = run.walkers[0]
    end = walker.steps + walker.age + steps
    while True:
        for lane in range(SCOUTS):
            scouts.minds[lane] = run.minds[0]
            scouts.minds[lane].lane = (walker.episodes + walker.playing + lane) % SCOUTS
            scout = scouts.walkers[lane]
            scout.stream = walker.stream + np.uint64(lane) * KEY_STEP
            scout.playing, scout.episodes, scout.age = False, 0, 0
        advance(scouts, 0, 0, SCOUTS, _REACH, 1)
        scouted = walker.episodes + walker.playing + SCOUTS
        left = end - walker.steps - walker.age
        playing = advance(run, 0, 0, 1, left, scouted if scouted < episodes else episodes)
        if playing < 0 or walker.episodes >= episodes:
            return playing
        if walker.steps + walker.age == end:
            return 1
