"""Where one agent stands in one call of `learn` or `evaluate`, and what it has earned so far."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastrl._core.jit.parts import Part

ROLLOUT = np.dtype(
    [
        ("env_state", np.int64),  # this and the next two belong to the environment
        ("random_bits", np.uint64),
        ("stream", np.uint64),
        ("state", np.int64),  # as the learner encodes it
        ("age", np.int64),  # steps into the episode
        ("reward", np.float64),  # of the last step
        ("earned", np.float64),  # in this episode
        ("steps", np.int64),  # of finished episodes
        ("episodes", np.int64),
        ("cut", np.int64),  # episodes that the time limit ended
        ("point", np.int64),  # the point of the history that is being filled
        ("point_episodes", np.int64),
        ("point_steps", np.int64),
        ("point_earned", np.float64),
        ("carried", np.float64),  # `earned` as the point began
        ("terminated", np.bool_),
        ("playing", np.bool_),  # an episode is under way
        ("truncated", np.bool_),  # by the environment itself
        ("padding", "S5"),
    ],
    align=True,
)


class Rollout(Protocol):
    """One `ROLLOUT` record, by reference."""

    random_bits: np.uint64
    stream: np.uint64
    env_state: int
    state: int
    age: int
    steps: int
    episodes: int
    cut: int
    point: int
    point_episodes: int
    point_steps: int
    reward: float
    earned: float
    point_earned: float
    carried: float
    terminated: bool
    playing: bool
    truncated: bool


class EpisodeStats(Part):
    """A history being written. Its clock counts episodes or steps, and `edges` ends each point.

    Python reads the arrays too, so they are not declared as spans.
    """

    by_episodes: int
    edges: NDArray[np.int64]  # [point]
    returns: NDArray[np.float64]  # [agent, point], like the next two
    lengths: NDArray[np.float64]
    other_clock: NDArray[np.int64]
    # [agent, point], by steps only. By episodes the reward rate is returns / lengths.
    rates: NDArray[np.float64]

    def within_point(self, rollout: Rollout, steps: int) -> int:
        """Return how many of these `steps` may be taken before the history needs the reward."""
        if self.by_episodes or rollout.point == len(self.edges):
            return steps
        left = self.edges[rollout.point] - rollout.steps - rollout.age
        return left if 0 < left < steps else steps

    def add_episode(
        self, agent: int, rollout: Rollout, earned: float, length: int, now: int
    ) -> None:
        """Count an episode that ended when the clock reached `now`."""
        self.close_points(agent, rollout, now - 1)
        rollout.steps += length
        rollout.episodes += 1
        rollout.point_episodes += 1
        rollout.point_steps += length
        rollout.point_earned += earned

    def close_points(self, agent: int, rollout: Rollout, now: int) -> None:
        """Write out every point that has ended by `now`; NaN if no episode ended in it.

        By steps, call this at each edge, with the open episode's reward in `rollout.earned`.
        """
        while rollout.point < len(self.edges) and self.edges[rollout.point] <= now:
            index = agent * len(self.edges) + rollout.point
            self.returns[index] = rollout.point_earned / rollout.point_episodes
            self.lengths[index] = rollout.point_steps / rollout.point_episodes
            self.other_clock[index] = rollout.steps if self.by_episodes else rollout.episodes
            if not self.by_episodes:
                steps = self.edges[rollout.point]
                if rollout.point:
                    steps -= self.edges[rollout.point - 1]
                self.rates[index] = (
                    rollout.point_earned + (rollout.earned - rollout.carried)
                ) / steps
                rollout.carried = rollout.earned
            rollout.point += 1
            rollout.point_episodes, rollout.point_steps, rollout.point_earned = 0, 0, 0.0
