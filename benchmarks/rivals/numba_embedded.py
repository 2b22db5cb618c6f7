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
