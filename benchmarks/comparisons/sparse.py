"""`learn` with a sparse table, against the same with a dense one, on one core."""

import gymnasium as gym

import fastrl

from ..problems import learning, problem

STEPS = 3_000_000
PROBLEMS = "FrozenLake 8x8", "CliffWalking", "Taxi", "1000x64x3", "100000x4x3", "1000000x4x3"
POPULATIONS = ("FrozenLake 8x8", 512, 10_000), ("Taxi", 64, 100_000), ("100000x4x3", 16, 300_000)


def timings(cls, env, steps, **options):
    return [learning(cls, env, steps, 2, table=kind, **options) for kind in ("sparse", "dense")]


def compare(problems=PROBLEMS):
    for name in problems:
        yield name, *timings(fastrl.QLearning, problem(name)[0], STEPS)
    taxi, car = problem("Taxi")[0], gym.make("MountainCar-v0")
    yield "Taxi, masked", *timings(fastrl.QLearning, taxi, STEPS, use_action_mask=True)
    for name, n_agents, steps in POPULATIONS:
        pair = timings(fastrl.QLearning, problem(name)[0], steps, n_agents=n_agents)
        yield f"{name}, {n_agents} agents × {steps:,} steps", *pair
    for features in fastrl.Bins(40), fastrl.Tiles(8, 8):
        pair = timings(fastrl.Sarsa, car, STEPS // 3, features=features)
        yield f"MountainCar, {type(features).__name__}", *pair
