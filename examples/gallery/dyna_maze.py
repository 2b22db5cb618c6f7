"""Example 8.1: with 0, 5 and 50 planning steps, Dyna-Q needs about 25, 5 and 3 episodes."""

import numpy as np
from grid_world import grid_world
from matplotlib import pyplot

import fastrl

PICTURE = """
    .......#G
    ..#....#.
    S.#....#.
    ..#......
    .....#...
    .........
"""


def main(runs=30):
    maze, findings = grid_world(PICTURE, step_reward=0, goal_reward=1), {}
    options = {"alpha": 0.1, "epsilon": 0.1, "gamma": 0.95}
    settings = {"planning_steps": [0, 5, 50]}
    result = fastrl.sweep(fastrl.DynaQ, maze, settings, seeds=runs, episodes=50, **options)
    ax = pyplot.subplots(layout="constrained")[1]
    for n, lengths in zip(settings["planning_steps"], result.lengths.mean(axis=1), strict=True):
        ax.plot(np.arange(2, 51), lengths[1:], label=f"{n} planning steps")
        findings[f"episodes to a path under 30 steps, n = {n}"] = 1 + np.argmax(lengths < 30)
    ax.set(xlabel="Episodes", ylabel="Steps per episode")
    ax.legend()
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("dyna_maze.png")
