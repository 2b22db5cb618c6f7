"""What several test modules use. Most envs have four actions, so that they share compiled code."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastrl
from fastrl.agents import saving

ROOT = Path(__file__).parents[1]
TAXI, CLIFF = "Taxi-v4", "CliffWalking-v1"

DIFFERENTIAL = [fastrl.DifferentialQLearning, fastrl.DifferentialSarsa]  # which take no gamma
TABULAR = [
    cls
    for cls in saving.CLASSES.values()
    if issubclass(cls, fastrl.TabularAgent) and cls not in DIFFERENTIAL
]


def cliff(limit=None):
    return gym.make(CLIFF, max_episode_steps=limit)


def lake(**options):
    return gym.make("FrozenLake-v1", **options)


def random_outcomes(n_states=6, n_actions=4, width=3, seed=0, ending=0.1):
    rng, shape = np.random.default_rng(seed), (n_states, n_actions, width)
    chances = rng.dirichlet(np.ones(width), shape[:2])
    after, ends = rng.integers(n_states, size=shape), rng.random(shape) < ending
    return chances, after, rng.normal(size=shape), ends


def random_mdp(*sizes, **options):
    return fastrl.MDP.from_outcomes(*random_outcomes(*sizes), **options)


def state_of(agent):
    """Return everything that an agent would save, to be compared with ==."""
    header, arrays = saving.snapshot(agent)
    return header, {name: np.ascontiguousarray(array).tobytes() for name, array in arrays.items()}


def drive(agent, env, steps, seed=0, masked=False):
    """Train through `act` and `observe`, as a user's own loop would."""
    observation, info = env.reset(seed=seed)
    for _ in range(steps):
        action = agent.act(observation, info["action_mask"] if masked else None)
        observation, reward, terminated, truncated, info = env.step(action)
        mask = info["action_mask"] if masked else None
        agent.observe(observation, reward, terminated, truncated, mask)
        if terminated or truncated:
            observation, info = env.reset()


class Masked(gym.Wrapper):
    """Gives each state a fixed mask of its own."""

    def __init__(self, env):
        super().__init__(env)
        shape = env.observation_space.n, env.action_space.n
        self.masks = np.random.default_rng(1).random(shape) < 0.75
        self.masks[:, :2] |= ~self.masks.any(axis=1, keepdims=True)

    def reset(self, **options):
        self.place, _ = self.env.reset(**options)
        return self.place, {"action_mask": self.masks[self.place]}

    def step(self, action):
        assert self.masks[self.place, action]
        self.place, *outcome, _ = self.env.step(action)
        return self.place, *outcome, {"action_mask": self.masks[self.place]}


@contextlib.contextmanager
def interrupted(under_way=lambda: True):
    """Press Ctrl-C once the body is `under_way`, and expect that to end it."""
    over = threading.Event()

    def press():
        while not over.wait(0.05):
            if under_way():
                return os.kill(os.getpid(), signal.SIGINT)

    # A process started in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    presser = threading.Thread(target=press)
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        over.set()
        presser.join()
        signal.signal(signal.SIGINT, handler)


def run_python(*arguments, cwd=None, **variables):
    """Run a new interpreter, and return what it printed."""
    command, settings = [sys.executable, *map(str, arguments)], os.environ | variables
    done = subprocess.run(
        command, env=settings, cwd=cwd, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
