import copy
import pickle
import weakref
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastrl.problems import listings
from fastrl.problems.mdp import MDP

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
sizes = {
    "seed": st.integers(0, 2**32),
    "n_states": st.integers(1, 5),
    "n_actions": st.integers(1, 4),
}

TRANSITIONS = np.array([[[0.5, 0.5], [0, 1]], [[1, 0], [0, 1]]])


def row(mdp, state, action):
    pair = state * mdp.n_actions + action
    span = slice(*mdp.outcomes.offsets[pair : pair + 2])
    return sorted(zip(*(column[span].tolist() for column in mdp.outcomes[1:]), strict=True))


def assert_rows_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(sorted(expected), float))


def forms(cube):
    flat = cube.reshape(-1, cube.shape[2])
    yield from (cube, cube.tolist(), np.asfortranarray(cube))
    yield from (sparse.csr_array(flat), sparse.csc_matrix(flat), sparse.coo_matrix(flat))
    yield [sparse.csr_matrix(cube[:, action]) for action in range(cube.shape[1])]
    if hasattr(sparse.coo_array, "tensordot"):  # as old as its third dimension
        yield sparse.coo_array(cube)


@quick
@given(**sizes)
def test_every_form_of_arrays_gives_the_same_model(seed, n_states, n_actions):
    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, n_states
    transitions = rng.random(shape) * (rng.random(shape) < 0.5)
    transitions[..., 0] += 0.1
    transitions /= transitions.sum(axis=2, keepdims=True)
    rewards = rng.integers(3, size=shape)
    terminal = (rng.random(n_states) < 0.3) & (np.arange(n_states) > 0)
    pairs = list(zip(forms(transitions), forms(rewards), strict=True))
    cases = [(*pair, rewards) for pair in pairs] + [
        (pairs[3][0], rewards, rewards),
        (transitions, rewards[..., 0], rewards[..., :1]),
        (transitions, sparse.csr_array(rewards[..., 0]), rewards[..., :1]),
        (transitions, rewards[..., 0].ravel(), rewards[..., :1]),
        (transitions, rewards[:, 0, 0], rewards[:, :1, :1]),
        (transitions, 2, 2),
    ]
    for given_transitions, given_rewards, meaning in cases:
        mdp = MDP.from_arrays(given_transitions, given_rewards, terminal=terminal)
        paid = np.broadcast_to(meaning, shape)
        np.testing.assert_allclose(mdp.start, ~terminal / (~terminal).sum())
        for s, a in np.ndindex(shape[:2]):
            chances = transitions[s, a]
            expected = [(chances[n], n, paid[s, a, n], terminal[n]) for n in chances.nonzero()[0]]
            assert_rows_close(row(mdp, s, a), [(1, s, 0, True)] if terminal[s] else expected)


@quick
@given(**sizes)
def test_a_log_is_counted(seed, n_states, n_actions):
    bounds = n_states, n_actions, 2, n_states + 1, 2
    log = np.random.default_rng(seed).integers(bounds, size=(30, 5))
    mdp = MDP.from_transitions(*log.T, n_states=n_states + 1, n_actions=n_actions)
    for s, a in np.ndindex(n_states + 1, n_actions):
        tried = log[(log[:, 0] == s) & (log[:, 1] == a), 2:]
        counts = Counter((n, r, bool(end) or n not in log[:, 0]) for r, n, end in tried)
        expected = [(count / len(tried), *outcome) for outcome, count in counts.items()]
        assert mdp.action_mask[s, a] == bool(expected)
        assert_rows_close(row(mdp, s, a), expected or [(1, s, 0, True)])


def test_counting_survives_keys_too_wide_for_one_integer():
    columns = tuple(np.random.default_rng(0).integers(3, size=(3, 100)))
    narrow, wide = (listings._tally(columns, (size,) * 3) for size in (3, 2**40))
    np.testing.assert_array_equal(np.vstack(narrow), np.vstack(wide))


def test_padding_is_dropped_and_repeats_are_kept_apart():
    mdp = MDP.from_outcomes([[[0.25, 0, 0.75]]], [[[0, -1, 0]]], [[[1, np.nan, 2]]], False)
    assert row(mdp, 0, 0) == [(0.25, 0, 1, False), (0.75, 0, 2, False)]
    assert [part.dtype for part in mdp.outcomes] == ["i8", "f8", "i4", "f8", "?"]


def test_float32_rows_are_normalised():
    cumulative = np.random.default_rng(0).random((20_000, 2, 9), np.float32).cumsum(axis=2)
    probability = np.diff(cumulative / cumulative[..., -1:], prepend=np.float32(0))
    outcomes = MDP.from_outcomes(probability, 0, 0, False).outcomes
    totals = np.add.reduceat(outcomes.probability, outcomes.offsets[:-1])
    assert np.abs(totals - 1).max() < 1e-15


def test_start_and_terminal_forms():
    for terminal in ([1], 1, {1}, [False, True]):
        assert MDP.from_arrays(TRANSITIONS, 0, terminal=terminal).start.tolist() == [1, 0]
    assert MDP.from_arrays(TRANSITIONS, 0, terminal=[]).start.tolist() == [0.5, 0.5]
    assert MDP.from_arrays(TRANSITIONS, 0, start=np.int8(1)).start.tolist() == [0, 1]
    assert MDP.from_outcomes([[[1]], [[1]]], 1, 0, True).start.tolist() == [1, 0]
    assert MDP.from_outcomes([[[1]]], 0, 0, True).start.tolist() == [1]


def test_an_mdp_is_immutable_and_owns_its_arrays():
    probability, start, mask = np.ones((1, 1, 1)), np.ones(1), np.ones((1, 1), bool)
    built = MDP.from_outcomes(probability, 0, probability, True, start, action_mask=mask)
    probability[:] = start[:] = mask[:] = 0
    for mdp in (built, pickle.loads(pickle.dumps(built)), copy.deepcopy(built)):
        assert weakref.WeakKeyDictionary({mdp: 1})[mdp]
        assert row(mdp, 0, 0) == [(1, 0, 1, True)]
        for array in (*mdp.outcomes, mdp.start, mdp.action_mask):
            assert array.any() or array is mdp.outcomes.next_state
            assert not array.flags.writeable
        with pytest.raises(AttributeError, match="immutable"):
            mdp.time_limit = 5


def edited(position, value):
    transitions = TRANSITIONS.copy()
    transitions[position] = value
    return transitions


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": edited((1, 0, 0), 0.9)}, r"transitions\[1, 0\] must sum to 1, got 0.9"),
        ({"transitions": edited((1, 1), 0)}, r"transitions\[1, 1\] must sum to 1.*mask"),
        ({"transitions": 0 * TRANSITIONS}, r"transitions\[0, 0\] must sum to 1"),
        ({"transitions": edited((0, 1, 1), -1)}, r"transitions\[0, 1, 1\] must be a probability"),
        ({"transitions": edited((0, 1, 0), np.nan)}, r"transitions\[0, 1, 0\].*nan"),
        ({"transitions": edited((0, 1, 0), np.inf)}, r"transitions\[0, 1\].*inf"),
        ({"transitions": np.ones((3, 2, 2)) / 2}, "swapaxes"),
        ({"transitions": np.ones((0, 2, 0))}, "number of states"),
        ({"transitions": sparse.eye(3, 2)}, "sparse transitions must have shape"),
        ({"rewards": [[0, 0], [np.nan, 0]]}, r"rewards\[1, 0\] must be finite"),
        ({"rewards": edited((1, 1, 1), np.inf)}, r"rewards\[1, 1, 1\] must be finite"),
        ({"rewards": [1, 2, 3]}, "rewards must have shape"),
        ({"start": 2}, "start must be a whole number from 0 to 1"),
        ({"start": [1, 1]}, "start must sum to 1, got 2"),
        ({"start": [2, -1]}, r"start\[1\] must be a probability"),
        ({"start": [1]}, "start must be one state or a distribution"),
        ({"terminal": [-1]}, r"terminal\[0\]"),
        ({"terminal": [0, 1]}, "give it as booleans"),
        ({"terminal": [True, True]}, "no episode can start"),
        ({"time_limit": 0}, "time_limit must be at least 1"),
        ({"action_mask": [1, 1]}, "action_mask must have shape"),
        ({"action_mask": [[1, 0], [0, 0]]}, "state 1 no legal action, but action 0 in state 0"),
        ({"action_mask": [[1, 0], [0, 0]], "start": 1}, "start includes it"),
    ],
)
def test_bad_arrays(options, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_arrays(**{"transitions": TRANSITIONS, "rewards": 0, **options})


@pytest.mark.parametrize(
    ("next_state", "reward", "terminated", "message"),
    [
        ([[[0, 1]]], 0, 0, r"next_state\[0, 0, 1\] must be a whole number from 0 to 0, got 1"),
        (0.5, 0, 0, r"next_state\[0, 0, 0\]"),
        (0, [[1, 2]], 0, "reward must have probability's shape"),
        (0, 0, [[[0, 2]]], r"terminated\[0, 0, 1\] must be true or false"),
    ],
)
def test_bad_outcomes(next_state, reward, terminated, message):
    with pytest.raises(ValueError, match=message):
        MDP.from_outcomes([[[0.5, 0.5]]], next_state, reward, terminated)


def test_bad_logs():
    with pytest.raises(ValueError, match="actions must have the shape of states"):
        MDP.from_transitions([0], [0, 0], [0], [0], [0])
    with pytest.raises(ValueError, match=r"next_states\[0\] must be a whole number from 0 to 1"):
        MDP.from_transitions([0], [0], [0], [2], [0], n_states=2)
    with pytest.raises(ValueError, match="non-empty"):
        MDP.from_transitions([], [], [], [], [])


def test_absurd_sizes_are_refused_at_once():
    with pytest.raises(MemoryError):
        MDP.from_transitions([2 * 10**9], [10**6], [0], [0], [0])
    with pytest.raises(MemoryError):
        MDP.from_arrays(sparse.coo_array((10**14, 10**9)), 0)
    with pytest.raises(MemoryError):
        MDP.from_arrays(np.broadcast_to(0.0, (10**7, 10, 10**7)), 0)
    with pytest.raises(MemoryError):
        MDP.from_outcomes(np.broadcast_to(1.0, (10**9, 10**5, 1)), 0, 0, False)
