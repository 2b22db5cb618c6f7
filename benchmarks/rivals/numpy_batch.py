"""Batched selection and update as a practised NumPy user writes them.

Repeated (state, action) pairs count once here, so this rival does less than fastrl must.
"""

import numpy as np

from .workloads import ALPHA, EPSILON, GAMMA


def select(q: np.ndarray, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return ε-greedy actions; ties go to the lowest action."""
    explore = rng.random(len(states)) < EPSILON
    return np.where(explore, rng.integers(q.shape[1], size=len(states)), q[states].argmax(axis=1))


def update(q, states, actions, rewards, next_states, terminated) -> np.ndarray:
    """Apply Q-learning to a batch in place and return the TD errors."""
    errors = rewards + GAMMA * ~terminated * q[next_states].max(axis=1) - q[states, actions]
    q[states, actions] += ALPHA * errors
    return errors
