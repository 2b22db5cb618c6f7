import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from support import CLIFF

from fastrl.models.mdp import MDP
from fastrl.models.planning import relative_value_iteration


def dense(mdp):
    """Return transitions [s, a, s'] in which an episode's end leads to a start, and rewards."""
    offsets, probability, next_state, reward, terminated = mdp.outcomes
    pairs = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    moves = np.bincount(pairs, probability * terminated)[:, None] * mdp.start
    np.add.at(moves, (pairs, next_state), probability * ~terminated)
    shape = mdp.n_states, mdp.n_actions
    return moves.reshape(*shape, -1), np.bincount(pairs, probability * reward).reshape(shape)


def gains_by_linear_programming(moves, rewards, legal):
    """Solve the multichain program: the least g with g ≥ P g and g + h ≥ r + P h."""
    n_states = len(moves)
    own = np.eye(n_states)[legal.nonzero()[0]]
    drift = moves[legal] - own
    result = linprog(
        np.r_[np.ones(n_states), np.zeros(n_states)],
        np.block([[drift, 0 * own], [-own, drift]]),
        np.r_[np.zeros(len(own)), -rewards[legal]],
        bounds=(None, None),
    )
    return result.x[:n_states]


def check_optimal(mdp):
    moves, rewards = dense(mdp)
    legal = np.ones(rewards.shape, bool) if mdp.action_mask is None else mdp.action_mask
    gains = gains_by_linear_programming(moves, rewards, legal)
    if np.ptp(gains) > 1e-6:
        with pytest.raises(ValueError, match="no single gain"):
            relative_value_iteration(mdp)
        return
    q, v, policy, gain = relative_value_iteration(mdp)
    assert gain == pytest.approx(gains[0], abs=1e-7)
    np.testing.assert_allclose(q, np.where(legal, rewards - gain + moves @ v, -np.inf), atol=1e-9)
    np.testing.assert_array_equal(v, q.max(axis=1))
    assert mdp.start @ v == pytest.approx(0, abs=1e-9)
    np.testing.assert_array_equal(q[np.arange(len(v)), policy], v)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 9),
    n_actions=st.integers(1, 3),
    width=st.integers(1, 2),
    ending=st.sampled_from([0, 0, 0.2]),
)
def test_the_gain_is_that_of_linear_programming(seed, n_states, n_actions, width, ending):
    """Models this sparse are often periodic, and often have several closed classes."""
    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, width
    mask = rng.random(shape[:2]) < 0.7
    mask[:, -1] = True
    outcomes = rng.integers(n_states, size=shape), rng.integers(-2, 3, shape)
    chances, start = np.full(shape, 1 / width), rng.dirichlet(np.ones(n_states))
    terminated = rng.random(shape) < ending
    check_optimal(MDP.from_outcomes(chances, *outcomes, terminated, start, action_mask=mask))


def test_access_control_queue():
    """Sutton and Barto, example 10.2: ten servers, each freed with chance 0.06 a step."""
    from scipy.stats import binom

    moves, rewards = np.zeros((11, 4, 2, 11, 4)), np.zeros((11, 4, 2))
    for free, accept in itertools.product(range(11), range(2)):
        left = max(free - accept, 0)
        freed = binom.pmf(np.arange(11 - left), 10 - left, 0.06)
        moves[free, :, accept, left:] = freed[:, None] / 4
        rewards[free, :, accept] = np.multiply([1, 2, 4, 8], free - left)
    mask = np.ones((44, 2), bool)
    mask[:4, 1] = False
    mdp = MDP.from_arrays(moves.reshape(44, 2, 44), rewards.reshape(44, 2), action_mask=mask)
    check_optimal(mdp)
    solution = relative_value_iteration(mdp)
    accepts = solution.policy.reshape(11, 4)[1:]
    assert not accepts[:, 0].any()
    assert accepts[:, 2:].all()
    assert accepts[:, 1].tolist() == [0] * 3 + [1] * 7
    assert solution.gain == pytest.approx(2.7476, abs=1e-4)


@pytest.mark.parametrize("period", [2, 3, 20_000])
def test_a_periodic_ring(period):
    place = np.arange(period)[:, None, None]
    ring = MDP.from_outcomes(np.ones(place.shape), (place + 1) % period, place == 0, False, 1)
    _, v, _, gain = relative_value_iteration(ring, tolerance=0)
    assert gain == pytest.approx(1 / period, rel=1e-10)
    np.testing.assert_allclose(np.roll(v, -1), np.arange(period) / period, atol=1e-10)


def test_huge_values_in_unvisited_states_do_not_blur_the_gain():
    length = np.arange(20_000)[:, None, None]
    after = np.add(length, [1, -1]).clip(0, 19_999)
    queue = MDP.from_outcomes(np.broadcast_to([0.4, 0.6], after.shape), after, -(length**2), False)
    # The length is geometric with ratio 2/3, so its mean square is 10.
    assert relative_value_iteration(queue).gain == pytest.approx(-10, abs=1e-9)


def test_episodes_follow_each_other():
    # Falling never ends an episode here, and every step costs at least 1.
    assert relative_value_iteration(MDP.from_env(gym.make(CLIFF))).gain == pytest.approx(-1)
    lake = MDP.from_env(gym.make("FrozenLake-v1", is_slippery=False))
    assert relative_value_iteration(lake).gain == pytest.approx(1 / 6)
    check_optimal(MDP.from_env(gym.make("FrozenLake8x8-v1")))


def test_a_state_without_actions_has_no_gain_of_its_own():
    mdp = MDP.from_transitions([0, 1], [1, 1], [-1, -2], [1, 2], [False, False], unseen="terminal")
    _, v, _, gain = relative_value_iteration(mdp)
    assert gain == pytest.approx(-5 / 3)
    assert v[2] == 0


def test_closed_classes():
    def loops(*rewards):
        return MDP.from_arrays(np.eye(2)[:, None], rewards)

    assert relative_value_iteration(loops(2, 2)).gain == 2
    with pytest.raises(ValueError, match=r"at least 2 from state 1, but at most 1 from state 0"):
        relative_value_iteration(loops(1, 2))
    with pytest.raises(ValueError, match="no single gain"):
        relative_value_iteration(loops(1, 1 + 1e-8))
    assert relative_value_iteration(loops(1, 1 + 1e-10)).gain == pytest.approx(1)


def test_rare_transitions_count_or_are_refused():
    def solve(chance):
        moves = [[[1 - chance, chance]], [[3 * chance, 1 - 3 * chance]]]
        return relative_value_iteration(MDP.from_arrays(moves, [0, 1]))

    assert solve(1e-8).gain == pytest.approx(0.25, abs=1e-7)
    with pytest.raises(FloatingPointError, match="too long"):
        solve(1e-15)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"MDP\.from_env"):
        relative_value_iteration(gym.make(CLIFF))
    with pytest.raises(ValueError, match="tolerance must be at least 0"):
        relative_value_iteration(MDP.from_arrays([[[1]]], 0), tolerance=-1)
