"""10M steps of Q-learning on a user's own env, recording included, against stepping it."""

import fastrl

from ..own_envs import REPEATING
from ..problems import seconds

STEPS, STEPPED = 10_000_000, 50_000  # the stepped time is scaled up from fewer steps


def train(env, steps):
    fastrl.QLearning.for_env(env, seed=0).learn(env, steps=steps)


def compare(classes=REPEATING, steps=STEPS, stepped=STEPPED):
    for cls in classes:
        ours = seconds(lambda cls=cls: train(fastrl.compile(cls()), steps))
        yield cls.__name__, ours, seconds(lambda cls=cls: train(cls(), stepped)) * steps / stepped
