"""Hiding a lone agent's waits for memory, in a model too large for the cache.

Each step must load the outcome of the last, so one agent has one load in flight. But its coming
episodes are per_episode_rng: each has its own random stream, and the table changes little in the
meantime. Scouts play those episodes side by side without learning, and mark their trails. The
agent then loads what lies a few steps down the trail. A scout that guesses wrong costs time and
changes nothing.
"""

from typing import Any

import numpy as np

from fastrl._core.agent_state import AgentState
from fastrl._core.envs.base import Env
from fastrl._core.envs.table import TableEnv
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.spans import Span
from fastrl._core.learner import Learner
from fastrl._core.loop import Run, advance
from fastrl._core.random import KEY_STEP, draw
from fastrl._core.rollout import Rollout
from fastrl._core.schedules import Constant
from fastrl._core.values.tables import Table

SCOUTS = 64
_REACH, _LEAD = 256, 6  # steps that a scout goes, and that the agent looks ahead
TRAILS = (
    (SCOUTS, _REACH + _LEAD + 1),
    np.dtype([("state", np.int64), ("random_bits", np.uint64)], True),
)
_TRAIL_SIZE = TRAILS[0][1]


class Prefetcher(Learner):
    table: Table
    epsilon: Constant

    def encode(self, agent: AgentState, observation: Any) -> int:
        self.table.anticipate(agent, observation)
        return observation

    def act(self, agent: AgentState, state: int, mask: Span) -> int:
        epsilon = self.epsilon.value(agent, agent.exploration, state, 0)
        return self.table.choose(agent, state, mask, epsilon, draw(agent))


class Marked(Env):
    """The scouts' environment. A scout's `lane` is its trail."""

    env: TableEnv
    trails: Span

    def reset(self, agent: AgentState, rollout: Rollout) -> int:
        return self.env.reset(agent, rollout)

    def step(self, agent: AgentState, rollout: Rollout, action: int) -> tuple[int, float, bool]:
        mark = self.trails[agent.lane * _TRAIL_SIZE + rollout.age]
        mark.state, mark.random_bits = rollout.env_state, rollout.random_bits
        state, _, terminated = self.env.step(agent, rollout, action)
        return state, 0.0, terminated

    def mask(self, rollout: Rollout) -> Span:
        return self.env.mask(rollout)


class Followed(Marked):
    """The agent's environment."""

    table: Table
    alpha: Constant

    def step(self, agent: AgentState, rollout: Rollout, action: int) -> tuple[int, float, bool]:
        if rollout.age <= _REACH:
            mark = self.trails[(rollout.episodes % SCOUTS) * _TRAIL_SIZE + rollout.age + _LEAD]
            self.table.anticipate(agent, mark.state)
            self.alpha.anticipate(agent, mark.state * self.table.n_actions, self.table.n_actions)
            self.env.outcomes.anticipate(mark.state, mark.random_bits)
        return self.env.step(agent, rollout, action)


@rule
def advance_behind(run: Run, scouts: Run, steps: int, episodes: int) -> int:
    """Do what `advance` does for a lone agent that has already begun."""
    rollout = run.rollouts[0]
    end = rollout.steps + rollout.age + steps
    while True:
        for lane in range(SCOUTS):
            scouts.agent_states[lane] = run.agent_states[0]
            scouts.agent_states[lane].lane = (rollout.episodes + rollout.playing + lane) % SCOUTS
            scout = scouts.rollouts[lane]
            scout.stream = rollout.stream + np.uint64(lane) * KEY_STEP
            scout.playing, scout.episodes, scout.age = False, 0, 0
        advance(scouts, 0, 0, SCOUTS, _REACH, 1)
        scouted = rollout.episodes + rollout.playing + SCOUTS
        left = end - rollout.steps - rollout.age
        playing = advance(run, 0, 0, 1, left, scouted if scouted < episodes else episodes)
        if playing < 0 or rollout.episodes >= episodes:
            return playing
        if rollout.steps + rollout.age == end:
            return 1
