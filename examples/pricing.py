"""Two Q-learning firms learn to keep prices high, in a loop of our own.

The baseline of Calvano, Calzolari, Denicolò and Pastorello (2020), "Artificial Intelligence,
Algorithmic Pricing, and Collusion". Over 1,000 runs their profit gain has mean 0.849 and standard
deviation 0.112, where 0 is competition and 1 is monopoly.
"""

import sys
import time

import numpy as np
from numba import njit, prange

import fastrl
from fastrl import kernels

NASH, MONOPOLY, N_PRICES = 1.47293, 1.92498, 15
ALPHA, GAMMA, BETA = 0.15, 0.95, 4e-6
STABLE_PERIODS = 100_000


def profit(own, rival):
    """Logit demand, with quality 2, cost 1 and μ = 0.25."""
    own_pull, rival_pull = np.exp((2 - own) / 0.25), np.exp((2 - rival) / 0.25)
    return (own - 1) * own_pull / (1 + own_pull + rival_pull)


MARGIN = 0.1 * (MONOPOLY - NASH)
PRICES = np.linspace(NASH - MARGIN, MONOPOLY + MARGIN, N_PRICES)
PROFITS = profit(PRICES[:, None], PRICES)  # [own price, rival's price]
INITIAL_Q = PROFITS.mean(axis=1) / (1 - GAMMA)


@njit
def compete(handle, q, one, two, state):
    """Play until neither firm's policy changes. Return the last state, and the periods taken."""
    q_one, q_two = q[one], q[two]
    policies = np.full((2, N_PRICES**2), INITIAL_Q.argmax())
    periods = stable = 0
    while stable < STABLE_PERIODS:
        first, second = kernels.act(handle, one, state), kernels.act(handle, two, state)
        after = first * N_PRICES + second
        kernels.observe(handle, one, after, PROFITS[first, second], False, False)
        kernels.observe(handle, two, after, PROFITS[second, first], False, False)
        best_one, best_two = kernels.greedy(q_one, state), kernels.greedy(q_two, state)
        unchanged = best_one == policies[0, state] and best_two == policies[1, state]
        policies[0, state], policies[1, state] = best_one, best_two
        state, periods, stable = after, periods + 1, stable + 1 if unchanged else 0
    return state, periods


@njit(parallel=True)
def compete_all(handle, q, states):
    periods = np.zeros(len(states), np.int64)
    for run in prange(len(states)):
        states[run], periods[run] = compete(handle, q, 2 * run, 2 * run + 1, states[run])
    return periods


def profit_gain(policies, state):
    """Follow both greedy policies round their limit cycle."""
    path = []
    while state not in path:
        path.append(state)
        state = policies[0, state] * N_PRICES + policies[1, state]
    first, second = np.divmod(path[path.index(state) :], N_PRICES)
    earned = np.mean(PROFITS[first, second] + PROFITS[second, first]) / 2
    return (earned - profit(NASH, NASH)) / (profit(MONOPOLY, MONOPOLY) - profit(NASH, NASH))


def new_firms(runs, seed=0):
    return fastrl.QLearning(
        N_PRICES**2,
        N_PRICES,
        alpha=ALPHA,
        gamma=GAMMA,
        epsilon=fastrl.Exponential(1.0, np.exp(-BETA)),
        initial_q=INITIAL_Q[None, None],
        n_agents=2 * runs,
        seed=seed,
    )


def main(runs=100):
    firms, states = new_firms(runs), np.random.default_rng(0).integers(N_PRICES**2, size=runs)
    start = time.perf_counter()
    periods = compete_all(firms.handle, firms.q, states)
    seconds = time.perf_counter() - start
    policies = firms.policy.reshape(runs, 2, -1)
    gains = np.array([profit_gain(*run) for run in zip(policies, states, strict=True)])
    print(f"profit gain {gains.mean():.3f} (deviation {gains.std():.3f}) over {runs} runs")
    print(f"{periods.mean():,.0f} periods a run; {seconds:.1f} s, compiling included")
    return gains


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
