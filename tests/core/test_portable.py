"""The code that processors without x86's extensions get, such as ARM, beside the native code.

This file runs itself under `NUMBA_CPU_NAME=generic`.
"""

import os
import pickle
import sys
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT, cliff, random_mdp, run_python

import fastrl
from fastrl import kernels
from fastrl.envs.as_gym_env import AsGymEnv
from fastrl.envs.compile import compile_env
from fastrl.spaces.space import Space

LENGTHS = 1, 2, 3, 5, 8, 13, 16, 31, 40, 64, 65, 150
HIDDEN = 37, 64  # whole vectors, and parts of one


def cliff_agent():
    return fastrl.QLearning.for_env(cliff(), alpha=0.5, gamma=1, seed=0)


def tables():
    lone, mdp = cliff_agent(), random_mdp(9, 11, time_limit=20)
    lone.learn(cliff(), episodes=100)
    population = fastrl.Sarsa.for_env(mdp, n_agents=9, seed=0)
    population.learn(mdp, steps=2000, threads=1)
    return lone.q, population.q


def rows():
    rng = np.random.default_rng(0)
    for length in LENGTHS * 5:
        mask = rng.random(length) < 0.7
        mask[rng.integers(length)] = True
        yield rng.integers(4, size=(1, length)).astype(float), mask


def choices():
    rng = np.random.default_rng(0)
    return [
        (kernels.greedy(q, 0, mask), kernels.epsilon_greedy(q, 0, 0.0, rng, mask))
        for q, mask in rows()
    ]


def critic_and_states():
    critic = fastrl.SarsaCritic(5, 3, hidden=HIDDEN, activation="relu", dtype="float32", seed=0)
    return critic, np.random.default_rng(0).normal(size=(29, 5))


def pole_steps():
    env = gym.make("CartPole-v1")
    port = AsGymEnv(compile_env(env, False), Space(env.observation_space, "observation"))
    first = port.reset(seed=0)[0].copy()
    return np.array([first, *(port.step(step % 2)[0].copy() for step in range(10))])


def results():
    critic, states = critic_and_states()
    return {
        "features": numba.njit(lambda: 0).targetctx.codegen().magic_tuple()[1:],
        "tables": tables(),
        "choices": choices(),
        "values": critic.predict(states),
        "pole": pole_steps(),
    }


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    path = tmp_path_factory.mktemp("portable") / "results.pickle"
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    search_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.getenv("PYTHONPATH")]))
    run_python(__file__, path, PYTHONPATH=search_path, **settings)
    found = pickle.loads(path.read_bytes())
    assert found["features"] == ("generic", "")
    return found


def test_tables_are_the_same_to_the_bit(portable):
    expected, _ = textbook.Learner(cliff_agent(), (48, 4), alpha=0.5, gamma=1).run(
        "QLearning", cliff(), 100
    )
    assert_array_equal(portable["tables"][0], expected)
    for theirs, native in zip(portable["tables"], tables(), strict=True):
        assert_array_equal(theirs, native)


def test_row_scans_find_the_best_legal_actions(portable):
    assert portable["choices"] == choices()
    for (q, mask), (lowest, drawn) in zip(rows(), portable["choices"], strict=True):
        best = np.flatnonzero(mask & (q[0] == q[0, mask].max()))
        assert lowest == best[0]
        assert drawn in best


def test_a_network_differs_only_by_rounding(portable):
    critic, states = critic_and_states()
    values = states
    for weights, biases in zip(critic.weights, critic.biases, strict=True):
        outputs = values @ weights + biases
        values = np.maximum(outputs, 0)
    assert_allclose(portable["values"], outputs, rtol=1e-4, atol=1e-6)
    assert_allclose(portable["values"], critic.predict(states), rtol=1e-4, atol=1e-6)


def test_cart_pole_follows_gymnasium(portable):
    env = gym.make("CartPole-v1")
    env.reset(seed=0)
    env.unwrapped.state = portable["pole"][0]
    assert_allclose(portable["pole"][1:], [env.step(step % 2)[0] for step in range(10)], atol=1e-6)
    assert_allclose(portable["pole"], pole_steps(), atol=1e-7)


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(results()))
