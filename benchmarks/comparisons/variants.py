"""Expected SARSA and Double Q-learning against our own Q-learning."""

import fastrl

from ..problems import learning, problem

STEPS = 5_000_000


def compare():
    for name in "Taxi", "CliffWalking", "FrozenLake 8x8", "1000x16x3":
        env = problem(name)[0]
        plain = learning(fastrl.QLearning, env, STEPS)
        for cls in fastrl.ExpectedSarsa, fastrl.DoubleQLearning:
            yield f"{cls.__name__}, {name}", learning(cls, env, STEPS), plain
