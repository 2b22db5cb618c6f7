"""`learn(backend="cuda")` in float32, transfers counted, against a JAX scan on the same card."""

import os

import numpy as np

import fastrl

from ..problems import learning, problem, seconds

STEPS = 20_000
SIZES = 1_024, 4_096, 16_384, 65_536, 262_144


def compare():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from numba import cuda

    from ..rivals import jax_scan

    if not cuda.is_available():
        raise ImportError("it needs an NVIDIA GPU, its driver and the cuda extra")
    for name in "FrozenLake 8x8", "Taxi":
        env, model = problem(name)
        for n_agents in SIZES:
            jax_scan.train(model, n_agents, STEPS)
            rival = seconds(lambda: jax_scan.train(model, n_agents, STEPS), 1)  # noqa: B023
            options = {"n_agents": n_agents, "dtype": np.float32, "threads": None}
            ours = learning(fastrl.QLearning, env, STEPS, backend="cuda", **options)
            yield f"{name}, {n_agents:,} agents × {STEPS:,} steps", ours, rival
