"""`learn` for one agent on one core, in float64, against a hand-written Numba loop."""

import numpy as np

import fastrl

from ..problems import ENVS, learning, problem, seconds
from ..rivals import numba_loop

STEPS = 3_000_000
PROBLEMS = [
    *ENVS,
    *("100x2x2", "1000x64x3", "10000x8x4", "30000x4x1", "50000x32x3"),
    *("100000x4x3", "1000000x2x1", "1000000x4x3"),
]


def compare(problems=PROBLEMS):
    for name in problems:
        env, model = problem(name)
        numba_loop.train(model, 1, 1, np.float64)
        rival = seconds(lambda: numba_loop.train(model, 1, STEPS, np.float64), 2)  # noqa: B023
        for cls in fastrl.QLearning, fastrl.Sarsa:
            yield f"{cls.__name__}, {name}", learning(cls, env, STEPS), rival
