"""Choosing actions, and what a single step does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import cliff, random_mdp

import fastrl
from fastrl import kernels
from fastrl._core.jit.intrinsics import pick_of_eight


def assert_drawn_with(actions, chances):
    counts, chances = np.bincount(actions, minlength=len(chances)), np.array(chances)
    assert not counts[chances == 0].any()
    if np.count_nonzero(chances) > 1:
        expected = chances[chances > 0] / chances.sum() * len(actions)
        assert stats.chisquare(counts[chances > 0], expected).pvalue > 1e-5


@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.Sarsa])
def test_training_breaks_ties_evenly_and_prediction_by_the_lowest(cls):
    agent = cls(1, 4, epsilon=0, seed=0)
    assert_drawn_with([agent.act(0) for _ in range(40_000)], [1, 1, 1, 1])
    agent.q[0] = 0, 1, 1, 0
    assert agent.predict(0) == agent.policy[0] == 1
    assert agent.predict(0, mask=[1, 0, 1, 1]) == 2


def test_the_fused_loop_breaks_ties_evenly():
    mdp = fastrl.MDP.from_arrays(np.ones((1, 4, 1)), [[0, 1, 2, 3]], time_limit=1)
    history = fastrl.QLearning.for_env(mdp, alpha=0, epsilon=0, seed=0).learn(mdp, episodes=40_000)
    assert_drawn_with(history.returns.astype(int), [1, 1, 1, 1])


@njit
def draws(q, epsilon, rng, mask):
    actions = np.empty(3000, np.int64)
    for index in range(len(actions)):
        actions[index] = kernels.epsilon_greedy(q, 0, epsilon, rng, mask)
    return actions, kernels.greedy(q, 0, mask)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.bounds
def test_epsilon_greedy_at_every_row_length(dtype, masked):
    rng = np.random.default_rng(0)
    for n_actions in [*range(1, 70), 127, 128, 129, 200]:
        q = rng.integers(-3, 0, size=(1, n_actions)).astype(dtype)
        legal = rng.random(n_actions) < (0.6 if masked else 1)
        legal[rng.integers(n_actions)] = True
        best = legal & (q[0] == q[0, legal].max())
        actions, greedy = draws(q, 0.6, rng, legal if masked else None)
        assert_drawn_with(actions, 0.4 * best / best.sum() + 0.6 * legal / legal.sum())
        assert greedy == best.argmax()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.bounds
def test_a_nan_is_named_unless_it_is_masked(dtype):
    rng = np.random.default_rng(0)
    for n_actions in [*range(1, 36), 64, 65, 129]:
        for action in range(n_actions):
            q, legal = np.zeros((1, n_actions), dtype), np.ones(n_actions, bool)
            q[0, action] = np.nan
            for mask in None, legal:
                with pytest.raises(ValueError, match=rf"q\[0, {action}\] is NaN"):
                    draws(q, 0.5, rng, mask)
            if n_actions > 1:
                q[0, action - 1], legal[action] = 1, False
                actions, greedy = draws(q, 0.0, rng, legal)
                assert {*actions[:50], greedy} == {(action - 1) % n_actions}


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=80), st.integers(0, 2**32))
def test_no_value_makes_a_choice_illegal(values, seed):
    rng = np.random.default_rng(seed)
    legal = rng.random(len(values)) < 0.5
    legal[-1] = True
    actions, greedy = draws(np.array([values]), 0.0, rng, legal)
    assert legal[[*actions, greedy]].all()


@pytest.mark.parametrize(
    ("temperature", "chances"),
    [
        (1.0, [0, 1, np.e, np.e]),
        (1e-300, [0, 0, 1, 1]),
        (0.0, [0, 0, 1, 1]),
        (1e300, [0, 1, 1, 1]),
    ],
)
@pytest.mark.bounds
def test_softmax_is_stable_at_any_temperature(temperature, chances):
    values = np.array([9, 0, 1, 1]) + 1e9
    agents = fastrl.QLearning(
        1, 4, temperature=temperature, initial_q=values, n_agents=20_000, seed=0
    )
    assert_drawn_with(agents.act(0, mask=[0, 1, 1, 1]), chances)


def test_sarsa_takes_the_action_whose_value_it_used():
    agent = fastrl.Sarsa(2, 4, alpha=1, gamma=1, epsilon=1, seed=0)
    agent.q[1] = 10, 20, 30, 40
    for _ in range(50):
        action = agent.act(0)
        agent.observe(1, 0, False, False)
        assert agent.q[0, action] == agent.q[1, agent.act(1)]
    agent.act(0)
    agent.observe(1, 0, False, False, mask=[1, 0, 0, 0])
    assert agent.act(1, mask=[0, 1, 0, 0]) == 1


@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.Sarsa, fastrl.ExpectedSarsa])
def test_a_mask_binds_the_target_and_may_be_empty_only_at_the_end(cls):
    agent = cls(2, 4, alpha=1, gamma=1, seed=0)
    agent.q[1] = 5, 1, 5, 5
    action = agent.act(0)
    with pytest.raises(ValueError, match="allows no action"):
        agent.observe(1, 0, False, False, mask=[0, 0, 0, 0])
    agent.observe(1, 0, False, False, mask=[0, 1, 0, 0])
    assert agent.q[0, action] == 1
    assert agent.policy[1] == agent.predict(1) == 1
    with pytest.raises(ValueError, match="allows no action"):
        agent.act(1, mask=[0, 0, 0, 0])
    agent.act(0)
    agent.observe(1, 0, True, False, mask=[0, 0, 0, 0])


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_a_models_mask_binds_learning_and_the_policy(backend, tmp_path):
    mask = np.eye(4, dtype=bool)[[0, 1, 2, 3, 0, 1]] | np.eye(4, dtype=bool)[[1, 2, 3, 0, 2, 3]]
    mdp = random_mdp(action_mask=mask, time_limit=9)
    agent = fastrl.QLearning.for_env(mdp, alpha=0.02, gamma=0.5, epsilon=1, initial_q=9, seed=0)
    agent.learn(mdp, steps=20_000, backend=backend)
    assert_array_equal(agent.q[~mask], 9)
    assert_allclose(agent.q[mask], fastrl.value_iteration(mdp, 0.5).q[mask], atol=0.5)
    agent.save(tmp_path / "masked.npz")
    for each in agent, fastrl.load(tmp_path / "masked.npz"):
        assert mask[np.arange(6), each.policy].all()
        assert_array_equal(each.predict(np.arange(6)), each.policy)


def test_what_a_user_writes_to_the_table_is_obeyed():
    agent = fastrl.QLearning.for_env(cliff(), alpha=0, epsilon=0, seed=0)
    best = fastrl.value_iteration(fastrl.MDP.from_env(cliff()), 0.99).q

    def coach(agent, history):
        agent.q = best

    returns = agent.learn(cliff(100), episodes=3, callback=coach).returns
    assert returns[0] < -13 == returns[1] == returns[2]
    agent.q[:] = [0, 0, 0, 1]
    assert agent.learn(cliff(100), episodes=1).returns == -100


def test_observe_needs_an_action():
    with pytest.raises(RuntimeError, match="must follow act"):
        fastrl.QLearning(2, 4).observe(0, 0, False, False)


def test_the_gpus_pick_is_the_set_bit_at_that_share():
    pick = njit(lambda bits, share: pick_of_eight(bits, share))
    for bits in range(1, 256):
        actions = [action for action in range(8) if bits >> action & 1]
        for share in *range(0, 2**32, 2**32 // 23), 2**32 - 1:
            assert pick(bits, share) == actions[share * len(actions) >> 32]


def test_the_kernels_take_minus_one_after_the_end():
    q = np.ones((2, 4))
    assert kernels.q_learning_update(q, 0, 0, 3.0, -1, True, 0.5, 0.5) == 2
    assert kernels.sarsa_update(q, 0, 1, 3.0, -1, -1, True, 0.5, 0.5) == 2
    with pytest.raises(ValueError, match="next_state must be"):
        kernels.q_learning_update(q, 0, 0, 3.0, -1, False, 0.5, 0.5)
    assert_array_equal(q, [[2, 2, 1, 1], [1, 1, 1, 1]])
