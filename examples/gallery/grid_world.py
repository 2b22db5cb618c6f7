"""Grid worlds as MDPs, for the scripts beside this one."""

import numpy as np

import fastrl

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left


def grid_world(picture, step_reward, goal_reward, wind=0):
    """S is the start, G the goal and # a wall. `wind` lifts whoever leaves each column."""
    tiles = np.array([list(line) for line in picture.split()])
    rows, columns = np.indices(tiles.shape).reshape(2, -1, 1)
    lift = np.broadcast_to(wind, tiles.shape[1])[columns]
    targets = rows + MOVES[:, 0] - lift, columns + MOVES[:, 1]
    after = np.ravel_multi_index(targets, tiles.shape, mode="clip")
    after = np.where(tiles.flat[after] == "#", np.arange(tiles.size)[:, None], after)[..., None]
    arrived = tiles.flat[after] == "G"
    rewards, start = np.where(arrived, goal_reward, step_reward), np.argmax(tiles == "S")
    return fastrl.MDP.from_outcomes(np.ones(after.shape), after, rewards, arrived, start=start)
