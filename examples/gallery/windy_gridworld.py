"""Example 6.5: SARSA finds the 15-step path, and its ε-greedy episodes take a few more."""

import numpy as np
from grid_world import grid_world
from matplotlib import pyplot

import fastrl

PICTURE = ".......... " * 3 + "S......G.. " + ".......... " * 3
WIND = 0, 0, 0, 1, 1, 1, 2, 2, 1, 0


def main(runs=1_000):
    world = grid_world(PICTURE, step_reward=-1, goal_reward=-1, wind=WIND)
    options = {"alpha": 0.5, "epsilon": 0.1, "gamma": 1, "seed": 0}
    history = fastrl.Sarsa.for_env(world, n_agents=runs, **options).learn(world, steps=8_000)
    agent = fastrl.Sarsa.for_env(world, **options)
    later = agent.learn(world, episodes=1_000).lengths[500:]

    _, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    left.plot(history.steps[0], history.episodes.mean(axis=0))
    left.set(xlabel="Steps", ylabel="Episodes", title=f"Mean of {runs:,} runs")
    fastrl.plot_grid(agent, (7, 10), right).set_title("One agent after 1,000 episodes")
    return {
        "shortest path": -fastrl.value_iteration(world, 1).v @ world.start,
        "shortest episode": later.min(),
        "median episode": np.median(later),
        "mean episode": later.mean(),
        "episodes in 8,000 steps": history.episodes[:, -1].mean(),
    }


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("windy_gridworld.png")
