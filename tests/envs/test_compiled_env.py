import pickle

import numpy as np
import pytest
from gymnasium import spaces
from numba import njit, objmode, typeof
from numpy.testing import assert_array_equal
from scipy import stats
from support import cliff

import fastrl
from fastrl import CompiledEnv
from fastrl._core.envs import user
from fastrl.spaces.space import Space

AFTER, REWARDS, ENDS = fastrl.MDP.from_env(cliff()).outcomes[2:]


@njit
def reset(state, rng):
    state[0] = 36
    return 36


@njit
def step(state, action, rng):
    pair = 4 * state[0] + action
    state[0] = AFTER[pair]
    return state[0], REWARDS[pair], ENDS[pair]


def env_with(step=step, reset=reset, space=48, **options):
    return CompiledEnv(reset, step, space, 4, **{"state": [0], "time_limit": 30} | options)


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_a_simulator_trains_as_the_env_that_it_restates(backend):
    env = pickle.loads(pickle.dumps(env_with()))
    ours, real = (fastrl.Sarsa.for_env(env, n_agents=3, seed=0) for _ in "ab")
    history = ours.learn(env, steps=3000, backend=backend, threads=2)
    assert_array_equal(history.returns, real.learn(cliff(30), steps=3000).returns)
    assert_array_equal(ours.q, real.q)
    assert_array_equal(ours.evaluate(env, 2), real.evaluate(cliff(30), 2))


def test_rng_is_a_real_generator_on_each_agents_own_stream():
    @njit
    def gamble(state, action, rng):
        return 0, rng.poisson(3.0) + rng.integers(0, 2) / 2 + np.float32(rng.random() * 0.01), True

    env = env_with(gamble)
    returns = fastrl.QLearning.for_env(env, n_agents=2, seed=0).learn(env, episodes=20_000).returns
    counts = np.bincount(np.minimum(returns.astype(int).ravel(), 8))
    chances = np.append(stats.poisson.pmf(range(8), 3), stats.poisson.sf(7, 3))
    assert stats.chisquare(counts, 40_000 * chances).pvalue > 1e-4
    assert np.mean(returns % 1) == pytest.approx(0.255, abs=0.005)
    assert abs(np.corrcoef(returns)[0, 1]) < 0.03


def test_each_agent_has_its_own_state_and_the_users_array_is_untouched():
    @njit
    def count(state, action, rng):
        state[0].calls += 1
        return (state[0].calls % 2 + 5, 1.0), state[0].calls, True

    state, space = np.zeros(1, [("calls", np.int32)]), spaces.MultiDiscrete([2, 2], start=[5, 0])
    env = env_with(count, njit(lambda state, rng: np.array([6, 0])), space, state=state)
    agents = fastrl.QLearning.for_env(env, n_agents=2)
    assert_array_equal(agents.learn(env, episodes=3).returns, [[1, 2, 3]] * 2)
    assert_array_equal(np.flatnonzero(agents.q.any(axis=(0, 2))), [2])
    assert state["calls"] == 0


def test_float_vectors_go_through_features():
    point = njit(lambda state, rng: (0.9, 0.1))
    env = env_with(
        njit(lambda state, action, rng: (state, action == 3, True)),
        point,
        spaces.Box(0, 1, (2,)),
        state=[0.0, 0.0],
    )
    agent = fastrl.QLearning.for_env(env, features=fastrl.Bins(2), alpha=1, epsilon=1, seed=0)
    agent.learn(env, steps=100)
    assert_array_equal(agent.q[2], [0, 0, 0, 1])


@njit
def fails(state, action, rng):
    state[1] += 1
    if state[1] == 100:
        raise KeyError("the user's own", state[1])
    return 0, 1.0, False


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (fails, {"state": [0, 0]}, "the user's own.*100"),
        (njit(lambda state, action, rng: (48, 0, False)), {}, "observation 48 is outside"),
        (njit(lambda state, action, rng: (2.5, 0, False)), {}, "2.5 in an observation is outside"),
        (njit(lambda state, action, rng: ((1, 2), 0, False)), {}, "has 2 numbers, not 1"),
        (njit(lambda state, action, rng: (0, np.nan, False)), {}, "reward must be finite"),
        (step, {"action_mask": np.repeat(np.arange(48)[:, None] == 36, 4, 1)}, "live state 24"),
    ],
)
def test_what_goes_wrong_reaches_the_user_and_leaves_a_usable_agent(step, options, message):
    agent = fastrl.QLearning(48, 4, seed=0)
    with pytest.raises((KeyError, ValueError), match=message):
        agent.learn(env_with(step, **options), steps=1000)
    assert agent.steps == 99 or step is not fails
    agent.learn(cliff(), steps=10)
    assert np.isfinite(agent.q).all()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (step.py_func, "decorate it with @numba.njit"),
        (
            njit(lambda state, action: 0),
            r"step\(state, action, rng\).*but it takes \(state, action\)",
        ),
        (njit(lambda state, action, rng: (0, 0.0, False, False)), "but it returns"),
        (njit(lambda state, action, rng: ("a", 0.0, False)), "not numbers"),
        (njit(lambda state, action, rng: state.nothing), "cannot compile it for a 1-D int64 state"),
    ],
)
def test_a_wrong_signature_is_explained(step, message):
    with pytest.raises(TypeError, match=message):
        env_with(step)


def test_a_function_that_was_compiled_anew_is_not_served_from_a_cache():
    reward = 1.0
    pays = njit(lambda state, action, rng: (0, reward, True))
    agent = fastrl.QLearning(48, 4)
    assert agent.learn(env_with(pays), episodes=1).returns == 1
    reward = 2.0
    pays.recompile()
    assert agent.learn(env_with(pays), episodes=1).returns == 2


def draws(rng):
    return rng.random() + rng.integers(0, 10) + rng.standard_normal()


def keep(*things):
    kept[:] = things


compiled_draws, kept = njit(draws), []


@njit((typeof(np.random.default_rng()),))
def draws_in_python(rng):
    with objmode(total="float64"):
        keep(rng, rng.random)
        total = draws(rng) + compiled_draws(rng)
    return total


def test_rng_draws_the_same_numbers_in_objmode_on_every_thread():
    def returns(step, **options):
        agents = fastrl.QLearning(48, 4, n_agents=6, seed=0)
        return agents.learn(env_with(step), episodes=500, **options).returns

    inside = njit(lambda state, action, rng: (0, compiled_draws(rng) + compiled_draws(rng), True))
    outside = njit(lambda state, action, rng: (0, draws_in_python(rng), True))
    assert_array_equal(returns(outside, threads=3), returns(inside))
    assert_array_equal(returns(outside, backend="python"), returns(inside, backend="python"))
    rng, method = kept
    assert isinstance(rng, np.random.Generator)
    with pytest.raises(RuntimeError, match="only during the call"):
        rng.random()
    assert 0 <= method() < 1


def test_an_exception_in_objmode_ends_the_loan_of_rng():
    @njit
    def fails(state, action, rng):
        with objmode():
            keep(rng)
            rng.choice([])
        return 0, 0.0, True

    with pytest.raises(ValueError, match="cannot be empty"):
        fastrl.QLearning(48, 4).learn(env_with(fails), 1)
    with pytest.raises(RuntimeError, match="only during the call"):
        kept[0].random()


def test_rng_in_an_exception_is_harmless():
    @njit
    def raises(state, action, rng):
        if action >= 0:
            raise ValueError(rng)
        return 0, 0.0, True

    with pytest.raises(ValueError, match="object") as caught:
        fastrl.QLearning(48, 4).learn(env_with(raises), 1)
    with pytest.raises(AttributeError, match="only in an objmode block"):
        caught.value.args[0].random()


def test_a_simulator_that_stays_compiled_pays_nothing_for_objmode():
    state, space = np.zeros(1, np.int64), Space(48, "observation")
    assert len(user.adapter(step, True, True, state, space, 0, None)) == 1
