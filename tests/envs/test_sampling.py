"""The fused loop draws an MDP's outcomes with the right probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from support import random_mdp

import fastrl
from fastrl.backends import cpu, prefetch
from fastrl.envs import from_mdp

pytestmark = pytest.mark.bounds

WEIGHTS = st.lists(
    st.sampled_from([1, 1, 2, 3, 1e-9, 1e3]) | st.floats(1e-6, 1), min_size=1, max_size=12
)


@given(st.lists(WEIGHTS, min_size=1, max_size=3), st.booleans())
def test_alias_cells_hold_each_probability_to_32_bits(lists, padded):
    chances = [np.divide(weights, sum(weights)) for weights in lists]
    offsets = np.cumsum([0, *map(len, chances)])
    codes, width = np.arange(offsets[-1], dtype=np.int32), max(map(len, chances)) * padded
    cells, rewards = from_mdp._alias_cells(
        offsets, np.concatenate(chances), codes, codes * 1.0, 1, width
    )
    assert_array_equal(rewards, cells[:, 1:])
    own = cells[:, 0].view(np.uint32) / 2**32
    columns = width or np.repeat(np.diff(offsets), np.diff(offsets))
    shares = np.stack([own / columns, (1 - own) / columns], axis=1)
    drawn = np.bincount(cells[:, 1:].ravel(), shares.ravel(), len(codes))
    assert_allclose(drawn, np.concatenate(chances), rtol=0, atol=2**-32)


@pytest.mark.parametrize("n_states", [3, 300], ids=["even", "ragged"])
def test_starts_and_outcomes_come_as_often_as_they_should(n_states):
    rng = np.random.default_rng(0)
    spread = rng.dirichlet(np.full(n_states, 5))
    transitions = np.eye(n_states)[:, None].repeat(4, axis=1)
    transitions[0] = spread
    rewards = np.broadcast_to(np.arange(n_states), transitions.shape)
    start = np.zeros(n_states)
    start[:2] = 0.7, 0.3
    matrix = sparse.csr_array(transitions.reshape(-1, n_states))
    mdp = fastrl.MDP.from_arrays(matrix, rewards, start=start, layout="state-first", time_limit=1)
    returns = fastrl.QLearning.for_env(mdp, seed=0).learn(mdp, episodes=300_000).returns
    expected = 0.7 * spread + 0.3 * (np.arange(n_states) == 1)
    counts = np.bincount(returns.astype(int), minlength=n_states)
    assert stats.chisquare(counts, 300_000 * expected).pvalue > 1e-4


@pytest.mark.parametrize("length", [{"steps": 400_000}, {"episodes": 40_000}])
def test_prefetch_rollouts_change_nothing(length, monkeypatch):
    mdp, calls = random_mdp(40_000, time_limit=50), []
    # Chunks grow with the machine's speed, and one large chunk would never use prefetching.
    monkeypatch.setattr(cpu.Pace, "adapt", lambda *_: None)
    advance = prefetch.PrefetchRunner.advance
    monkeypatch.setattr(
        prefetch.PrefetchRunner, "advance", lambda *given: calls.append(1) or advance(*given)
    )
    lone, pair = (fastrl.Sarsa.for_env(mdp, n_agents=n, seed=0) for n in (None, 2))
    prefetched, plain = lone.learn(mdp, **length), pair.learn(mdp, **length)
    assert calls
    assert_array_equal(lone.q, pair.q[0])
    assert_array_equal(prefetched.returns, plain.returns[0])
    assert_array_equal(prefetched.reward_rate, plain.reward_rate[0])
