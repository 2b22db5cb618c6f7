"""Hiding a lone agent's waits for memory, in a model too large for the cache.

Each step must load the outcome of the last, so one agent has one load in flight. But its coming
episodes are foreseeable: each has its own random stream, and the table changes little in the
meantime. Scouts play those episodes side by side without learning, which leaves what the agent
will need in the cache. A scout that guesses wrong costs time and changes nothing.
"""

from typing import Any

import numpy as np

from fastrl._core.choice import epsilon_greedy
from fastrl._core.compiler import rule
from fastrl._core.learner import Learner
from fastrl._core.loop import Run, advance
from fastrl._core.mind import Mind
from fastrl._core.random import KEY_STEP, draw
from fastrl._core.spans import Span
from fastrl._core.tabular.schedules import Constant
from fastrl._core.tabular.tables import Table

SCOUTS = 24
_REACH = 256  # steps; any further, and the cache would drop what the first scout found


class Scout(Learner):
    table: Table
    epsilon: Constant

    def perceive(self, mind: Mind, observation: Any) -> int:
        self.table.anticipate(mind, observation)
        return observation

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        epsilon = self.epsilon.value(mind, mind.exploration, state, 0)
        return epsilon_greedy(self.table.row(mind, state), mask, None, epsilon, draw(mind))


@rule
def advance_behind(run: Run, scouts: Run, steps: int, episodes: int) -> int:
    """Do what `advance` does for a lone agent that has already begun."""
    walker = run.walkers[0]
    end = walker.steps + walker.age + steps
    while True:
        for lane in range(SCOUTS):
            scouts.minds[lane] = run.minds[0]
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
