"""The kernels in a loop of our own: a population is paired off afresh for each game.

In hawk and dove, with a prize of 1 and fights that cost 4, a quarter play hawk at equilibrium.
"""

import numpy as np
from numba import njit

import fastrl
from fastrl import kernels

PAYOFFS = np.array([[0.5, 0.0], [1.0, -1.5]])  # [own action, other's action]; action 1 is hawk


@njit
def meet(handle, n_agents, games, rng):
    """Return the share of hawks."""
    hawks = 0
    for _ in range(games):
        one = rng.integers(0, n_agents)
        two = (one + rng.integers(1, n_agents)) % n_agents
        first, second = kernels.act(handle, one, 0), kernels.act(handle, two, 0)
        kernels.observe(handle, one, 0, PAYOFFS[first, second], True, False)
        kernels.observe(handle, two, 0, PAYOFFS[second, first], True, False)
        hawks += first + second
    return hawks / (2 * games)


def main(n_agents=100, games=2_000_000):
    birds = fastrl.QLearning(1, 2, alpha=0.002, epsilon=0.2, n_agents=n_agents, seed=0)
    rng = np.random.default_rng(0)
    meet(birds.handle, n_agents, games, rng)
    share = meet(birds.handle, n_agents, games, rng)
    print(f"{share:.1%} play hawk")
    return share


if __name__ == "__main__":
    main()
