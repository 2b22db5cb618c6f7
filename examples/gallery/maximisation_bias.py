"""Example 6.7: Q-learning is lured left by the best of many noisy losses; Double Q is not."""

import numpy as np
from matplotlib import pyplot
from numba import njit

import fastrl

A, B, LEFT = 0, 1, 0
LEGAL = np.array([np.arange(10) < 2, np.arange(10) < 10])  # A has two actions, and B has ten


@njit
def reset(state, rng):
    state[0] = A
    return A


@njit
def step(state, action, rng):
    if state[0] == B:
        return B, rng.normal(-0.1, 1.0), True
    state[0] = B
    return B, 0.0, action != LEFT


def main(runs=10_000):
    env, findings = fastrl.CompiledEnv(reset, step, 2, 10, state=[A], action_mask=LEGAL), {}
    ax = pyplot.subplots(layout="constrained")[1]
    for cls in fastrl.QLearning, fastrl.DoubleQLearning:
        agents = cls.for_env(env, alpha=0.1, epsilon=0.1, gamma=1, n_agents=runs, seed=0)
        went_left = np.mean(agents.learn(env, episodes=300).lengths == 2, axis=0)
        ax.plot(np.arange(1, 301), 100 * went_left, label=cls.__name__)
        findings[f"{cls.__name__} peak"] = went_left.max()
        findings[f"{cls.__name__} at the end"] = went_left[-20:].mean()
    ax.axhline(5, color="grey", linestyle="--", label="Optimal")
    ax.set(xlabel="Episodes", ylabel="Left from A, %", ylim=(0, 100))
    ax.legend()
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("maximisation_bias.png")
