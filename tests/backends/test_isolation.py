"""A run depends on its seed and its env alone: not on callers, callbacks, threads or neighbours."""

# ruff: noqa: NPY002

import contextlib
import pickle
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import randint

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import lake, state_of

import fastrl
from fastrl.backends.global_random import Generators, seed_for

DRAWS = {
    "numpy": lambda env: np.random.rand(),
    "normal": lambda env: np.random.randn(),
    "random": lambda env: random.gauss() + randint(0, 9),
    "space": lambda env: env.action_space.sample() + env.extra["inner"][0].sample(),
    "making": lambda env: env.random_bits,
}


class Drawing(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(4)

    def __init__(self, *kinds):
        self.kinds = kinds or ("numpy", "normal", "random", "space")
        self.random_bits = np.random.rand() if "making" in kinds else 0
        self.extra = gym.spaces.Dict(inner=gym.spaces.Tuple([gym.spaces.Discrete(99)]))

    def reset(self, seed=None, options=None):
        assert seed is None or 0 <= seed < 2**31
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        reward = sum(DRAWS[kind](self) for kind in self.kinds)
        return self.age % 4, reward, self.age == 7, False, {}


class Remembering(Drawing):
    calls = closed = 0

    def step(self, action):
        self.calls += 1
        observation, _, *rest = super().step(action)
        return observation, self.calls, *rest

    def close(self):
        self.closed += 1


def vector():
    return SyncVectorEnv([Drawing] * 3)


def globals_now():
    space = Drawing.action_space.np_random.bit_generator.state
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate(), space))


def draw(*_):
    return np.random.randn(), random.gauss(), Drawing.action_space.sample()


def run(env, seed=0, n_agents=None, steps=60, callback=None):
    agent = fastrl.QLearning(4, 4, seed=seed, n_agents=n_agents)
    history = agent.learn(env, steps, points=6, callback=callback)
    return history.reward_rate.tolist(), agent.q.tolist(), agent.evaluate(env, 2).tolist()


@pytest.mark.parametrize("n_agents", [None, 3])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("kind", DRAWS)
def test_the_seed_fixes_the_run_and_the_callers_generators_are_kept(kind, batched, n_agents):
    def make():
        return SyncVectorEnv([lambda: Drawing(kind)] * 3) if batched else Drawing(kind)

    env, before = make if kind == "making" else make(), globals_now()
    first = run(env, n_agents=n_agents)
    assert globals_now() == before
    draw()
    assert run(env, n_agents=n_agents) == first == run(env, n_agents=n_agents, callback=draw)
    assert run(env, 1, n_agents)[0] != first[0]


def test_the_seed_reaches_sub_envs_in_other_processes():
    with contextlib.closing(AsyncVectorEnv([Drawing] * 2)) as env:
        first = run(env, n_agents=2)
        assert run(env, n_agents=2) == first
        assert first[0][0] != first[0][1]
        with pytest.raises(TypeError, match=r"cannot be copied.*function that makes"):
            run(env, callback=lambda agent, _: agent.evaluate(env, 1))


def test_each_agent_has_its_own_generators():
    few, many = (run(Drawing(), n_agents=count)[0] for count in (2, 4))
    assert few == many[:2]
    assert len(np.unique(many, axis=0)) == 4


def test_a_callback_draws_from_the_callers_generators():
    seen = []
    np.random.seed(1), random.seed(1), Drawing.action_space.seed(1)
    run(Drawing(), callback=lambda *_: seen.append(draw()))
    np.random.seed(1), random.seed(1), Drawing.action_space.seed(1)
    assert seen == [draw() for _ in range(6)]


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64])
def test_an_env_that_seeds_and_then_fails_leaves_the_callers_generators(bits):
    class Seeding(Drawing):
        def step(self, action):
            np.random.seed(42), random.seed(42)
            raise ZeroDivisionError(np.random.rand())

    original = np.random.get_bit_generator()
    np.random.set_bit_generator(bits(0))
    try:
        draw()
        before = globals_now()
        with pytest.raises(ZeroDivisionError, match=str(np.random.RandomState(42).rand())):
            run(Seeding())
        assert globals_now() == before
    finally:
        np.random.set_bit_generator(original)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**63 - 1), st.lists(st.integers(0, 700), max_size=5))
def test_generators_go_on_across_blocks_as_one_stream(key, counts):
    generators, plain = Generators(key), np.random.RandomState(seed_for(key, "numpy"))
    for count in counts:
        with generators:
            assert_array_equal(np.random.randn(count), plain.randn(count))
        np.random.randn(count)
    assert seed_for(key, "reset", 2**31 - 1) < 2


def test_runs_in_threads_do_not_mix():
    def job(seed):
        return run(Drawing(), seed, steps=6000, callback=draw)

    expected, before = list(map(job, range(3))), globals_now()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda seed: run(Drawing(), seed, steps=6000), range(3))) == expected
    assert globals_now() == before


def test_a_callback_may_wait_for_a_run_in_another_thread():
    env = Drawing()
    with ThreadPoolExecutor(1) as pool:
        waited = run(env, callback=lambda agent, _: pool.submit(agent.evaluate, env, 1).result(60))
    assert waited == run(env)


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_the_seed_fixes_a_critics_python_policy(backend):
    env = lake()

    def fit(callback=None):
        critic = fastrl.SarsaCritic.for_env(lake, hidden=(), n_agents=2, seed=0)
        policy = lambda _: (np.random.randint(4) + randint(0, 3) + env.action_space.sample()) % 4  # noqa: E731
        critic.learn(env, policy, 200, points=5, backend=backend, callback=callback)
        return state_of(critic)

    before, first = globals_now(), fit()
    assert globals_now() == before
    assert fit(draw) == first


@pytest.mark.parametrize("callback", [None, draw])
@pytest.mark.parametrize("made", [False, True])
def test_each_agent_gets_the_env_as_it_was_given(made, callback):
    def make():
        env = Remembering()
        env.calls = 100
        return env

    agents = fastrl.QLearning.for_env(make if made else make(), n_agents=4, seed=0)
    history = agents.learn(make if made else make(), 10, callback=callback)
    assert_array_equal(history.reward_rate, [range(101, 111)] * 4)
    assert_array_equal(agents.evaluate(make if made else make(), 1), [[sum(range(101, 108))]] * 4)


def test_envs_are_let_go_as_their_agents_finish():
    alive, counts = weakref.WeakSet(), []

    class Watched(Drawing):
        def reset(self, **options):
            alive.add(self)
            counts.append(len(alive))
            return super().reset(**options)

    for env in Watched, Watched():
        fastrl.QLearning(4, 4, n_agents=30).learn(env, 5)
    assert max(counts) <= 3


@pytest.mark.parametrize("callback", [None, lambda *_: True, lambda *_: 1 / 0])
def test_envs_that_were_made_are_closed_once_and_a_given_one_never(callback):
    made, own = [], Remembering()

    def make():
        made.append(Remembering())
        return made[-1]

    for env in make, own:
        with contextlib.suppress(ZeroDivisionError):
            fastrl.QLearning.for_env(env, n_agents=3).learn(env, 10, callback=callback)
    assert [env.closed for env in (*made, own)] == [1, 1, 1, 1, 0]


def test_an_env_that_cannot_be_copied_serves_one_agent_and_refuses_more():
    env, agents = Drawing(), fastrl.QLearning(4, 4, n_agents=2, seed=0)
    env.lock, before = threading.Lock(), state_of(agents)
    assert run(env) == run(Drawing())
    with pytest.raises(TypeError, match=r"Drawing cannot be copied.*function that makes"):
        agents.learn(env, 10)
    assert state_of(agents) == before


@pytest.mark.parametrize("n_agents", [None, 3])
@pytest.mark.parametrize("make", [Drawing, Remembering, vector])
def test_playing_in_the_same_env_from_a_callback_disturbs_nothing(make, n_agents):
    env = make()
    other = env.envs[1] if make is vector else gym.Wrapper(env)

    def play(agent, _):
        agent.evaluate(env, 2)
        fastrl.QLearning(4, 4).learn(other, 5)

    assert run(env, n_agents=n_agents, callback=play) == run(make(), n_agents=n_agents)


@pytest.mark.parametrize("answer", [True, np.True_, 1, "stop", np.ones(2, bool), False, None])
def test_only_true_stops_a_run(answer):
    history = fastrl.QLearning(4, 4).learn(Drawing(), 5, callback=lambda *_: answer)
    assert history.steps[-1] == (1 if answer is True or answer is np.True_ else 5)
