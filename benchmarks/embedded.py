"""fastrl inside a user's loop: what both asv and the comparisons time."""

import numpy as np
from numba import njit

from fastrl import kernels

from .rivals.workloads import ALPHA, EPSILON, GAMMA, random_mdp


def outcome_tables(n_states, n_actions):
    model = random_mdp(n_states, n_actions, 1)
    return (
        model.next_state[..., 0].copy(),
        model.reward[..., 0].copy(),
        model.terminated[..., 0].copy(),
    )


@njit
def walk_on_table(q, next_state, reward, terminated, steps, rng):
    state = 0
    for _ in range(steps):
        action = kernels.epsilon_greedy(q, state, EPSILON, rng)
        after, done = next_state[state, action], terminated[state, action]
        kernels.q_learning_update(
            q, state, action, reward[state, action], after, done, ALPHA, GAMMA
        )
        state = after


@njit
def walk_on_handle(handle, next_state, reward, terminated, steps):
    state = 0
    for _ in range(steps):
        action = kernels.act(handle, 0, state)
        after = next_state[state, action]
        kernels.observe(handle, 0, after, reward[state, action], terminated[state, action], False)
        state = after


def python_transitions(count, numpy_scalars):
    rng = np.random.default_rng(0)
    columns = *rng.integers(500, size=(2, count)), rng.random(count), rng.random(count) < 0.05
    return list(
        zip(*(column if numpy_scalars else column.tolist() for column in columns), strict=True)
    )


def step_from_python(agent, transitions):
    for state, after, reward, done in transitions:
        agent.act(state)
        agent.observe(after, reward, done, False)


@njit
def reset_queue(state, rng):
    state[0] = 0
    return 0


@njit
def step_queue(state, action, rng):
    """A queue whose server has four speeds, the faster at a higher cost."""
    arrived, served = rng.random() < 0.5, rng.random() < 0.2 + 0.2 * action
    state[0] = min(max(state[0] + arrived - served, 0), 49)
    return state[0], -0.1 * state[0] - 0.2 * action**2, False


@njit
def step_corridor(state, action, rng):
    state[0] = min(max(state[0] + action - 1, 0), 49)
    return state[0], -1.0, state[0] == 49
