"""Logic that stands twice, once in Cython and once in Numba or for two kinds of row, must agree."""

import numba
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import cliff

import fastrl
from fastrl._core.agent_state import AGENT_STATE
from fastrl._core.envs.user import _row
from fastrl._core.jit.spans import span_at
from fastrl._core.neural.learners import _softmax
from fastrl._core.policies import Softmax
from fastrl._core.schedules import Schedule
from fastrl._core.values.tables import Scratch
from fastrl.spaces.space import Space

SPACE = Space(spaces.MultiDiscrete([3, 1, 4], start=[-1, 5, 0]), "observation")


@given(st.tuples(*(st.sampled_from([low - 1, low, low + 0.5, low + 2]) for low in SPACE.low)))
def test_observations_get_the_same_rows_and_refusals(numbers):
    observation = np.array(numbers)
    try:
        row, _ = SPACE.read_one(observation)
    except ValueError:
        with pytest.raises(ValueError, match="outside its space"):
            _row(observation, SPACE.low, SPACE.counts)
    else:
        assert _row(observation, SPACE.low, SPACE.counts) == row


@numba.njit
def as_span(array):
    return span_at(array.ctypes.data, array, len(array), 1)


@numba.njit
def both_softmaxes(policy, agent_states, values, mask, out):
    _softmax(as_span(values), as_span(mask), as_span(out[0]))
    weights, total = policy.action_weights(agent_states[0], as_span(values), as_span(mask), 1.0)
    for action in range(len(values)):
        out[1, action] = weights[action] / total


@given(st.lists(st.floats(-500, 500), min_size=4, max_size=4), st.integers(1, 15))
def test_tables_and_networks_have_the_same_softmax(values, legal):
    values, mask, out = np.array(values), legal >> np.arange(4) & 1, np.empty((2, 4))
    scratch = Scratch(values=np.zeros(16), stride=16, n_actions=4)
    policy = Softmax(schedule=Schedule(), scratch=scratch)
    both_softmaxes(policy, np.zeros(1, AGENT_STATE), values, mask, out)
    weights = np.exp(np.where(mask, values - values[mask == 1].max(), -np.inf))
    assert_allclose(out, [weights / weights.sum()] * 2, atol=1e-15)


@pytest.mark.parametrize("length", [{"steps": 3001}, {"episodes": 71}])
def test_the_fused_and_python_loops_count_episodes_alike(length):
    fused, stepped = (
        fastrl.QLearning.for_env(cliff(), alpha=0.5, seed=0).learn(
            cliff(60), **length, points=53, backend=backend
        )
        for backend in ("compiled", "python")
    )
    assert np.nanmin(fused.lengths) < np.nanmax(fused.lengths) == 60
    for name in "returns", "lengths", "reward_rate", "steps", "episodes":
        assert_array_equal(getattr(fused, name), getattr(stepped, name))
