"""Where one agent stands in one call of `learn` or `evaluate`, and what it has earned so far."""

from typing import Any

import numpy as np

from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span

Walker = Any
"""One `WALKER` record, by reference."""

WALKER = np.dtype(
    [
        ("place", np.int64),  # the environment's own
        ("luck", np.uint64),  # likewise
        ("stream", np.uint64),  # likewise
        ("state", np.int64),  # as the learner perceives it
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
        ("padding", "S6"),
    ],
    align=True,
)


class Tally(Part):
    """A history being written. Its clock counts episodes or steps, and `edges` ends each point."""

    by_episodes: int
    edges: Span  # [point]
    returns: Span  # [agent, point], like the next two
    lengths: Span
    other_clock: Span
    rates: Span  # likewise, but only by steps: a point of whole episodes has returns / lengths

    def within_point(self, walker: Walker, steps: int) -> int:
        """Return how many of these `steps` may be taken before the history needs the reward."""
        if self.by_episodes or walker.point == len(self.edges):
            return steps
        left = self.edges[walker.point] - walker.steps - walker.age
        return left if 0 < left < steps else steps

    def add_episode(self, agent: int, walker: Walker, earned: float, length: int, now: int) -> None:
        """Count an episode that ended when the clock reached `now`."""
        self.close_points(agent, walker, now - 1)
        walker.steps += length
        walker.episodes += 1
        walker.point_episodes += 1
        walker.point_steps += length
        walker.point_earned += earned

    def close_points(self, agent: int, walker: Walker, now: int) -> None:
        """Write out every point that has ended by `now`; NaN if no episode ended in it.

        By steps, call this at each edge, with the open episode's reward in `walker.earned`.
        """
        while walker.point < len(self.edges) and self.edges[walker.point] <= now:
            index = agent * len(self.edges) + walker.point
            self.returns[index] = walker.point_earned / walker.point_episodes
            self.lengths[index] = walker.point_steps / walker.point_episodes
            self.other_clock[index] = walker.steps if self.by_episodes else walker.episodes
            if not self.by_episodes:
                steps = self.edges[walker.point]
                if walker.point:
                    steps -= self.edges[walker.point - 1]
                self.rates[index] = (walker.point_earned + (walker.earned - walker.carried)) / steps
                walker.carried = walker.earned
            walker.point += 1
            walker.point_episodes, walker.point_steps, walker.point_earned = 0, 0, 0.0
