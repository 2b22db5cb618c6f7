"""Inventory control as a `CompiledEnv`, checked against value iteration.

Each day a shop orders stock, which arrives at once, and then meets Poisson demand. An order that
would overflow the shelf is masked.
"""

import time

import numpy as np
from numba import njit
from scipy.stats import poisson

import fastrl

SHELF, DEMAND, GAMMA = 12, 4.0, 0.9
PRICE, UNIT_COST, ORDER_COST, HOLDING_COST = 4.0, 2.0, 3.0, 0.2
STOCKS = np.arange(SHELF + 1)
FITS = STOCKS[:, None] + STOCKS <= SHELF  # [stock, order]


@njit
def day(stock, order, demand):
    """Return the stock that is left, and the day's profit."""
    sold = min(stock + order, demand)
    left = stock + order - sold
    return left, PRICE * sold - UNIT_COST * order - ORDER_COST * (order > 0) - HOLDING_COST * left


@njit
def reset(state, rng):
    state[0] = rng.integers(0, SHELF + 1)
    return state[0]


@njit
def step(state, order, rng):
    state[0], earned = day(state[0], order, rng.poisson(DEMAND))
    return state[0], earned, False


def simulator():
    sizes = SHELF + 1, SHELF + 1
    return fastrl.CompiledEnv(reset, step, *sizes, state=[0], time_limit=50, action_mask=FITS)


def exact_model():
    chances = np.append(poisson.pmf(STOCKS[:-1], DEMAND), poisson.sf(SHELF - 1, DEMAND))
    left, earned = np.vectorize(day)(STOCKS[:, None, None], STOCKS[:, None], STOCKS)
    chances, never = np.broadcast_to(chances, left.shape), np.zeros(left.shape, bool)
    return fastrl.MDP.from_outcomes(chances, left.clip(0, SHELF), earned, never, action_mask=FITS)


def main(steps=20_000_000):
    env, model = simulator(), exact_model()
    agent = fastrl.QLearning.for_env(
        env, alpha=fastrl.Visits(0.7), gamma=GAMMA, epsilon=0.5, seed=0
    )
    start = time.perf_counter()
    agent.learn(env, steps=steps)
    print(f"{steps:,} steps in {time.perf_counter() - start:.1f} s, compiling included")
    best = fastrl.value_iteration(model, GAMMA)
    learned = fastrl.evaluate_policy(model, agent.policy, GAMMA)
    print(f"orders by stock: learned {agent.policy}, optimal {best.policy}")
    print(f"mean value:      learned {learned.v.mean():.3f}, optimal {best.v.mean():.3f}")
    return agent, learned, best


if __name__ == "__main__":
    main()
