"""Differential Q-learning, Monte Carlo and upper bounds as straightforward Numba loops."""

import numpy as np
from numba import njit

from .workloads import ALPHA, EPSILON, GAMMA


@njit(inline="always")
def _best(q, state):
    """Ties are broken at random."""
    action, ties = 0, 1
    for other in range(1, q.shape[1]):
        if q[state, other] > q[state, action]:
            action, ties = other, 1
        elif q[state, other] == q[state, action]:
            ties += 1
            action = other if np.random.randint(ties) == 0 else action
    return action


@njit
def differential_q(q, model, steps, eta=0.1):
    cumulative, next_state, rewards, terminated, starts, _ = model
    state, average = starts[np.random.randint(len(starts))], 0.0
    for _ in range(steps):
        explores = np.random.random() < EPSILON
        action = np.random.randint(q.shape[1]) if explores else _best(q, state)
        draw, k = np.random.random(), 0
        while draw >= cumulative[state, action, k]:
            k += 1
        after = next_state[state, action, k]
        if terminated[state, action, k]:
            after = starts[np.random.randint(len(starts))]
        best = q[after, 0]
        for other in range(1, q.shape[1]):
            best = max(best, q[after, other])
        error = rewards[state, action, k] - average + best - q[state, action]
        q[state, action] += ALPHA * error
        state, average = after, average + eta * ALPHA * error


@njit
def monte_carlo(q, model, steps):
    cumulative, next_state, rewards, terminated, starts, limit = model
    pairs, earned = np.zeros((limit, 2), np.int64), np.zeros(limit)
    first, state, age = np.full(q.shape, -1), starts[np.random.randint(len(starts))], 0
    for _ in range(steps):
        explores = np.random.random() < EPSILON
        action = np.random.randint(q.shape[1]) if explores else _best(q, state)
        draw, k = np.random.random(), 0
        while draw >= cumulative[state, action, k]:
            k += 1
        pairs[age, 0], pairs[age, 1], earned[age] = state, action, rewards[state, action, k]
        if first[state, action] < 0:
            first[state, action] = age
        done, state, age = terminated[state, action, k], next_state[state, action, k], age + 1
        if done or age == limit:
            total = 0.0 if done else q[state, _best(q, state)]
            for time in range(age - 1, -1, -1):
                pair, total = (pairs[time, 0], pairs[time, 1]), earned[time] + GAMMA * total
                if first[pair] == time:
                    q[pair] += ALPHA * (total - q[pair])
                    first[pair] = -1
            state, age = starts[np.random.randint(len(starts))], 0


@njit
def upper_bound_q(q, model, steps, weight=2.0):
    cumulative, next_state, rewards, terminated, starts, limit = model
    counts, visits, bounds = np.zeros(q.shape), np.zeros(len(q)), np.zeros((1, q.shape[1]))
    state, age = starts[np.random.randint(len(starts))], 0
    for _ in range(steps):
        visits[state] += 1
        log = np.log(visits[state])
        for other in range(q.shape[1]):
            count = counts[state, other]
            bounds[0, other] = q[state, other] + weight * np.sqrt(log / count) if count else np.inf
        action, draw, k = _best(bounds, 0), np.random.random(), 0
        counts[state, action] += 1
        while draw >= cumulative[state, action, k]:
            k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        best = q[after, 0]
        for other in range(1, q.shape[1]):
            best = max(best, q[after, other])
        target = rewards[state, action, k] + (0.0 if done else GAMMA * best)
        q[state, action] += ALPHA * (target - q[state, action])
        state, age = after, age + 1
        if done or age == limit:
            state, age = starts[np.random.randint(len(starts))], 0
