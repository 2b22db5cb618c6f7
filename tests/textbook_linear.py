"""Linear prediction as the book and the papers write it, on dense vectors in plain Python."""

import numpy as np


class Predictor:
    def __init__(self, name, features, alpha, gamma, lam=0, trace="accumulating", beta=1, eta=1):
        self.name, self.x, self.trace = name, features, trace
        self.alpha, self.gamma, self.lam, self.beta, self.eta = alpha, gamma, lam, beta, eta
        self.w, self.h = np.zeros((2, len(features(0))))
        self.begin()

    def begin(self):
        self.z, self.plain_z = np.zeros((2, len(self.w)))
        self.follow_on, self.old_value = 1, 0

    def step(self, state, ratio, reward, after, terminated):
        alpha, gamma, lam, x = self.alpha, self.gamma, self.lam, self.x(state)
        next_x = 0 * x if terminated else self.x(after)
        value, next_value = self.w @ x, self.w @ next_x
        error = reward + gamma * next_value - value
        emphasis = lam + (1 - lam) * self.follow_on if self.name == "EmphaticTD" else 1
        self.follow_on = gamma * ratio * self.follow_on + 1
        kept = self.plain_z * (x == 0) if self.trace == "replacing" else self.plain_z
        self.plain_z = z = ratio * (gamma * lam * kept + emphasis * x)
        if self.trace == "dutch":
            fade = ratio * gamma * lam
            self.z = fade * self.z + ratio * emphasis * (1 - alpha * fade * self.z @ x) * x
            drift, self.old_value = value - self.old_value, next_value
            self.w += alpha * (error + drift) * self.z - alpha * drift * ratio * emphasis * x
        else:
            self.w += alpha * error * z
        if self.name == "TDRC":
            self.w -= alpha * gamma * (1 - lam) * (z @ self.h) * next_x
            self.h += alpha * self.eta * (error * z - (self.h @ x) * x - self.beta * self.h)


def online_lambda_return(x, rewards, alpha, gamma, lam):
    """Section 12.4, for one episode: redo all its updates each time that it grows by a step."""
    ends = [np.zeros(x.shape[1])]
    for horizon in range(1, len(rewards) + 1):
        targets, target = [], ends[horizon - 1] @ x[horizon]
        for time in range(horizon - 1, -1, -1):
            target = rewards[time] + gamma * ((1 - lam) * ends[time] @ x[time + 1] + lam * target)
            targets.insert(0, target)
        w = ends[0]
        for time, target in enumerate(targets):
            w = w + alpha * (target - w @ x[time]) * x[time]
        ends.append(w)
    return ends[-1]
