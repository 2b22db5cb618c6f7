"""The problems of the speed suite, for fastrl and for its rivals."""

import os
import time

import gymnasium as gym
import numpy as np

import fastrl

from .rivals import workloads

OPTIONS = {"alpha": workloads.ALPHA, "gamma": workloads.GAMMA, "epsilon": workloads.EPSILON}

ENVS = {
    "Taxi": ("Taxi-v4", {}),
    "Taxi, rainy": ("Taxi-v4", {"is_rainy": True}),
    "CliffWalking": ("CliffWalking-v1", {}),
    "CliffWalking, slippery": ("CliffWalkingSlippery-v1", {}),
    "FrozenLake 4x4": ("FrozenLake-v1", {}),
    "FrozenLake 8x8": ("FrozenLake8x8-v1", {}),
    "FrozenLake 8x8, no reward": ("FrozenLake8x8-v1", {"reward_schedule": (0, 0, 0)}),
}


def cases(*values):
    """Return an asv parameter's values, or for a smoke run only the first."""
    return list(values[:1] if os.environ.get("FASTRL_SMALL_BENCHMARKS") else values)


def problem(name):
    """Return an env for fastrl and the same as a rival's model. "SxAxK" is a random MDP."""
    if name in ENVS:
        env_id, options = ENVS[name]
        return gym.make(env_id, **options), workloads.from_gymnasium(env_id, **options)
    model = workloads.random_mdp(*map(int, name.split("x")))
    chances = np.diff(model.cumulative, prepend=0)
    outcomes = chances, model.next_state, model.reward, model.terminated
    return fastrl.MDP.from_outcomes(*outcomes, time_limit=model.time_limit), model


def seconds(function, repeats=3):
    """Return the best of a few timings. The caller has already warmed the function."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def learning(cls, env, steps, repeats=3, threads=1, backend="auto", **options):
    """Time the building and training of a new agent, once it has been compiled."""

    def train():
        agent = cls.for_env(env, **OPTIONS | options, seed=0)
        agent.learn(env, steps=steps, threads=threads, backend=backend)

    train()
    return seconds(train, repeats)
