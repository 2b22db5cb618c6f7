"""`learn` on envs that are stepped in Python, against the bare env with no learner at all."""

from functools import partial

import gymnasium as gym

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


def recorded(env):
    """Make an env note its calls, and return them, so that the bare env can do the same work."""
    calls, step, reset = [], env.step, env.reset
    env.step = lambda action: calls.append(action) or step(action)
    env.reset = lambda **options: calls.append(options) or reset(**options)
    return calls


def replay(env, calls):
    for call in calls:
        if type(call) is dict:
            env.reset(**call)
        else:
            env.step(call)


def compare():
    bins = fastrl.Bins(6, low=[-2.4, -3, -0.21, -3], high=[2.4, 3, 0.21, 3])
    cases = {
        "Taxi, fickle": (gym.make("Taxi-v4", fickle_passenger=True), 30_000, None),
        "FrozenLake": (gym.make("FrozenLake-v1"), 30_000, None),
        "Blackjack": (gym.make("Blackjack-v1"), 10_000, None),
        "CartPole, Bins": (gym.make("CartPole-v1"), 30_000, bins),
        "Taxi, a vector of 4": (gym.make_vec("Taxi-v4", 4), 20_000, None),
        "CartPole, NumPy's vector of 256": (gym.make_vec("CartPole-v1", 256), 500_000, bins),
        "an env that does next to nothing": (Ring(), 1_000_000, None),
    }
    for name, (env, steps, features) in cases.items():

        def train(env=env, steps=steps, features=features):
            agent = fastrl.QLearning.for_env(env, features=features, seed=0)
            agent.learn(env, steps=steps, backend="python")

        calls = recorded(env)
        train()
        del env.step, env.reset
        yield name, seconds(train), seconds(partial(replay, env, calls))
