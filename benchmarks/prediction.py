"""Prediction, control over features, average reward and logs."""

import numpy as np

import fastrl

from .comparisons import batch, prediction, prediction_sweep
from .problems import OPTIONS, cases, problem


class Prediction:
    params = cases("TD", "TDRC", "EmphaticTD"), cases(8, 64)
    param_names = "algorithm", "features"

    def setup(self, algorithm, n_features):
        self.cls, (self.mdp, _, options) = getattr(fastrl, algorithm), prediction.task(n_features)
        self.options = options | {"gamma": prediction.GAMMA, "seed": 0}
        self.learn()

    def learn(self):
        agent = self.cls.for_env(self.mdp, alpha=prediction.ALPHA, lam=0.8, **self.options)
        return agent.learn(self.mdp, 1_000_000)

    def time_learn(self, *_):
        self.learn()

    def track_error(self, *_):
        return float(self.learn().errors[-1])

    track_error.unit = "value error"


class PredictionSweep:
    params, param_names = cases(6, 64), ("features",)

    def setup(self, n_features):
        self.mdp, _, self.options = prediction.task(n_features)
        self.time_sweep()

    def time_sweep(self, *_):
        grid = prediction_sweep.GRID
        fastrl.sweep(fastrl.TD, self.mdp, grid, steps=20_000, gamma=0.9, threads=1, **self.options)


class Control:
    VARIANTS = {  # noqa: RUF012
        "DifferentialQLearning": {"gamma": 1},
        "MonteCarlo": {},
        "QLearning, upper bounds": {"epsilon": None, "ucb": 2},
        "SarsaLambda, true online": {"trace": "dutch", "features": np.tri(100, 32) / 32},
    }
    params, param_names = cases(*VARIANTS), ("variant",)

    def setup(self, variant):
        self.cls, self.mdp = getattr(fastrl, variant.split(",")[0]), problem("100x4x3")[0]
        self.learn(variant)

    def learn(self, variant):
        agent = self.cls.for_env(self.mdp, seed=0, **OPTIONS | self.VARIANTS[variant])
        return agent.learn(self.mdp, 2_000_000)

    def time_learn(self, variant):
        self.learn(variant)

    def track_reward_rate(self, variant):
        return float(self.learn(variant).reward_rate[-10:].mean())

    track_reward_rate.unit = "reward a step"


class Logs:
    def setup(self):
        self.agent = fastrl.QLearning(500, 6, alpha=0.1)
        self.log = batch.transitions(500, 6, 10**6, np.random.default_rng(0))
        self.time_learn_from()

    def time_learn_from(self):
        self.agent.learn_from(*self.log)
