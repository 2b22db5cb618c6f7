"""Building an agent and training it briefly on Taxi, against a hand-written Numba loop."""

import numpy as np

import fastrl

from ..problems import learning, problem, seconds
from ..rivals import numba_loop


def compare():
    env, model = problem("Taxi")
    for steps in 10_000, 100_000:
        rival = seconds(lambda: numba_loop.train(model, 1, steps, np.float64), 100)  # noqa: B023
        for name, given in ("env", env), ("MDP", fastrl.MDP.from_env(env)):
            yield f"{steps:,} steps, {name}", learning(fastrl.QLearning, given, steps, 100), rival
