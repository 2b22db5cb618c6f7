"""Train in each module that setup.py built. The same seed gives the same table in both."""

import time

import corridor
import corridor_in_c

import fastrl

for module in corridor, corridor_in_c:
    agent = fastrl.Sarsa(10, 2, gamma=0.9, seed=0)
    capsule, start = agent.capsule, time.perf_counter()
    episodes = module.walk(capsule, 1_000_000)
    nanoseconds = (time.perf_counter() - start) * 1000
    print(f"{episodes} episodes, policy {agent.policy[:-1]}, value {agent.q[0, 1]:.6f}", end="; ")
    print(f"{nanoseconds:.0f} ns a step in {module.__name__}")
