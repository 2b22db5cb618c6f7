"""One population on two threads, against its two halves in two processes at once."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fastrl

from ..problems import learning, problem


def half(name, n_agents, steps, start_at):
    env = problem(name)[0]
    learning(fastrl.QLearning, env, 100, n_agents=n_agents, dtype=np.float32)
    time.sleep(max(0, start_at - time.time()))
    return learning(fastrl.QLearning, env, steps, n_agents=n_agents, dtype=np.float32)


def compare():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(time.sleep, [0.5, 0.5]))
        for name in "Taxi", "FrozenLake 4x4":
            for n_agents, steps in (64, 500_000), (4096, 10_000):
                options = {"n_agents": n_agents, "dtype": np.float32, "threads": 2}
                ours = learning(fastrl.QLearning, problem(name)[0], steps, **options)
                work = name, n_agents // 2, steps, time.time() + 2
                halves = [pool.submit(half, *work) for _ in range(2)]
                yield f"{name}, {n_agents} agents", ours, max(each.result() for each in halves)
