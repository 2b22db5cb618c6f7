"""Envs in the styles that people write, and the comparisons that the recording's tests share."""

import gymnasium as gym
import numpy as np
from scipy import stats

import fastrl


class Walk(gym.Env):
    """Eight cells in a row. Subclasses override `move`, `pay`, `begin` or `is_over`."""

    def __init__(self):
        self.observation_space, self.action_space = gym.spaces.Discrete(8), gym.spaces.Discrete(2)
        self.cell = 0
        self.prepare()

    def prepare(self):
        pass

    def begin(self):
        self.cell = 2

    def move(self, action):
        return 2 * action - 1

    def pay(self):
        return float(self.cell == 7)

    def is_over(self):
        return self.cell in (0, 7)

    def describe(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin()
        return self.cell, self.describe()

    def step(self, action):
        self.cell = int(min(max(self.cell + self.move(action), 0), 7))
        return self.cell, self.pay(), self.is_over(), False, self.describe()


class Slippery(Walk):
    def move(self, action):
        return (2 * action - 1) * (1 if self.np_random.random() < 0.75 else -1)


class Draws(gym.Env):
    """One step, which pays what `draw(env)` gives."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self, draw):
        self.draw = draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.draw(self), True, False, {}


def learned(env, steps=20_000, seed=0, backend="auto", **options):
    agent = fastrl.QLearning.for_env(env, seed=seed, epsilon=0.5, **options)
    return agent, agent.learn(env, steps, backend=backend)


def assert_same_run(env, steps=20_000):
    """With no chance in the env, a recorded run is the stepped run to the bit."""
    fast = fastrl.compile(env)
    (agent, history), (stepped, expected) = learned(fast, steps), learned(env, steps, 0, "python")
    assert history.backend == "compiled"
    np.testing.assert_array_equal(history.returns, expected.returns)
    np.testing.assert_array_equal(agent.q, stepped.q)
    return fast


def returns_at_random(env, episodes, backend="auto"):
    agent = fastrl.QLearning.for_env(env, seed=1, epsilon=1.0)
    return agent.learn(env, episodes=episodes, backend=backend).returns


def assert_same_distribution(env, episodes=3000):
    fast = fastrl.compile(env)
    replayed, stepped = (
        returns_at_random(fast, 4 * episodes),
        returns_at_random(env, episodes, "python"),
    )
    assert stats.ks_2samp(replayed.round(9), stepped.round(9), method="asymp").pvalue > 1e-4
    error = np.sqrt(replayed.var() / len(replayed) + stepped.var() / len(stepped))
    assert abs(replayed.mean() - stepped.mean()) <= 4.5 * error + 1e-9
    return fast


def line(fast, heading):
    return next(each.split(": ", 1)[1] for each in str(fast).splitlines() if f" {heading}" in each)


def states_found(fast):
    return int(line(fast, "Found").split()[0].replace(",", ""))


def share_replayed(fast):
    return float(line(fast, "Replayed").split("%")[0]) / 100


def law_of(mdp):
    """Return the probability of each reward of a one-step model."""
    live = slice(*mdp.outcomes.offsets[mdp.start.argmax() :][:2])
    rewards, places = np.unique(mdp.outcomes.reward[live], return_inverse=True)
    return dict(
        zip(rewards.tolist(), np.bincount(places, mdp.outcomes.probability[live]), strict=True)
    )
