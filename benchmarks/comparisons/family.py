"""The other algorithms through `learn`, against a straightforward Numba loop of each."""

import gymnasium as gym
import numpy as np

import fastrl

from ..problems import learning, problem, seconds
from ..rivals import numba_family

RIVALS = {
    fastrl.ExpectedSarsa: (numba_family.expected_sarsa, 2_000_000),
    fastrl.DoubleQLearning: (numba_family.double_q, 2_000_000),
    fastrl.NStepSarsa: (numba_family.n_step_sarsa, 2_000_000),
    fastrl.SarsaLambda: (numba_family.sarsa_lambda, 500_000),
    fastrl.QLambda: (numba_family.q_lambda, 500_000),
    fastrl.DynaQ: (numba_family.dyna_q, 500_000),
}


def compare():
    for name in "Taxi", "CliffWalking", "FrozenLake 8x8":
        env, model = problem(name)
        for cls, (loop, steps) in RIVALS.items():

            def rival(loop=loop, model=model, steps=steps):
                loop(np.zeros(model.reward.shape[:2]), model, steps)

            rival(steps=1)
            yield f"{cls.__name__}, {name}", learning(cls, env, steps), seconds(rival, 2)
    env, steps = gym.make("MountainCar-v0"), 1_000_000
    numba_family.tiled_sarsa(1)
    ours = learning(fastrl.Sarsa, env, steps, features=fastrl.Tiles(8, 8))
    yield "Sarsa with Tiles, MountainCar", ours, seconds(lambda: numba_family.tiled_sarsa(steps))
