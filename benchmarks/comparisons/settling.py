"""The default, count-based α against a constant one."""

import functools

import numpy as np

import fastrl

from ..problems import learning, problem, seconds

STEPS = 5_000_000
CASES = [
    *(
        (name, None)
        for name in ("Taxi", "CliffWalking", "FrozenLake 8x8", "10000x8x4", "100000x4x3")
    ),
    *((name, 64) for name in ("Taxi", "FrozenLake 8x8")),
]


def step_by_hand(alpha, states):
    agent = fastrl.QLearning(500, 6, alpha=alpha, seed=0)
    for state in states:
        agent.act(state)
        agent.observe(state, 1.0, False, False)


def compare():
    for name, n_agents in CASES:
        env, steps = problem(name)[0], STEPS // (n_agents or 1)
        for cls in fastrl.QLearning, fastrl.Sarsa:
            times = (
                learning(cls, env, steps, alpha=each, n_agents=n_agents) for each in (None, 0.1)
            )
            yield f"{cls.__name__}, {name}, {n_agents or 1}", *times
    states = np.random.default_rng(0).integers(500, size=300_000).tolist()
    loops = (functools.partial(step_by_hand, alpha, states) for alpha in (None, 0.1))
    yield "act and observe", *map(seconds, loops)
