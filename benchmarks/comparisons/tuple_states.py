"""`act` and `observe` from Python with tuples as states, against a `defaultdict` of NumPy rows."""

import random
from collections import defaultdict

import numpy as np

import fastrl

from ..problems import OPTIONS, seconds

STEPS, N_ACTIONS = 200_000, 4


class DictAgent:
    """Q-learning as tutorials write it, with the quicker of the usual calls."""

    def __init__(self, alpha, gamma, epsilon):
        self.q = defaultdict(lambda: np.zeros(N_ACTIONS))
        self.alpha, self.gamma, self.epsilon = alpha, gamma, epsilon

    def act(self, state):
        explores = random.random() < self.epsilon
        self.row = self.q[state]
        self.action = random.randrange(N_ACTIONS) if explores else int(self.row.argmax())
        return self.action

    def observe(self, state, reward, terminated, truncated):
        target = reward + (0.0 if terminated else self.gamma * self.q[state].max())
        self.row[self.action] += self.alpha * (target - self.row[self.action])


def walk(side, dimensions):
    """Return states that are drawn evenly from a grid."""
    points = np.random.default_rng(0).integers(side, size=(STEPS + 1, dimensions))
    return list(map(tuple, points.tolist()))


def drive(agent, states):
    state = states[0]
    for next_state in states[1:]:
        agent.act(state)
        agent.observe(next_state, -1.0, False, False)
        state = next_state


def timings(states):
    def ours():
        drive(fastrl.QLearning(None, N_ACTIONS, **OPTIONS, seed=0), states)

    ours()
    return seconds(ours), seconds(lambda: drive(DictAgent(**OPTIONS), states))


def compare():
    for side, dimensions in (10, 2), (2, 11), (10, 4), (10, 5):
        yield (
            f"{side**dimensions:,} states of {dimensions} numbers",
            *timings(walk(side, dimensions)),
        )
