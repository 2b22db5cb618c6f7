"""Example 6.6: Q-learning learns the path along the edge and falls off it; SARSA keeps away."""

import gymnasium as gym
import numpy as np
from matplotlib import pyplot

import fastrl


def main(runs=1_000):
    env, findings = gym.make("CliffWalking-v1"), {}
    _, axes = pyplot.subplot_mosaic("aq;as", figsize=(12, 4), layout="constrained")
    for cls, panel in (fastrl.Sarsa, "s"), (fastrl.QLearning, "q"):
        options = {"alpha": 0.5, "epsilon": 0.1, "gamma": 1, "seed": 0}
        history = cls.for_env(env, n_agents=runs, **options).learn(env, episodes=500)
        history.plot(axes["a"], label=cls.__name__).set_ylim(-100, 0)
        agent = cls.for_env(env, **options)
        agent.learn(env, episodes=500)
        fastrl.plot_grid(agent, env, axes[panel]).set_title(cls.__name__)
        findings[f"{cls.__name__} online"] = np.mean(history.returns[:, -100:])
    return findings | {"QLearning greedy": agent.evaluate(env, 1)[0]}


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("cliff_walking.png")
