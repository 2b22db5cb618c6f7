"""Gymnasium envs in the styles that people write for themselves."""

# ruff: noqa: NPY002

import random
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Orchard(gym.Env):
    """Arrays, a dict of observations, and a rejection loop."""

    MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])

    def __init__(self, size=6):
        self.size, cell = size, spaces.Box(0, size - 1, (2,), int)
        self.observation_space = spaces.Dict(picker=cell, apple=cell)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.picker = self.apple = self.np_random.integers(self.size, size=2)
        while (self.apple == self.picker).all():
            self.apple = self.np_random.integers(self.size, size=2)
        return {"picker": self.picker, "apple": self.apple}, {}

    def step(self, action):
        self.picker = np.clip(self.picker + self.MOVES[action], 0, self.size - 1)
        found = bool((self.apple == self.picker).all())
        return {"picker": self.picker, "apple": self.apple}, float(found), found, False, {}


class Bakery(gym.Env):
    """The global generator, Poisson demand, logs and a day counter."""

    observation_space, action_space = spaces.Box(0, 40, (1,), np.int32), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.loaves, self.day, self.profit, self.sales = 10, 0, 0.0, []
        return np.array([self.loaves], np.int32), {}

    def step(self, action):
        self.loaves = min(40, self.loaves + 4 * action)
        sold = min(self.loaves, np.random.poisson(6))
        self.loaves -= sold
        reward = 3.0 * sold - 4 * action - 0.1 * self.loaves
        self.day, self.profit = self.day + 1, self.profit + reward
        self.sales.append(sold)
        info = {"profit": float(self.profit)}
        return np.array([self.loaves], np.int32), reward, False, self.day >= 60, info


class Noughts(gym.Env):
    """A board, and an opponent that wins if it can and else plays at random."""

    observation_space, action_space = spaces.MultiDiscrete([3] * 9), spaces.Discrete(9)

    def has_won(self, mark):
        own = self.board.reshape(3, 3) == mark
        diagonal = own.trace() == 3 or own[::-1].trace() == 3
        return diagonal or own.all(axis=0).any() or own.all(axis=1).any()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros(9, int)
        return self.board.copy(), {}

    def step(self, action):
        if self.board[action]:
            return self.board.copy(), -1.0, True, False, {}
        self.board[action] = 1
        if self.has_won(1) or self.board.all():
            return self.board.copy(), float(self.has_won(1)), True, False, {}
        free = np.flatnonzero(self.board == 0)
        for cell in free:
            self.board[cell] = 2
            if self.has_won(2):
                return self.board.copy(), -1.0, True, False, {}
            self.board[cell] = 0
        self.board[self.np_random.choice(free)] = 2
        return self.board.copy(), 0.0, False, False, {}


@dataclass
class Machine:
    wear: int = 0
    broken: bool = False


class Workshop(gym.Env):
    """Objects, Python's `random`, several draws a step, and no ending."""

    observation_space, action_space = spaces.MultiDiscrete([5, 2] * 2), spaces.Discrete(3)

    def observe(self):
        return np.array([n for each in self.machines for n in (each.wear, each.broken)])

    def reset(self, *, seed=None, options=None):
        self.machines = [Machine(), Machine()]
        return self.observe(), {}

    def step(self, action):
        if action:
            self.machines[action - 1] = Machine()
        for machine in self.machines:
            machine.broken |= random.random() < 0.05 * machine.wear
            machine.wear = min(4, machine.wear + random.choice([0, 0, 1]))
        reward = sum(not each.broken for each in self.machines) - 1.5 * bool(action)
        return self.observe(), reward, False, False, {}


class Glacier(gym.Env):
    """Thousands of states, three outcomes each, and a reward that depends on the step counter."""

    def __init__(self, size=50):
        self.size, self.holes = size, np.random.default_rng(0).random((size, size)) < 0.02
        self.observation_space = spaces.Discrete(size * size)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = (int(n) for n in self.np_random.integers(self.size, size=2))
        self.steps = 0
        return self.row * self.size + self.column, {}

    def step(self, action):
        turn = (action + self.np_random.integers(-1, 2)) % 4
        self.row = min(max(self.row + (0, 1, 0, -1)[turn], 0), self.size - 1)
        self.column = min(max(self.column + (1, 0, -1, 0)[turn], 0), self.size - 1)
        self.steps += 1
        home = self.row == self.column == 0
        reward = 1 - self.steps / 400 if home else 0.0
        over = home or bool(self.holes[self.row, self.column])
        return self.row * self.size + self.column, reward, over, self.steps >= 200, {}


class Trail(gym.Env):
    """Nothing repeats: the walker must not cross its own path, on a board with new stones."""

    observation_space, action_space = spaces.Discrete(900), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.path = [(15, 15)]
        self.stones = [(random.randrange(30), random.randrange(30)) for _ in range(5)]
        return 465, {}

    def step(self, action):
        (row, column), (down, right) = self.path[-1], ((0, 1), (1, 0), (0, -1), (-1, 0))[action]
        place = (row + down) % 30, (column + right) % 30
        blocked = place in self.path or place in self.stones
        self.path = [*self.path[-20:], self.path[-1] if blocked else place]
        over = self.np_random.random() < 0.02
        return 30 * self.path[-1][0] + self.path[-1][1], 1.0 - blocked, over, False, {}


class Market(gym.Env):
    """Nothing repeats: every step has a normal draw."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.day = 0.0, 0
        return 10, {}

    def step(self, action):
        change = self.np_random.normal(-0.1 * self.price)
        self.price, self.day = self.price + change, self.day + 1
        level = int(min(max(self.price + 10, 0), 19))
        return level, (action - 1) * change, False, self.day >= 250, {}


REPEATING = Orchard, Bakery, Noughts, Workshop, Glacier
NEVER_REPEATING = Trail, Market
