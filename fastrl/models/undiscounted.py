"""Which policies end their episodes: what planning has to know when nothing is discounted.

A state from which play can go on for ever at no reward may stop (`STOP` in a policy), and that
counts as the end of an episode. Arrays of pairs are `[state, action]`.
"""

import numpy as np

from fastrl._core.planning import STOP, UNREACHED, Array, BellmanRows
from fastrl.models.graph import Graph


class Termination:
    """The ways in which a model's episodes can end.

    Attributes:
        safe: The legal pairs after which some policy is certain to end the episode.
        endless: `[state]`, true where none is.
        zero_reward_action: `[state]`, an action that earns nothing for ever, where there is one.
    """

    def __init__(self, rows: BellmanRows, graph: Graph, can_end: Array) -> None:
        self._rows, self._graph, self._can_end = rows, graph, can_end
        reward = rows.reward.reshape(can_end.shape)
        self.safe = reward > -np.inf
        zero_reward = self._graph.closed(reward == 0)
        self._can_stop = np.asarray(zero_reward.any(axis=1) | ~self.safe.any(axis=1))
        self.zero_reward_action = zero_reward.argmax(axis=1)
        while True:
            self._distance, self._shortest = self._search(self.safe, self._can_stop)
            self.endless = self._distance == UNREACHED
            if not self.safe[self.endless].any():
                break
            self.safe = self._graph.closed(self.safe & ~self.endless[:, None])

    def proper_policy(self) -> Array:
        """Return a policy that ends every episode that can be ended, by a short way."""
        policy = self._graph.approach(self._distance, self._shortest)
        return np.where(self._can_stop | self.endless, STOP, policy)

    def trapped(self, policy: Array) -> Array:
        """Return `[state]`, true where `policy` has no chance of ending the episode."""
        chosen = policy[:, None] == np.arange(self.safe.shape[1])
        return self._search(chosen, policy == STOP)[0] == UNREACHED

    def may_gain_for_ever(self) -> Array:
        """Return `[state]`, true where an endless episode can pass by and earn a reward."""
        reward = self._rows.reward.reshape(self.safe.shape)
        looping = self._graph.closed(self.endless[:, None] & ~self._can_end & (reward > -np.inf))
        return np.any(looping & (reward > 0), axis=1)

    def _search(self, allowed: Array, stopped: Array) -> tuple[Array, Array]:
        """Return each state's distance from an ending, and the pairs on the shortest paths."""
        ending = allowed & self._can_end
        distance, shortest = self._graph.search(allowed, stopped | ending.any(axis=1))
        return distance, shortest | ending
