"""Q-learning as a practised Numba user writes it: one compiled loop, threads over agents."""

import numpy as np
from numba import njit, prange

from .workloads import ALPHA, EPSILON, GAMMA, Model


@njit
def _greedy(q, state):
    best, choice, ties = q[state, 0], 0, 1
    for action in range(1, q.shape[1]):
        if q[state, action] > best:
            best, choice, ties = q[state, action], action, 1
        elif q[state, action] == best:
            ties += 1
            if np.random.random() * ties < 1.0:
                choice = action
    return choice


@njit
def _train_one(q, model, steps, seed):
    cumulative, next_state, reward, terminated, starts, time_limit = model
    np.random.seed(seed)
    n_actions = q.shape[1]
    state, age = starts[np.random.randint(len(starts))], 0
    for _ in range(steps):
        if np.random.random() < EPSILON:
            action = np.random.randint(n_actions)
        else:
            action = _greedy(q, state)
        k = 0
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        best = q[after, 0]
        for other in range(1, n_actions):
            best = max(best, q[after, other])
        target = reward[state, action, k] + (0.0 if done else GAMMA * best)
        q[state, action] += ALPHA * (target - q[state, action])
        state, age = after, age + 1
        if done or age == time_limit:
            state, age = starts[np.random.randint(len(starts))], 0


@njit(parallel=True)
def _train_all(q, cumulative, next_state, reward, terminated, starts, time_limit, steps):
    for agent in prange(len(q)):
        model = (cumulative, next_state, reward, terminated, starts, time_limit)
        _train_one(q[agent], model, steps, agent)


def train(model: Model, n_agents: int, steps: int, dtype: type) -> np.ndarray:
    """Return the Q-tables of independent agents after `steps` steps each."""
    q = np.zeros((n_agents, *model.next_state.shape[:2]), dtype)
    _train_all(q, *model, steps)
    return q
