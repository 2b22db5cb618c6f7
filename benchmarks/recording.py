"""`fastrl.compile`: recording a user's env, replaying it, and exploring it."""

import fastrl

from . import own_envs
from .problems import cases


class OwnEnv:
    params = cases("Workshop", "Orchard", "Bakery", "Glacier", "Trail", "Market")
    param_names = ("env",)

    def setup(self, name):
        if not hasattr(fastrl, "compile"):
            raise NotImplementedError
        self.cls = getattr(own_envs, name)
        self.steps = 2_000_000 if self.cls in own_envs.REPEATING else 200_000
        self.fast = fastrl.compile(self.cls())
        self.learn(self.fast)

    def learn(self, env):
        fastrl.QLearning.for_env(env, seed=0).learn(env, steps=self.steps)

    def time_compile_and_learn(self, name):
        self.learn(fastrl.compile(self.cls()))

    def time_learn_again(self, name):
        self.learn(self.fast)

    def peakmem_compile_and_learn(self, name):
        self.time_compile_and_learn(name)


class Exploring:
    params = cases("Workshop", "Orchard", "Noughts")
    param_names = ("env",)

    def setup(self, name):
        if not hasattr(fastrl, "compile"):
            raise NotImplementedError
        self.fast = fastrl.compile(getattr(own_envs, name)())

    def time_from_env(self, name):
        fastrl.MDP.from_env(self.fast, progress=False)
