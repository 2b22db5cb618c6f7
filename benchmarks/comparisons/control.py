"""Average reward, Monte Carlo, upper bounds and linear control, against a Numba loop of each."""

from functools import partial

import numpy as np

import fastrl

from ..problems import OPTIONS, learning, problem, seconds
from ..rivals import numba_control, numba_linear
from .prediction import task

STEPS = 2_000_000
RIVALS = {
    "DifferentialQLearning": (fastrl.DifferentialQLearning, {"gamma": 1}, "differential_q"),
    "MonteCarlo": (fastrl.MonteCarlo, {}, "monte_carlo"),
    "QLearning with ucb": (fastrl.QLearning, {"epsilon": None, "ucb": 2}, "upper_bound_q"),
}


def compare():
    for name in "FrozenLake 8x8", "100x4x3":
        env, model = problem(name)
        for label, (cls, options, loop) in RIVALS.items():

            def rival(steps=STEPS, loop=loop, model=model):
                getattr(numba_control, loop)(np.zeros(model.reward.shape[:2]), model, steps)

            rival(1)
            yield f"{label}, {name}", learning(cls, env, STEPS, **options), seconds(rival)
    for size in 8, 64:
        mdp, model, given = task(size)
        features, rest = given["features"], (0.01, 0.9, OPTIONS["gamma"], OPTIONS["epsilon"])
        rival = partial(numba_linear.true_online_sarsa, np.zeros((2, size)), features, model[:5])
        rival(1, *rest)
        ours = learning(
            fastrl.SarsaLambda, mdp, STEPS, features=features, alpha=0.01, trace="dutch"
        )
        yield f"True online SARSA(λ), {size} features", ours, seconds(partial(rival, STEPS, *rest))
