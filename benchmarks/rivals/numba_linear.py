"""Linear prediction and control as a practised Numba user writes them: a compiled loop a run.

The loops repeat their common lines, as Numba would count references to arrays passed to a helper.
"""

import numpy as np
from numba import njit, prange


@njit(fastmath=True)
def td(weights, features, behaviour, ratios, model, steps, alpha, lam, gamma, seed):
    cumulative, next_state, rewards, terminated, starts = model
    np.random.seed(seed)
    trace, state = np.zeros(len(weights)), starts[np.random.randint(len(starts))]
    for _ in range(steps):
        draw, action, k = np.random.random(), 0, 0
        while draw >= behaviour[state, action]:
            action += 1
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        reward = rewards[state, action, k]
        value = next_value = 0.0
        for i in range(len(weights)):
            value += weights[i] * features[state, i]
            next_value += weights[i] * features[after, i]
        error = reward + (0.0 if done else gamma * next_value) - value
        ratio = ratios[state, action]
        for i in range(len(weights)):
            trace[i] = ratio * (gamma * lam * trace[i] + features[state, i])
            weights[i] += alpha * error * trace[i]
        state = after
        if done:
            trace[:] = 0.0
            state = starts[np.random.randint(len(starts))]


@njit(fastmath=True)
def tdrc(weights, features, behaviour, ratios, model, steps, alpha, lam, gamma, seed):
    cumulative, next_state, rewards, terminated, starts = model
    np.random.seed(seed)
    trace, second, state = (
        np.zeros(len(weights)),
        np.zeros(len(weights)),
        starts[np.random.randint(len(starts))],
    )
    for _ in range(steps):
        draw, action, k = np.random.random(), 0, 0
        while draw >= behaviour[state, action]:
            action += 1
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        reward = rewards[state, action, k]
        value = next_value = 0.0
        for i in range(len(weights)):
            value += weights[i] * features[state, i]
            next_value += weights[i] * features[after, i]
        discount, ratio = 0.0 if done else gamma, ratios[state, action]
        error, overlap, expected = reward + discount * next_value - value, 0.0, 0.0
        for i in range(len(weights)):
            trace[i] = ratio * (gamma * lam * trace[i] + features[state, i])
            overlap += trace[i] * second[i]
            expected += features[state, i] * second[i]
        correction = discount * (1 - lam) * overlap
        for i in range(len(weights)):
            weights[i] += alpha * (error * trace[i] - correction * features[after, i])
            second[i] += alpha * (error * trace[i] - expected * features[state, i] - second[i])
        state = after
        if done:
            trace[:] = 0.0
            state = starts[np.random.randint(len(starts))]


@njit(fastmath=True)
def emphatic_td(weights, features, behaviour, ratios, model, steps, alpha, lam, gamma, seed):
    cumulative, next_state, rewards, terminated, starts = model
    np.random.seed(seed)
    trace, follow_on, state = np.zeros(len(weights)), 1.0, starts[np.random.randint(len(starts))]
    for _ in range(steps):
        draw, action, k = np.random.random(), 0, 0
        while draw >= behaviour[state, action]:
            action += 1
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        reward = rewards[state, action, k]
        value = next_value = 0.0
        for i in range(len(weights)):
            value += weights[i] * features[state, i]
            next_value += weights[i] * features[after, i]
        error = reward + (0.0 if done else gamma * next_value) - value
        ratio, emphasis = ratios[state, action], lam + (1 - lam) * follow_on
        for i in range(len(weights)):
            trace[i] = ratio * (gamma * lam * trace[i] + emphasis * features[state, i])
            weights[i] += alpha * error * trace[i]
        state, follow_on = after, gamma * ratio * follow_on + 1
        if done:
            trace[:] = 0.0
            state, follow_on = starts[np.random.randint(len(starts))], 1.0


@njit(fastmath=True)
def tabular_td0(values, features, behaviour, ratios, model, steps, alpha, lam, gamma, seed):
    cumulative, next_state, rewards, terminated, starts = model
    np.random.seed(seed)
    state = starts[np.random.randint(len(starts))]
    for _ in range(steps):
        draw, action, k = np.random.random(), 0, 0
        while draw >= behaviour[state, action]:
            action += 1
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        reward = rewards[state, action, k]
        error = reward + (0.0 if done else gamma * values[after]) - values[state]
        values[state] += alpha * ratios[state, action] * error
        state = starts[np.random.randint(len(starts))] if done else after


@njit(fastmath=True)
def sparse_td(weights, active, behaviour, ratios, model, steps, alpha, lam, gamma, seed):
    """Binary features, listed in `active`. Only traces above 1e-16 are kept, in a list."""
    cumulative, next_state, rewards, terminated, starts = model
    np.random.seed(seed)
    trace, live, count = np.zeros(len(weights)), np.zeros(len(weights), np.int64), 0
    state = starts[np.random.randint(len(starts))]
    for _ in range(steps):
        draw, action, k = np.random.random(), 0, 0
        while draw >= behaviour[state, action]:
            action += 1
        if cumulative.shape[2] > 1:
            draw = np.random.random()
            while draw >= cumulative[state, action, k]:
                k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        reward = rewards[state, action, k]
        error = reward
        for j in range(active.shape[1]):
            error += (0.0 if done else gamma) * weights[active[after, j]] - weights[
                active[state, j]
            ]
        for j in range(active.shape[1]):
            i = active[state, j]
            if trace[i] == 0:
                live[count] = i
                count += 1
            trace[i] += 1
        ratio, kept = ratios[state, action], 0
        for j in range(count):
            i = live[j]
            weights[i] += alpha * error * ratio * trace[i]
            trace[i] *= 0.0 if done else ratio * gamma * lam
            if trace[i] < 1e-16:
                trace[i] = 0
            else:
                live[kept] = i
                kept += 1
        state, count = starts[np.random.randint(len(starts))] if done else after, kept


@njit(parallel=True)
def _sweep(weights, features, behaviour, ratios, a, b, c, d, e, steps, alphas, lams, gamma):
    seeds = weights.shape[1]
    for run in prange(len(weights) * seeds):
        setting, seed = run // seeds, run % seeds
        options = steps, alphas[setting], lams[setting], gamma, seed
        td(weights[setting, seed], features, behaviour, ratios, (a, b, c, d, e), *options)


def tables(policy, behaviour):
    """Return the behaviour's running sums, and the ratios."""
    running = np.cumsum(behaviour, axis=1)
    running[:, -1] = 1.0
    return running, policy / np.where(behaviour > 0, behaviour, 1.0)


def sweep(model, features, policy, behaviour, alphas, lams, gamma, seeds, steps):
    """Return weights `[setting, seed, feature]`. `model` has no time limit."""
    weights = np.zeros((len(alphas), seeds, features.shape[1]))
    _sweep(weights, features, *tables(policy, behaviour), *model[:5], steps, alphas, lams, gamma)
    return weights


@njit(fastmath=True)
def true_online_sarsa(weights, features, model, steps, alpha, lam, gamma, epsilon):
    """`weights` are `[action, feature]`."""
    cumulative, next_state, rewards, terminated, starts = model
    n_actions, size = weights.shape
    trace, old_value = np.zeros((n_actions, size)), 0.0
    state, action = starts[np.random.randint(len(starts))], np.random.randint(n_actions)
    for _ in range(steps):
        draw, k = np.random.random(), 0
        while draw >= cumulative[state, action, k]:
            k += 1
        after, done = next_state[state, action, k], terminated[state, action, k]
        if done:
            after = starts[np.random.randint(len(starts))]
        explored = np.random.randint(n_actions) if np.random.random() < epsilon else -1
        following, next_value = explored, -np.inf
        for other in range(n_actions):
            total = 0.0
            for i in range(size):
                total += weights[other, i] * features[after, i]
            if other == explored or (explored < 0 and (other == 0 or total > next_value)):
                following, next_value = other, total
        value = traced = 0.0
        for i in range(size):
            value += weights[action, i] * features[state, i]
            traced += trace[action, i] * features[state, i]
        error = rewards[state, action, k] + (0.0 if done else gamma * next_value) - value
        for other in range(n_actions):
            mark = (1 - alpha * gamma * lam * traced) * (other == action)
            drift = alpha * (value - old_value) * (other == action)
            for i in range(size):
                trace[other, i] = gamma * lam * trace[other, i] + mark * features[state, i]
                weights[other, i] += alpha * (error + value - old_value) * trace[other, i]
                weights[other, i] -= drift * features[state, i]
        state, action, old_value = after, following, next_value
        if done:
            trace[:], old_value = 0.0, 0.0
