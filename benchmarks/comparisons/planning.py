"""The planners beside QuantEcon's `DiscreteDP`, at the same guaranteed accuracy."""

import timeit
from functools import partial

import numpy as np
from scipy import sparse

import fastrl

from ..planning import random_model
from ..rivals.workloads import GAMMA

TOLERANCE = 1e-6


def quantecon_model(mdp, gamma):
    """Restate an MDP for QuantEcon, which needs an absorbing state for episodes to end in."""
    from quantecon.markov import DiscreteDP

    offsets, probability, next_state, reward, terminated = mdp.outcomes
    n_pairs, end = len(offsets) - 1, mdp.n_states
    rewards = np.add.reduceat(probability * reward, offsets[:-1])
    columns = np.where(terminated, end, next_state)
    parts = np.append(probability, 1), np.append(columns, end), np.append(offsets, offsets[-1] + 1)
    size = n_pairs + terminated.any(), end + terminated.any()
    transitions = sparse.csr_matrix(parts, (n_pairs + 1, end + 1))[: size[0], : size[1]]
    states, actions = np.divmod(np.arange(size[0]), mdp.n_actions)
    return DiscreteDP(np.append(rewards, 0)[: size[0]], transitions, gamma, states, actions)


def timed(solve):
    """Return the seconds that a solver takes, and its values. Slow solvers run only once."""
    started = timeit.default_timer()
    values = solve().v
    seconds = timeit.default_timer() - started
    if seconds < 1:
        seconds = min(seconds, *timeit.repeat(solve, number=1, repeat=2))
    return seconds, values


def compare():
    """Yield (label, fastrl's seconds, QuantEcon's seconds) for a sparse 100,000-state MDP."""
    for n_states in (1000, 100_000):  # the small model only warms up both compilers
        for ending, methods in (("episodic", ("vi", "mpi")), ("continuing", ("mpi",))):
            mdp = random_model(n_states, 4, episodic=ending == "episodic")
            rival = quantecon_model(mdp, GAMMA)
            seconds, v = timed(partial(fastrl.value_iteration, mdp, GAMMA, tolerance=TOLERANCE))
            for method in methods:
                # QuantEcon's epsilon bounds the policy's loss, and half of it the values' error.
                solve = partial(rival.solve, method, epsilon=2 * TOLERANCE, max_iter=10**6)
                rival_seconds, rival_v = timed(solve)
                np.testing.assert_allclose(v, rival_v[:n_states], rtol=0, atol=2 * TOLERANCE)
                if n_states == 100_000:
                    label = f"value iteration, 100,000 states, {ending} (QuantEcon {method})"
                    yield label, seconds, rival_seconds
