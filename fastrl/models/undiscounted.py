"""Which policies end their episodes: what planning has to know when nothing is discounted.

A state from which play can go on for ever at no reward may stop (`STOP` in a policy), and that
counts as the end of an episode. Arrays of pairs are `[state, action]`.
"""

import numpy as np

from fastrl._core import planning as kernels
from fastrl._core.planning import STOP, UNREACHED, Array, BellmanRows, Predecessors
from fastrl.models.outcomes import offsets_of


class Termination:
    """The ways in which a model's episodes can end.

    Attributes:
        safe: The legal pairs after which some policy is certain to end the episode.
        endless: `[state]`, true where none is.
        zero_reward_action: `[state]`, an action that earns nothing for ever, where there is one.
    """

    def __init__(self, rows: BellmanRows, can_end: Array) -> None:
        self._rows, self._can_end = rows, can_end
        n_states = len(can_end)
        counts = np.bincount(rows.next_state[rows.weight > 0], minlength=n_states)
        offsets = offsets_of(counts)
        self._graph = Predecessors(offsets, np.empty(offsets[-1], np.int64))
        kernels.list_predecessors(rows, offsets.copy(), self._graph.pair)

        reward = rows.reward.reshape(can_end.shape)
        self.safe = reward > -np.inf
        zero_reward = self._closed(reward == 0)
        self._can_stop = np.asarray(zero_reward.any(axis=1) | ~self.safe.any(axis=1))
        self.zero_reward_action = zero_reward.argmax(axis=1)
        while True:
            self._distance, self._shortest = self._search(self.safe, self._can_stop)
            self.endless = self._distance == UNREACHED
            if not self.safe[self.endless].any():
                break
            self.safe = self._closed(self.safe & ~self.endless[:, None])

    def proper_policy(self) -> Array:
        """Return a policy that ends every episode that can be ended, by a short way."""
        # Any pair on a shortest path ends in theory, but one that usually moves away from the end
        # can take exponentially long. So take the least expected distance after the step.
        next_distance = np.empty(self.safe.shape)
        unpaid = self._rows._replace(reward=np.zeros(next_distance.size))
        kernels.back_up(
            unpaid, 1.0, self._distance + 1.0, next_distance, np.empty(len(next_distance))
        )
        policy = np.where(self._shortest, next_distance, np.inf).argmin(axis=1)
        return np.where(self._can_stop | self.endless, STOP, policy)

    def trapped(self, policy: Array) -> Array:
        """Return `[state]`, true where `policy` has no chance of ending the episode."""
        chosen = policy[:, None] == np.arange(self.safe.shape[1])
        return self._search(chosen, policy == STOP)[0] == UNREACHED

    def may_gain_for_ever(self) -> Array:
        """Return `[state]`, true where an endless episode can pass by and earn a reward."""
        reward = self._rows.reward.reshape(self.safe.shape)
        looping = self._closed(self.endless[:, None] & ~self._can_end & (reward > -np.inf))
        return np.any(looping & (reward > 0), axis=1)

    def _closed(self, allowed: Array) -> Array:
        """Keep the `allowed` pairs that continue only to states where another is kept."""
        kept, choices = allowed.copy(), allowed.sum(axis=1)
        kernels.prune(self._graph, kept.reshape(-1), *_queue(choices == 0), choices)
        return kept

    def _search(self, allowed: Array, stopped: Array) -> tuple[Array, Array]:
        """Return each state's distance from an ending, and the pairs on the shortest paths."""
        shortest = allowed & self._can_end
        ends = stopped | shortest.any(axis=1)
        distance = np.where(ends, 0, UNREACHED)
        kernels.search_backwards(
            self._graph, allowed.reshape(-1), *_queue(ends), distance, shortest.reshape(-1)
        )
        return distance, shortest


def _queue(flagged: Array) -> tuple[Array, int]:
    """Return room for every state, with the flagged ones first, and their number."""
    states = np.flatnonzero(flagged)
    queue = np.empty(len(flagged), np.int64)
    queue[: len(states)] = states
    return queue, len(states)
