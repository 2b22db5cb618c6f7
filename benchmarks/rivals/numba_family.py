"""The other tabular algorithms as straightforward Numba loops, in the manner of `numba_loop`."""

import numpy as np
from numba import njit

from .numba_embedded import act, observe
from .numba_loop import _greedy
from .workloads import ALPHA, EPSILON, GAMMA

LAMBDA, N_STEPS, PLANNING_STEPS = 0.9, 4, 10


@njit(inline="always")
def _start(model):
    return model.starts[np.random.randint(len(model.starts))]


@njit(inline="always")
def _step(model, state, action):
    k = 0
    if model.cumulative.shape[2] > 1:
        draw = np.random.random()
        while draw >= model.cumulative[state, action, k]:
            k += 1
    return (
        model.next_state[state, action, k],
        model.reward[state, action, k],
        model.terminated[state, action, k],
    )


@njit
def expected_sarsa(q, model, steps):
    state, age = _start(model), 0
    for _ in range(steps):
        action = act(q, state)
        after, reward, done = _step(model, state, action)
        best, total = q[after, 0], q[after, 0]
        for other in range(1, q.shape[1]):
            best, total = max(best, q[after, other]), total + q[after, other]
        future = 0.0 if done else (1 - EPSILON) * best + EPSILON * total / q.shape[1]
        q[state, action] += ALPHA * (reward + GAMMA * future - q[state, action])
        state, age = after, age + 1
        if done or age == model.time_limit:
            state, age = _start(model), 0


@njit
def double_q(q, model, steps):
    other_q, both, state, age = q.copy(), np.zeros((1, q.shape[1])), _start(model), 0
    for _ in range(steps):
        for action in range(q.shape[1]):
            both[0, action] = q[state, action] + other_q[state, action]
        action = act(both, 0)
        after, reward, done = _step(model, state, action)
        if np.random.random() < 0.5:
            future = 0.0 if done else other_q[after, _greedy(q, after)]
            q[state, action] += ALPHA * (reward + GAMMA * future - q[state, action])
        else:
            future = 0.0 if done else q[after, _greedy(other_q, after)]
            other_q[state, action] += ALPHA * (reward + GAMMA * future - other_q[state, action])
        state, age = after, age + 1
        if done or age == model.time_limit:
            state, age = _start(model), 0


@njit
def _traced(q, model, steps, watkins):
    traces, state, age = np.zeros_like(q), _start(model), 0
    flat_q, flat_traces, action = q.ravel(), traces.ravel(), act(q, state)
    for _ in range(steps):
        after, reward, done = _step(model, state, action)
        next_action = act(q, after)
        future = q[after].max() if watkins else q[after, next_action]
        fade = GAMMA * LAMBDA if q[after, next_action] == future else 0.0
        change = ALPHA * (reward + (0.0 if done else GAMMA * future) - q[state, action])
        traces[state, action] = 1.0
        age += 1
        over = done or age == model.time_limit
        for cell in range(len(flat_q)):
            flat_q[cell] += change * flat_traces[cell]
            flat_traces[cell] *= 0.0 if over else fade
        state, action = after, next_action
        if over:
            state, age = _start(model), 0
            action = act(q, state)


def sarsa_lambda(q, model, steps):
    _traced(q, model, steps, False)


def q_lambda(q, model, steps):
    _traced(q, model, steps, True)


@njit
def n_step_sarsa(q, model, steps):
    states, actions, rewards = (
        np.zeros(N_STEPS, np.int64),
        np.zeros(N_STEPS, np.int64),
        np.zeros(N_STEPS),
    )
    state, age = _start(model), 0
    action = act(q, state)
    for _ in range(steps):
        after, reward, done = _step(model, state, action)
        states[age % N_STEPS], actions[age % N_STEPS], rewards[age % N_STEPS] = (
            state,
            action,
            reward,
        )
        state, action, age = after, act(q, after), age + 1
        over = done or age == model.time_limit
        for first in range(max(age - N_STEPS, 0), age if over else age - N_STEPS + 1):
            target = 0.0 if done else q[state, action]
            for later in range(age - 1, first - 1, -1):
                target = rewards[later % N_STEPS] + GAMMA * target
            cell = states[first % N_STEPS], actions[first % N_STEPS]
            q[cell] += ALPHA * (target - q[cell])
        if over:
            state, age = _start(model), 0
            action = act(q, state)


@njit
def dyna_q(q, model, steps):
    afters, rewards, ends = np.full(q.shape, -1), np.zeros(q.shape), np.zeros(q.shape, np.bool_)
    tried, n_tried, state, age = np.zeros((q.size, 2), np.int64), 0, _start(model), 0
    for _ in range(steps):
        action = act(q, state)
        after, reward, done = _step(model, state, action)
        observe(q, state, action, reward, after, done)
        if afters[state, action] < 0:
            tried[n_tried, 0], tried[n_tried, 1], n_tried = state, action, n_tried + 1
        afters[state, action], rewards[state, action], ends[state, action] = after, reward, done
        for _ in range(PLANNING_STEPS):
            pick = np.random.randint(n_tried)
            s, a = tried[pick, 0], tried[pick, 1]
            observe(q, s, a, rewards[s, a], afters[s, a], ends[s, a])
        state, age = after, age + 1
        if done or age == model.time_limit:
            state, age = _start(model), 0


@njit
def _tile(position, velocity, rows):
    for tiling in range(8):
        x = int((position + 1.2) / 1.8 * 8 + tiling / 8)
        y = int((velocity + 0.07) / 0.14 * 8 + tiling * 3 % 8 / 8)
        rows[tiling] = (tiling * 9 + min(x, 8)) * 9 + min(y, 8)


@njit
def _act_on_tiles(weights, rows, values):
    for action in range(3):
        values[0, action] = 0.0
        for row in rows:
            values[0, action] += weights[row, action]
    return act(values, 0)


@njit
def tiled_sarsa(steps):
    """MountainCar with 8 tilings of 8 × 8."""
    weights, values = np.zeros((8 * 81, 3)), np.zeros((1, 3))
    rows, next_rows, age = np.zeros(8, np.int64), np.zeros(8, np.int64), 0
    for _ in range(steps):
        if age == 0:
            position, velocity = np.random.uniform(-0.6, -0.4), 0.0
            _tile(position, velocity, rows)
            action = _act_on_tiles(weights, rows, values)
        velocity += (action - 1) * 0.001 - 0.0025 * np.cos(3 * position)
        velocity = min(max(velocity, -0.07), 0.07)
        position = min(max(position + velocity, -1.2), 0.6)
        if position == -1.2 and velocity < 0:
            velocity = 0.0
        done = position >= 0.5 and velocity >= 0
        _tile(position, velocity, next_rows)
        next_action = _act_on_tiles(weights, next_rows, values)
        error = -1.0 + (0.0 if done else GAMMA * values[0, next_action])
        for row in rows:
            error -= weights[row, action]
        for tiling in range(8):
            weights[rows[tiling], action] += ALPHA / 8 * error
            rows[tiling] = next_rows[tiling]
        action, age = next_action, 0 if done or age == 199 else age + 1
    return weights
