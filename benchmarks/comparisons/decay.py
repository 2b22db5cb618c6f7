"""Decaying ε against constant ε. The decay is slight, so that both runs learn alike."""

import fastrl

from ..problems import learning, problem

STEPS = 5_000_000
SCHEDULES = {
    "Linear": fastrl.Linear(0.11, 0.09, steps=STEPS),
    "Exponential": fastrl.Exponential(0.11, 1 - 0.2 / STEPS),
    "Exponential by episode": fastrl.Exponential(0.11, 1 - 2 / STEPS, per="episode"),
}


def compare():
    for name in "Taxi", "CliffWalking", "FrozenLake 8x8":
        env = problem(name)[0]
        for cls in fastrl.QLearning, fastrl.Sarsa:
            constant = learning(cls, env, STEPS)
            for kind, epsilon in SCHEDULES.items():
                decaying = learning(cls, env, STEPS, epsilon=epsilon)
                yield f"{cls.__name__}, {name}, {kind}", decaying, constant
