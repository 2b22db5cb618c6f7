"""One call of `learn` or `evaluate`, as every backend sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.entry.handle import Handle, MaskMemory
from fastrl._core.errors import error_for
from fastrl._core.learner import Learner
from fastrl._core.rollout import ROLLOUT, EpisodeStats
from fastrl.backends.env_pool import EnvPool

NO_LIMIT = 2**62
DEFAULT_POINTS = 100


class Length(NamedTuple):
    """How long a run is, for each agent, and how many points its history has."""

    clock: str  # "steps" or "episodes"
    total: int
    points: int

    def edges(self) -> NDArray[np.int64]:
        """Return the clock at the end of each point."""
        size, extra = divmod(self.total, self.points)
        if not extra and self.total < 2**50:  # where `arange` is exact
            return np.arange(size, self.total + 1, size)
        counts = np.arange(1, self.points + 1)
        return counts * size + counts * extra // self.points


def length_of(steps: Any, episodes: Any, points: Any) -> Length:
    """Check a user's `steps=`, `episodes=` and `points=`."""
    if (steps is None) == (episodes is None):
        raise TypeError("give exactly one of steps= and episodes=")
    clock = "steps" if episodes is None else "episodes"
    total = checks.count(clock, steps if episodes is None else episodes)
    if points is None:
        return Length(clock, total, min(total, DEFAULT_POINTS) if episodes is None else total)
    return Length(clock, total, min(total, checks.count("points", points, most=2**31)))


@dataclass(frozen=True)
class Placement:
    """Where a learner is about to run, so that an agent can build the one that is fastest there."""

    lanes: int | None = None  # episodes under way at once, if not one for each agent
    worker_slots: int = 0  # threads of a fused loop in which agents step alone, one after another
    steps: int = NO_LIMIT  # that each agent will take
    action_mask: NDArray[np.bool_] | None = None  # of the compiled env


@dataclass
class Job:
    name: str
    agent_states: Any
    learner: Callable[[Placement], Learner]
    handle: Callable[[Learner], Handle]
    length: Length
    envs: EnvPool
    time_limit: int = NO_LIMIT  # on top of the env's own
    evaluating: bool = False
    in_order: bool = False  # the agents share a table
    light: bool = False  # a step takes nanoseconds, so agents gain by being interleaved
    longest_chunk: int = NO_LIMIT  # in steps, for agents whose steps can suddenly get slower
    python_policy: bool = False  # which may draw from the global generators, in any env
    prefetcher: Learner | None = None  # see `_core.tabular.prefetch`
    seen_masks: MaskMemory = field(default_factory=MaskMemory)
    may_restart: bool = False  # the caller can undo the job, and run it again
    # Enlarges a sparse table. `learner`, `prefetcher` and `seen_masks` then give the new arrays.
    make_room: Callable[["Job"], None] | None = None
    threads: int = 1
    unpaged: int = 0  # bytes that the agents have allocated, and not yet written to
    report: Callable[[float], None] | None = None  # is told the agents' mean clock

    def __post_init__(self) -> None:
        clock, self.total, points = self.length
        n_agents, self.by_episodes = len(self.agent_states), clock == "episodes"
        point_size = 24 if self.by_episodes else 32
        checks.fits_in_memory(
            f"A run of {n_agents:,} agents with a history of {points:,} points",
            (point_size * points + ROLLOUT.itemsize) * n_agents + 16 * points + self.unpaged,
            "" if self.evaluating else "; ask for fewer with points=",
        )
        returns, lengths = np.empty((n_agents, points)), np.empty((n_agents, points))
        other_clock = np.empty((n_agents, points), np.int64)
        rates = np.empty((1, 1) if self.by_episodes else (n_agents, points))
        self.stats = EpisodeStats(
            by_episodes=int(self.by_episodes),
            edges=self.length.edges(),
            returns=returns,
            lengths=lengths,
            other_clock=other_clock,
            rates=rates,
        )
        self.rollouts = aligned_zeros((n_agents,), ROLLOUT)

    def failure(self, fault: int) -> Exception:
        """Return the error for a fault, with the `agent` that had it."""
        agent = int(np.argmax(self.agent_states["fault"] == fault))
        error = error_for(
            fault, self.name + (f" agent {agent}" if len(self.agent_states) > 1 else "")
        )
        vars(error)["agent"] = agent
        return error

    def mean_clock(self, rollouts: Any) -> float:
        """Return how far some of the agents have come."""
        clocks = rollouts["episodes"].sum() if self.by_episodes else steps_taken(rollouts)
        return clocks / len(rollouts)


def steps_taken(rollouts: Any) -> int:
    """Return the steps of these agents together, in this call."""
    if len(rollouts) == 1:
        return int(rollouts["steps"][0] + rollouts["age"][0])
    return int((rollouts["steps"] + rollouts["age"]).sum())


class Runner(Protocol):
    def run_until(self, stop: int) -> None:
        """Advance every agent until its clock reaches `stop`, and write the history that far."""

    def close(self) -> None:
        """Leave the agents whole and usable, however the run ended."""
