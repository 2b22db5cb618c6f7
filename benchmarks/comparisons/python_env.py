"""`learn` on envs that are stepped in Python, against the bare env with no learner at all."""

import gymnasium as gym
import numpy as np

import fastrl

from ..problems import seconds


class Ring(gym.Env):
    """About as little work as an env can do."""

    observation_space, action_space = gym.spaces.Discrete(50), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = (self.place + 1 + action) % 50
        return self.place, 1.0, self.place == 49, False, {}


class Recorder(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions = []

    def step(self, action):
        self.actions.append(action)
        return self.env.step(action)

    def reset(self, *, seed=None, options=None):
        self.seed = self.seed if seed is None else seed
        return self.env.reset(seed=seed)


def replay(env, seed, actions):
    env.reset(seed=seed)
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()


def compare():
    bins = fastrl.Bins(6, low=[-2.4, -3, -0.21, -3], high=[2.4, 3, 0.21, 3])
    cases = {
        "Taxi, fickle": (gym.make("Taxi-v4", fickle_passenger=True), 30_000, None),
        "Blackjack": (gym.make("Blackjack-v1"), 10_000, None),
        "CartPole, Bins": (gym.make("CartPole-v1"), 30_000, bins),
        "a trivial env": (Ring(), 1_000_000, None),
    }
    for name, (env, steps, features) in cases.items():

        def train(env=env, steps=steps, features=features):
            agent = fastrl.QLearning.for_env(env, features=features, dtype=np.float64, seed=0)
            agent.learn(env, steps=steps, backend="python")

        # The bare env gets the very same actions, so it has as many episodes to reset.
        train(recorder := Recorder(env))
        bare = seconds(lambda: replay(env, recorder.seed, recorder.actions))  # noqa: B023
        yield name, seconds(train), bare
