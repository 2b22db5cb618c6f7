"""The tables behind a finite game, from which both the loop and the analysis work."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._core.games.dynamics import Dynamics
from fastrl._core.games.records import Status
from fastrl.backends.job import NO_LIMIT
from fastrl.models.outcomes import offsets_of


class Views(NamedTuple):
    """What one player sees. A *view* is an observation together with a mask."""

    of_state: NDArray[np.int64]  # [state]; 0 where the player needs none
    observations: Any  # a batch `[view]`, of the player's space
    masks: NDArray[np.bool_] | None  # [view, action]
    size: int


@dataclass(frozen=True)
class Tables:
    """A *pair* is a state and a joint action: `first_pair[state]` + Σ action · stride.

    An outcome of a pair leads to `carried[state] + next_state[outcome]`. So all the states of a
    repeated game share one set of pairs, and `carried` is what they remember of earlier steps.
    """

    n_actions: tuple[int, ...]
    statuses: NDArray[np.int8]  # [player, state]
    strides: NDArray[np.int64]  # [player, state]; 0 where the player does not move
    views: list[Views]
    over: NDArray[np.bool_]  # [state]: entering it ends the episode
    first_pair: NDArray[np.int64]
    carried: NDArray[np.int64]
    offsets: NDArray[np.int64]  # [pair + 1]: where its outcomes start, in the next three
    probability: NDArray[np.float64]
    next_state: NDArray[np.int64]
    rewards: NDArray[np.float64]  # [outcome, player]
    start: NDArray[np.float64]  # [state]
    time_limit: int | None = None
    is_repeated: bool = False  # and simultaneous
    standing: NDArray[np.int64] | None = None  # [player, state]: actions that outlast their step

    @property
    def n_states(self) -> int:
        return len(self.over)

    @property
    def has_chance(self) -> bool:
        return len(self.probability) >= len(self.offsets)

    @cached_property
    def has_episodes(self) -> bool:
        return self.time_limit is not None or bool(self.over.any())

    def defining_arrays(self) -> list[Any]:
        """Return what tells this game from any other. Checkpoints hold a digest of it."""
        seen = [part for views in self.views for part in views[:3]]
        outcomes = self.offsets, self.probability, self.next_state, self.rewards
        states = self.statuses, self.strides, self.over, self.carried, self.start
        return [*states, *outcomes, *seen, self.time_limit]

    def moves(self, player: int) -> NDArray[np.bool_]:
        return self.statuses[player] == Status.MOVES

    def dynamics(self, general: bool = False) -> Dynamics:
        """With `general`, even a repeated game takes the steps that serve every kind of seat."""
        return Dynamics(
            is_repeated=int(self.is_repeated and not general),
            state_is_joint=int(self.n_states == len(self.next_state)),
            has_chance=int(self.has_chance),
            time_limit=self.time_limit or NO_LIMIT,
            first_pair=self.first_pair,
            carried=self.carried,
            over=self.over,
            offsets=self.offsets,
            cumulative=self.cumulative,
            next_state=self.next_state,
            starts=self.starts,
            start_cumulative=self.start[self.starts].cumsum(),
        )

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.start)

    @cached_property
    def cumulative(self) -> NDArray[np.float64]:
        """Each pair's running sums, which one running sum over all pairs would round badly."""
        sums, lengths = self.probability.copy(), np.diff(self.offsets)
        for length in np.unique(lengths[lengths > 1]):
            entries = self.offsets[:-1][lengths == length, None] + np.arange(length)
            sums[entries] = sums[entries].cumsum(axis=1)
        return sums

    def outcomes_of(self, states: Any, joints: Any) -> tuple[Any, Any, Any]:
        """Return every outcome of some pairs: its pair's position, its index and its next state."""
        pairs = self.first_pair[states] + joints
        rows, outcomes = expand(self.offsets[pairs], self.offsets[pairs + 1] - self.offsets[pairs])
        return rows, outcomes, self.carried[states[rows]] + self.next_state[outcomes]

    def gap(self, player: int) -> int | None:
        """Return the steps from each of a player's moves to its next, or None if they vary."""
        waits = self.statuses[player] == Status.WAITS
        if not waits.any():
            return 1
        moves = frontier = self.moves(player)
        counts = np.diff(self.first_pair, append=len(self.offsets) - 1)
        sources = np.repeat(np.repeat(np.arange(self.n_states), counts), np.diff(self.offsets))
        sources, targets = sources[self.probability > 0], self.next_state[self.probability > 0]
        seen: set[Any] = set()
        found, steps = None, 0
        while frontier.any() and (key := (found, frontier.tobytes())) not in seen:
            seen.add(key)
            reached, steps = np.zeros(self.n_states, bool), steps + 1
            reached[targets[frontier[sources]]] = True
            if (reached & moves).any():
                if found:
                    return None
                found = steps
            frontier = reached & waits & ~self.over
        return found or 1


def expand(firsts: Any, counts: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Lay ranges end to end. Return the range that each number belongs to, and the numbers."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (firsts - offsets_of(counts)[:-1])[rows]


def strides_of(moves: NDArray[np.bool_], n_actions: tuple[int, ...]) -> tuple[Any, Any]:
    """Return the row-major strides `[player, state]` of those who move, and each state's pairs."""
    sizes = np.where(moves, np.array(n_actions)[:, None], 1)
    products = sizes[::-1].cumprod(axis=0)[::-1]
    return np.where(moves, products // sizes, 0), products[0]


def views_of(observations: Any, masks: Any, needed: NDArray[np.bool_]) -> Views:
    """Number the views of the `needed` states, given their observations' indices and masks."""
    states = np.flatnonzero(needed)
    of_state = np.zeros(len(needed), np.int64)
    if not len(states):
        return Views(of_state, np.zeros(1, np.int64), None, 1)
    keys = observations[states]
    if masks is not None and masks[states].all():
        masks = None
    if masks is not None:
        packed = np.ascontiguousarray(np.packbits(masks[states], axis=1))
        kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
        keys = np.unique(keys, return_inverse=True)[1] * len(states) + kinds
    _, first, of_state[states] = np.unique(keys, return_index=True, return_inverse=True)
    shown = states[first]
    masks = None if masks is None else np.ascontiguousarray(masks[shown])
    return Views(of_state, observations[shown], masks, len(shown))
