"""Populations on one core, in float32, against the faster of a Numba loop and a JAX scan.

JAX takes every core that it finds, so run this under `taskset -c 0`.
"""

import numba
import numpy as np

import fastrl

from ..problems import ENVS, learning, problem, seconds
from ..rivals import numba_loop

SIZES = (64, 100_000), (512, 10_000), (4096, 2_000)  # agents, and steps for each
PROBLEMS = [*list(ENVS)[:-1], "100x2x2", "1000x16x3"]


def compare(problems=PROBLEMS):
    from ..rivals import jax_scan

    numba.set_num_threads(1)
    for name in problems:
        env, model = problem(name)
        numba_loop.train(model, 1, 1, np.float32)
        for n_agents, steps in SIZES:
            work = model, n_agents, steps
            jax_scan.train(*work)
            rival = min(
                seconds(lambda: numba_loop.train(*work, np.float32), 2),  # noqa: B023
                seconds(lambda: jax_scan.train(*work), 1),  # noqa: B023
            )
            for cls in fastrl.QLearning, fastrl.Sarsa:
                ours = learning(cls, env, steps, n_agents=n_agents, dtype=np.float32)
                yield f"{cls.__name__}, {name}, {n_agents} × {steps:,}", ours, rival
