"""A compiled env works wherever an env does, and a run depends on the seed alone."""

import concurrent.futures
import copy
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordable import (
    Slippery,
    Walk,
    assert_same_distribution,
    assert_same_run,
    learned,
    share_replayed,
)

import fastrl
from fastrl.backends import recorded


class Eventful(Slippery):
    """Every kind of step: branches, a counter, a log, a rejection loop and a continuous draw."""

    def begin(self):
        self.t, self.log, self.cell = 0, [], 0
        while self.cell in (0, 7):
            self.cell = int(self.np_random.integers(8))

    def pay(self):
        self.t += 1
        self.log.append(self.cell)
        if self.cell == 7:
            return self.np_random.normal()
        return self.np_random.poisson(1.5) - 0.01 * self.t


def without_recording(monkeypatch, env):
    """Return a compiled env that steps in Python all the time."""
    monkeypatch.setattr(recorded, "ADVANCE_SHARE", -1e6)
    return fastrl.compile(env)


@pytest.mark.bounds
def test_a_run_does_not_depend_on_what_is_recorded(monkeypatch):
    fast = fastrl.compile(Eventful())
    first = learned(fast)[0].q
    assert not np.array_equal(learned(fast, seed=1)[0].q, first)
    np.testing.assert_array_equal(learned(fast)[0].q, first)
    with monkeypatch.context() as patch:
        patch.setattr("fastrl.recording.recorder.MOST_BYTES", 30_000)
        cramped = fastrl.compile(Eventful())
        np.testing.assert_array_equal(learned(cramped)[0].q, first)
        assert "the recording is full" in str(cramped)
    stepped = without_recording(monkeypatch, Eventful())
    np.testing.assert_array_equal(learned(stepped)[0].q, first)
    assert share_replayed(stepped) < 0.1


@pytest.mark.parametrize("is_stepped", [False, True])
def test_a_population_is_the_same_on_any_number_of_threads(monkeypatch, is_stepped):
    fast = fastrl.compile(Eventful())
    lone = learned(fast, 30_000)[0].q
    fast = without_recording(monkeypatch, Eventful()) if is_stepped else fastrl.compile(Eventful())
    tables = []
    for threads in 3, 1:
        agents = fastrl.QLearning.for_env(fast, seed=0, epsilon=0.5, n_agents=5)
        agents.learn(fast, 30_000, threads=threads, points=3, callback=lambda *_: None)
        tables.append(agents.q)
    np.testing.assert_array_equal(*tables)
    np.testing.assert_array_equal(tables[0][0], lone)


def test_the_env_that_was_given_is_never_stepped():
    env = Eventful()
    learned(fastrl.compile(env))
    learned(env, backend="compiled")
    assert vars(env).keys() == {"observation_space", "action_space", "cell"}
    assert "fastrl.compile" in learned(env, 10)[1].reason


def test_an_env_with_a_port_is_taken_as_before():
    env = gym.make("Taxi-v4")
    np.testing.assert_array_equal(learned(fastrl.compile(env))[0].q, learned(env)[0].q)


def test_evaluation_changes_nothing_and_follows_its_seed():
    fast = fastrl.compile(Slippery)
    agent, _ = learned(fast)
    returns = agent.evaluate(fast, 4000, seed=1)
    np.testing.assert_array_equal(returns, agent.evaluate(fast, 4000, seed=1))
    assert returns.mean() == pytest.approx(
        (1 - 3.0**-2) / (1 - 3.0**-7), abs=0.02
    )  # gambler's ruin

    watched = fastrl.QLearning.for_env(fast, seed=0, epsilon=0.5)
    watched.learn(fast, 20_000, points=5, callback=lambda a, _: a.evaluate(fast, 5))
    np.testing.assert_array_equal(watched.q, agent.q)


def test_a_time_limit_around_a_compiled_env_holds():
    env = gym.wrappers.TimeLimit(fastrl.compile(Walk()), 4)
    agent, history = learned(env)
    assert history.backend == "compiled"
    np.testing.assert_array_equal(agent.q, learned(gym.wrappers.TimeLimit(Walk(), 4))[0].q)


def test_it_can_be_stepped_wrapped_and_compiled_again():
    fast = fastrl.compile(Walk())
    assert fastrl.compile(fast) is fast
    assert (fast.reset(seed=0)[0], fast.step(1)[0]) == (2, 3)
    assert_same_run(gym.wrappers.TransformReward(fast, lambda reward: reward - 1))
    with pytest.raises(fastrl.NotCompilable, match=r"MDP\.from_env"):
        learned(fast, backend="cuda")


class Guarded(Walk):
    """From an odd cell it is an error to go left."""

    def action_masks(self):
        return [self.cell % 2 == 0, True]

    def move(self, action):
        assert self.action_masks()[action]
        return 2 * action - 1

    def pay(self):
        return -1.0 if self.cell % 2 else 0.0


class GuardedByInfo(Guarded):
    def describe(self):
        return {"action_mask": np.array(self.action_masks(), np.int8)}


@pytest.mark.parametrize("cls", [Guarded, GuardedByInfo])
def test_masks_are_obeyed_and_remembered(cls):
    env = gym.wrappers.TimeLimit(cls(), 20)
    fast = fastrl.compile(env)
    agent, stepped = (learned(each, use_action_mask=True)[0] for each in (fast, env))
    np.testing.assert_array_equal(agent.q, stepped.q)
    np.testing.assert_array_equal(agent.policy, stepped.policy)
    assert agent.predict(3) == 1
    mdp = fastrl.MDP.from_env(fast, use_action_mask=True)
    np.testing.assert_array_equal(mdp.action_mask[:, 0], mdp.observations % 2 == 0)


class Measured(Walk):
    def prepare(self):
        self.observation_space = gym.spaces.Box(0, 1, (2,), np.float32)

    def reset(self, **options):
        return self.measure(super().reset(**options))

    def step(self, action):
        return self.measure(super().step(action))

    def measure(self, result):
        return np.array([self.cell / 7, self.cell % 2], np.float32), *result[1:]


@pytest.mark.parametrize(
    "build",
    [
        lambda env: fastrl.SarsaLambda.for_env(env, seed=0, features=fastrl.Tiles(2, 4)),
        lambda env: fastrl.ActorCritic.for_env(env, seed=0),
    ],
)
def test_agents_that_read_vectors_learn_what_they_do_when_stepped(build):
    histories = [build(env).learn(env, 3000) for env in (Measured(), fastrl.compile(Measured()))]
    np.testing.assert_array_equal(histories[0].lengths, histories[1].lengths)


def test_copies_and_pickles_share_the_recording():
    fast = fastrl.compile(Eventful())
    table = learned(fast)[0].q
    for other in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        assert str(other) == str(fast)
        np.testing.assert_array_equal(learned(other)[0].q, table)


def test_a_sweep_is_the_same_with_any_executor():
    def swept(env, **options):
        grid = {"epsilon": [0.1, 0.5]}
        return fastrl.sweep(fastrl.QLearning, env, grid, seeds=2, steps=5000, **options)

    fast = fastrl.compile(Eventful())
    expected = swept(fast)
    results = [swept(Eventful(), backend="compiled")]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        results.append(swept(fast, executor=pool))
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        results.append(swept(fast, executor=pool))
    for result in results:
        np.testing.assert_array_equal(result.returns, expected.returns)
        np.testing.assert_array_equal(result.greedy, expected.greedy)


def test_fickle_taxi_has_the_returns_that_it_has_when_stepped():
    env = gym.make("Taxi-v4", fickle_passenger=True, fickle_probability=0.5)
    fast = fastrl.compile(env)
    agent = fastrl.QLearning.for_env(fast, seed=0)
    agent.learn(fast, 1_000_000)
    replayed, stepped = agent.evaluate(fast, 20_000), agent.evaluate(env, 2000)
    assert abs(replayed.mean() - stepped.mean()) < 4.5 * stepped.std() / np.sqrt(len(stepped))
    assert abs(replayed.mean() - 7.93) > 0.3  # the usual Taxi's


class Generated(gym.Env):
    """`table[state][action]` lists (weight, next state, reward, terminated)."""

    def __init__(self, table, style, cost, limit):
        self.table, self.style, self.cost, self.limit = table, style, cost, limit
        self.observation_space = gym.spaces.Discrete(len(table))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.where, self.steps, self.trail = [0], 0, []
        return 0, {}

    def step(self, action):
        rows = self.table[self.where[0]][action]
        weights = np.array([row[0] for row in rows])
        if self.style == "choice":
            index = self.np_random.choice(len(rows), p=weights / weights.sum())
        elif self.style == "cumsum":
            index = np.argmax(self.np_random.random() * weights.sum() < weights.cumsum())
        else:
            while (
                self.np_random.integers(3) >= weights[index := self.np_random.integers(len(rows))]
            ):
                pass
        _, self.where[0], reward, terminated = rows[index]
        self.steps += 1
        self.trail.append(action)
        return (
            self.where[0],
            reward - self.cost * self.steps,
            terminated,
            self.steps >= self.limit,
            {},
        )

    def optimum(self):
        values = np.zeros(len(self.table))
        for step in range(self.limit, 0, -1):
            values = [
                max(
                    np.average(
                        [r - self.cost * step + (0 if end else values[s]) for _, s, r, end in rows],
                        weights=[row[0] for row in rows],
                    )
                    for rows in actions
                )
                for actions in self.table
            ]
        return values[0]


@st.composite
def generated_envs(draw):
    n_states = draw(st.integers(1, 5))
    row = st.tuples(
        st.integers(1, 3), st.integers(0, n_states - 1), st.integers(-3, 3), st.booleans()
    )
    actions = st.lists(st.lists(row, min_size=1, max_size=3), min_size=2, max_size=2)
    table = draw(st.lists(actions, min_size=n_states, max_size=n_states))
    style = draw(st.sampled_from(["choice", "cumsum", "rejection"]))
    return Generated(table, style, draw(st.sampled_from([0, 0.25])), draw(st.integers(1, 12)))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(generated_envs())
def test_a_generated_env_keeps_its_returns_and_its_optimum(env):
    fast = assert_same_distribution(env, 400)
    assert fastrl.best_return(fastrl.MDP.from_env(fast)) == pytest.approx(env.optimum(), abs=1e-9)
