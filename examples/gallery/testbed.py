"""Figures 2.2 and 2.4: on the 10-armed testbed exploring pays, and upper bounds pay more."""

import numpy as np
from matplotlib import pyplot
from numba import njit

import fastrl

METHODS = {
    "greedy": {"epsilon": 0},
    "ε = 0.01": {"epsilon": 0.01},
    "ε = 0.1": {"epsilon": 0.1},
    "UCB, c = 2": {"ucb": 2},
}


@njit
def reset(means, rng):
    return 0


@njit
def pull(means, arm, rng):
    return 0, rng.normal(means[arm], 1.0), True


def main(runs=2000, steps=1000):
    means = np.random.default_rng(0).normal(size=(runs, 10))
    env = fastrl.CompiledEnv(reset, pull, 1, 10, states=means)
    ax, findings = pyplot.subplots(figsize=(7, 4), layout="constrained")[1], {}
    for name, options in METHODS.items():
        agents = fastrl.QLearning.for_env(
            env, alpha=fastrl.Visits(), n_agents=runs, seed=0, **options
        )
        history = agents.learn(env, episodes=steps)
        history.plot(ax, name)
        findings[name] = {
            "reward at the end": history.returns[:, -100:].mean(),
            "best arm found": np.mean(agents.policy[:, 0] == means.argmax(axis=1)),
            "greedy reward": agents.evaluate(env).mean(),
        }
    ax.set(xlabel="Steps", ylabel="Average reward")
    return findings


if __name__ == "__main__":
    for name, found in main().items():
        print(f"{name}: " + ", ".join(f"{what} {value:.2f}" for what, value in found.items()))
    pyplot.savefig("testbed.png")
