"""Example 10.1: tile-coded SARSA gets the car up the hill in under 150 steps."""

import gymnasium as gym
import numpy as np
from matplotlib import pyplot

import fastrl


def main(runs=100):
    env, findings = gym.make("MountainCar-v0", max_episode_steps=-1), {}
    options = {"features": fastrl.Tiles(8, 8), "epsilon": 0, "gamma": 1}
    alphas = [0.1, 0.2, 0.5]
    result = fastrl.sweep(fastrl.Sarsa, env, {"alpha": alphas}, seeds=runs, episodes=500, **options)
    ax = pyplot.subplots(layout="constrained")[1]
    for alpha, lengths in zip(alphas, result.lengths.mean(axis=1), strict=True):
        ax.semilogy(np.arange(1, 501), lengths, label=f"α = {alpha} / 8")
        findings[f"steps by episode 500, α = {alpha} / 8"] = lengths[-20:].mean()
    ax.set(xlabel="Episodes", ylabel="Steps per episode", ylim=(100, 1000))
    ax.legend()
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("mountain_car.png")
