"""Figure 6.3: on the cliff, Expected SARSA is best at every α, and SARSA fails as α nears 1."""

import gymnasium as gym
import numpy as np
from matplotlib import pyplot

import fastrl


def main(short_runs=50_000, long_episodes=100_000, n_alphas=19):
    env, alphas, findings = gym.make("CliffWalking-v1"), np.linspace(0.1, 1, n_alphas), {}
    ax = pyplot.subplots(figsize=(7, 5), layout="constrained")[1]
    regimes = {"interim": (short_runs, 100, ":"), "asymptotic": (10, long_episodes, "-")}
    for colour, cls in enumerate([fastrl.Sarsa, fastrl.QLearning, fastrl.ExpectedSarsa]):
        for regime, (seeds, episodes, line) in regimes.items():
            result = fastrl.sweep(
                cls, env, {"alpha": alphas}, seeds=seeds, episodes=episodes, points=1, gamma=1
            )
            label = f"{cls.__name__}, {regime}"
            findings[label] = result.summary()["mean"]
            ax.plot(alphas, findings[label], f"C{colour}{line}", marker=".", label=label)
    ax.set(xlabel="α", ylabel="Return per episode", ylim=(-160, 0))
    ax.legend(loc="lower center", ncols=2)
    return findings


if __name__ == "__main__":
    for label, returns in main().items():
        print(label, returns.round(1))
    pyplot.savefig("step_sizes.png")
