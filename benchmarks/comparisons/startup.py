"""Programs with an empty cache, against importing Gymnasium and compiling an empty function."""

import os
import subprocess
import sys
import tempfile

from ..problems import seconds

FLOOR = "import gymnasium, numba; numba.njit(lambda: None)()"
START = "import gymnasium as gym, numpy as np, fastrl\n"
TRAIN = """
env = gym.make({!r})
agent = fastrl.{}.for_env(env, seed=0)
agent.learn(env, steps={})
agent.evaluate(env)
agent.predict(env.reset(seed=0)[0])
"""
COMBINATIONS = """
for name in "Taxi-v4", "FrozenLake8x8-v1", "Blackjack-v1":
    env = gym.make(name)
    for cls in fastrl.QLearning, fastrl.DoubleQLearning, fastrl.SarsaLambda:
        cls.for_env(env).learn(env, steps=10_000)
        cls.for_env(env, epsilon=fastrl.Linear(1, 0.1, steps=5000)).learn(env, steps=10_000)
        cls.for_env(env, alpha=fastrl.Visits(0.6), n_agents=8).learn(env, steps=10_000)
fastrl.value_iteration(fastrl.MDP.from_env(gym.make("Taxi-v4")), 0.99)
"""
STEPS = """
agent, q = fastrl.Sarsa(9, 3), np.zeros((9, 3))
agent.act(0)
agent.observe(1, 1.0, False, False)
actions = fastrl.epsilon_greedy(q, [0], 0.1, np.random.default_rng(0))
fastrl.q_learning_update(q, [0], actions, [1.0], [1], [False], 0.1, 0.9)
"""
RECORD = """
env = fastrl.compile(gym.wrappers.ClipReward(gym.make("FrozenLake-v1"), 0, 0.5))
fastrl.QLearning.for_env(env, seed=0).learn(env, steps=1_000_000)
"""
PROGRAMS = {
    "a million steps": START + TRAIN.format("Taxi-v4", "QLearning", 1_000_000),
    "27 combinations": START + COMBINATIONS,
    "ActorCritic": START + TRAIN.format("CartPole-v1", "ActorCritic", 20_000),
    "DQN": START + TRAIN.format("CartPole-v1", "DQN", 20_000),
    "steps and batches": START + STEPS,
    "a recorded env": START + RECORD,
}


def launch(code):
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"NUMBA_CACHE_DIR": cache, "FASTRL_SPECIALISE": "auto"}
        subprocess.run([sys.executable, "-c", code], env=settings, check=True)


def compare():
    floor = seconds(lambda: launch(FLOOR))
    for name, code in PROGRAMS.items():
        yield name, seconds(lambda: launch(code)), floor  # noqa: B023
