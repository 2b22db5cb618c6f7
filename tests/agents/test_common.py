"""What every agent promises. A new algorithm is tested here from the day that it exists."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from support import TABULAR, cliff, drive, state_of

import fastrl
from fastrl import kernels
from fastrl.agents.populations import comparable_classes
from fastrl.agents.saving import CLASSES

AGENTS = list(comparable_classes().values())
every_agent = pytest.mark.parametrize("cls", AGENTS)
every_table = pytest.mark.parametrize("cls", TABULAR)


def trained(cls, steps=1500, **options):
    agent = cls.for_env(cliff(), **{"seed": 1} | options)
    agent.learn(cliff(40), steps=steps)
    return agent


def test_every_class_is_exported():
    assert all(getattr(fastrl, name) is cls for name, cls in CLASSES.items())


@every_agent
def test_the_seed_decides_everything(cls):
    assert state_of(trained(cls)) == state_of(trained(cls, seed=np.int64(1)))
    assert state_of(trained(cls))[1] != state_of(trained(cls, seed=2))[1]


@every_agent
def test_every_kind_of_copy_resumes_exactly_in_mid_episode(cls, tmp_path):
    agent = trained(cls)
    drive(agent, cliff(), 7)
    agent.act(25)
    agent.save(tmp_path / "agent")
    copies = (
        fastrl.load(tmp_path / "agent"),
        pickle.loads(pickle.dumps(agent)),
        copy.deepcopy(agent),
    )
    for each in agent, *copies:
        each.observe(26, -1, False, False)
        each.learn(cliff(40), steps=500)
    assert all(type(each) is cls and state_of(each) == state_of(agent) for each in copies)


@every_agent
def test_evaluate_and_predict_change_nothing(cls):
    agent = trained(cls)
    before = state_of(agent)
    returns = agent.evaluate(cliff(30), 3)
    env, total, over = cliff(30), 0, False
    state, _ = env.reset()
    while not over:
        state, reward, terminated, truncated, _ = env.step(agent.predict(state))
        total, over = total + reward, terminated or truncated
    assert_array_equal(returns, [total] * 3)
    assert_array_equal(agent.evaluate(cliff(30), 3, backend="python"), returns)
    assert state_of(agent) == before


@every_agent
def test_bad_input_changes_nothing(cls):
    agent = trained(cls)
    agent.act(0)
    before = state_of(agent)
    mistakes = {
        "unpack": lambda: agent.act(cliff().reset()),
        "observation must be in Discrete.48., got -1": lambda: agent.act(-1),
        "got 48": lambda: agent.observe(48, 0, False, False),
        "got 2.5": lambda: agent.act(2.5),
        "reward must be finite, got nan": lambda: agent.observe(1, np.nan, False, False),
        "truncated must be true or false": lambda: agent.observe(1, 0, False, {}),
        "mask must have shape": lambda: agent.act(0, [1, 1]),
        "steps must be a whole number": lambda: agent.learn(cliff(), steps=1.5),
        "exactly one": lambda: agent.learn(cliff(), steps=1, episodes=1),
        "observation_space is Discrete.16.": lambda: agent.learn(gym.make("FrozenLake-v1"), 1),
        "gymnasium.make": lambda: agent.learn("CliffWalking-v1", 1),
        "backend must be one of": lambda: agent.learn(cliff(), 1, backend="gpu"),
        "wrapper Wrapper": lambda: agent.learn(gym.Wrapper(cliff()), 1, backend="cuda"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((ValueError, TypeError), match=message):
            mistake()
    assert state_of(agent) == before


@every_table
def test_an_agent_is_the_same_alone_or_among_others_on_any_threads(cls):
    lone = trained(cls, 30_000)
    few, many = (cls.for_env(cliff(), n_agents=n, seed=1) for n in (3, 19))
    few.learn(cliff(40), steps=30_000, threads=1)
    history = many.learn(cliff(40), steps=30_000, threads=2, callback=lambda agent, history: False)
    assert_array_equal(lone.q, few.q[0])
    assert_array_equal(few.q, many.q[:3])
    assert len({curve.tobytes() for curve in history.returns}) == 19


@njit
def walk(handle, after, rewards, ends, episodes):
    for _ in range(episodes):
        state = 36
        for age in range(40):
            action = kernels.act(handle, 0, state)
            pair = 4 * state + action
            state = after[pair]
            kernels.observe(handle, 0, state, rewards[pair], ends[pair], age == 39)
            if ends[pair]:
                break


@every_table
def test_every_interface_leaves_the_same_table(cls):
    fused, by_hand, by_handle = (cls.for_env(cliff(), seed=0) for _ in range(3))
    history = fused.learn(cliff(40), episodes=60)
    drive(by_hand, cliff(40), history.steps[-1])
    walk(by_handle.handle, *fastrl.MDP.from_env(cliff()).outcomes[2:], 60)
    assert_array_equal(fused.q, by_hand.q)
    assert_array_equal(fused.q, by_handle.q)


@every_table
@pytest.mark.parametrize(("terminated", "truncated", "value"), [(0, 1, 10), (1, 0, 1), (1, 1, 1)])
def test_only_termination_drops_the_bootstrap(cls, terminated, truncated, value):
    class Once(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(4)

        def reset(self, seed=None):
            return 0, {}

        def step(self, action):
            return 0, 1, terminated, truncated, {}

    outcomes = (
        np.ones((1, 4, 1)),
        np.zeros((1, 4, 1)),
        np.ones((1, 4, 1)),
        np.full((1, 4, 1), terminated),
    )
    for env in Once(), fastrl.MDP.from_outcomes(*outcomes, time_limit=1 if truncated else None):
        agent = cls.for_env(env, alpha=0.5, gamma=0.9, epsilon=1, seed=0)
        agent.learn(env, steps=5000)
        assert_allclose(agent.q, value)


@every_table
def test_overflow_is_an_error_and_leaves_finite_values(cls):
    mdp = fastrl.MDP.from_arrays(np.ones((1, 4, 1)), np.full((1, 4), 1e308))
    agent = cls.for_env(mdp, alpha=1, gamma=1, seed=0)
    for backend in "compiled", "python":
        with pytest.raises(FloatingPointError, match="diverged"):
            agent.learn(mdp, steps=1000, backend=backend)
        assert np.isfinite(agent._memory["q"]).all()


@every_table
def test_reset_makes_an_agent_as_new(cls):
    agent, new = trained(cls, initial_q=2), cls.for_env(cliff(), initial_q=2, seed=1)
    drive(agent, cliff(), 5)
    agent.reset()
    differing = {key for key, value in state_of(agent)[1].items() if state_of(new)[1][key] != value}
    assert differing == {"mind_rng_a", "mind_rng_b", "mind_rng_c", "mind_rng_counter"}


@every_table
def test_a_sweep_runs_the_agents_of_a_population(cls):
    result = fastrl.sweep(cls, cliff(40), {"alpha": [0.2, 0.6]}, seeds=5, episodes=20)
    agents = cls.for_env(cliff(), alpha=0.6, n_agents=5, seed=0)
    assert_array_equal(result.returns[1], agents.learn(cliff(40), episodes=20).returns)
