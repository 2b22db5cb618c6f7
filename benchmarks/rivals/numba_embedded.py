"""Q-learning inside a user's own simulation, as a practised Numba user writes it."""

import numpy as np
from numba import njit

from .numba_loop import _greedy
from .workloads import ALPHA, EPSILON, GAMMA


@njit
def act(q, state):
    if np.random.random() < EPSILON:
        return np.random.randint(q.shape[1])
    return _greedy(q, state)


@njit
def observe(q, state, action, reward, after, terminated):
    best = q[after, 0]
    for other in range(1, q.shape[1]):
        best = max(best, q[after, other])
    q[state, action] += ALPHA * (reward + (0.0 if terminated else GAMMA * best) - q[state, action])


@njit
def walk(q, next_state, reward, terminated, steps, rng):
    """The logic of the kernels written in place, without their checks, on a table of outcomes."""
    state, n_actions = 0, q.shape[1]
    for _ in range(steps):
        if rng.random() < EPSILON:
            action = int(rng.random() * n_actions)
        else:
            best, action, ties = q[state, 0], 0, 1
            for other in range(1, n_actions):
                if q[state, other] > best:
                    best, action, ties = q[state, other], other, 1
                elif q[state, other] == best:
                    ties += 1
                    if rng.random() * ties < 1.0:
                        action = other
        after, done = next_state[state, action], terminated[state, action]
        best = q[after, 0]
        for other in range(1, n_actions):
            best = max(best, q[after, other])
        target = reward[state, action] + (0.0 if done else GAMMA * best)
        q[state, action] += ALPHA * (target - q[state, action])
        state = after


@njit
def compete(q, profits, alpha, gamma, beta, stable_periods):
    """The pricing game for two firms. Return the periods that it took."""
    n_prices, state, periods, stable = len(profits), 0, 0, 0
    policies, prices = np.full((2, n_prices**2), q[0, 0].argmax()), np.zeros(2, np.int64)
    while stable < stable_periods:
        epsilon = np.exp(-beta * periods)
        for firm in range(2):
            if np.random.random() < epsilon:
                prices[firm] = np.random.randint(n_prices)
            else:
                prices[firm] = q[firm, state].argmax()
        after = prices[0] * n_prices + prices[1]
        stable += 1
        for firm in range(2):
            target = profits[prices[firm], prices[1 - firm]] + gamma * q[firm, after].max()
            q[firm, state, prices[firm]] += alpha * (target - q[firm, state, prices[firm]])
            best = q[firm, state].argmax()
            if best != policies[firm, state]:
                policies[firm, state], stable = best, 0
        state, periods = after, periods + 1
    return periods


def fused_with(reset, step):
    """Return the loop of `numba_loop`, compiled together with a simulator."""

    @njit
    def train(q, memory, steps, time_limit, rng):
        state, age = reset(memory, rng), 0
        for _ in range(steps):
            action = act(q, state)
            after, reward, done = step(memory, action, rng)
            observe(q, state, action, reward, after, done)
            state, age = after, age + 1
            if done or age == time_limit:
                state, age = reset(memory, rng), 0

    return train
