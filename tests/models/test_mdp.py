import copy
import functools
import pickle
import weakref
from collections import Counter

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastrl.models import logs
from fastrl.models.mdp import MDP

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
sizes = {
    "seed": st.integers(0, 2**32),
    "n_states": st.integers(1, 5),
    "n_actions": st.integers(1, 4),
}

TRANSITIONS = np.array([[[0.5, 0.5], [0, 1]], [[1, 0], [0, 1]]])
from_arrays = functools.partial(MDP.from_arrays, layout="state-first")


def row(mdp, state, action):
    pair = state * mdp.n_actions + action
    span = slice(*mdp.outcomes.offsets[pair : pair + 2])
    return sorted(zip(*(column[span].tolist() for column in mdp.outcomes[1:]), strict=True))


def assert_rows_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(sorted(expected), float))


def or_error(build):
    try:
        return build()
    except ValueError as error:
        return str(error)


def assert_same(found, expected):
    for name in "outcomes", "start", "action_mask":
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))


def forms(cube):
    flat = cube.reshape(-1, cube.shape[2])
    yield from (cube, cube.tolist(), np.asfortranarray(cube))
    yield from (sparse.csr_array(flat), sparse.csc_matrix(flat), sparse.coo_matrix(flat))
    matrices = [sparse.csr_matrix(part) for part in cube]
    yield from (matrices, np.fromiter(matrices, object), [*matrices[:1], *cube[1:]])
    if hasattr(sparse.coo_array, "tensordot"):  # as old as its third dimension
        yield sparse.coo_array(cube)


@quick
@given(**sizes, layout=st.sampled_from(["state-first", "action-first"]))
def test_every_form_of_arrays_gives_the_same_model(seed, n_states, n_actions, layout):
    def laid(array):
        return array if layout == "state-first" else array.swapaxes(0, 1)

    rng = np.random.default_rng(seed)
    shape = n_states, n_actions, n_states
    transitions = rng.random(shape) * (rng.random(shape) < 0.5)
    transitions[..., 0] += 0.1
    transitions /= transitions.sum(axis=2, keepdims=True)
    rewards = rng.integers(3, size=shape)
    terminal = (rng.random(n_states) < 0.3) & (np.arange(n_states) > 0)
    pairs = list(zip(forms(laid(transitions)), forms(laid(rewards)), strict=True))
    cases = [(*pair, rewards) for pair in pairs] + [
        (pairs[3][0], laid(rewards), rewards),
        (laid(transitions), rewards[..., 0], rewards[..., :1]),
        (laid(transitions), sparse.csr_array(rewards[..., 0]), rewards[..., :1]),
        (laid(transitions), laid(rewards[..., 0]).ravel(), rewards[..., :1]),
        (laid(transitions), rewards[:, 0, 0], rewards[:, :1, :1]),
        (laid(transitions), 2, 2),
    ]
    for given_transitions, given_rewards, meaning in cases:
        build = functools.partial(
            MDP.from_arrays,
            given_transitions,
            given_rewards,
            None,
            terminal,
            terminal_rewards="ignored",
        )
        mdp, guessed = build(layout=layout), or_error(build)
        if isinstance(guessed, str):
            assert "layout=" in guessed
        else:
            assert_same(guessed, mdp)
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
    mdp = MDP.from_transitions(
        *log.T, n_states=n_states + 1, n_actions=n_actions, unseen="terminal"
    )
    for s, a in np.ndindex(n_states + 1, n_actions):
        tried = log[(log[:, 0] == s) & (log[:, 1] == a), 2:]
        counts = Counter((n, r, bool(end) or n not in log[:, 0]) for r, n, end in tried)
        expected = [(count / len(tried), *outcome) for outcome, count in counts.items()]
        assert mdp.action_mask[s, a] == bool(expected)
        assert_rows_close(row(mdp, s, a), expected or [(1, s, 0, True)])


def test_a_layout_is_asked_for_only_where_it_matters():
    cube = np.eye(3)[[[1, 2], [2, 0], [0, 0]]]
    by_action, rewards = list(map(sparse.csr_array, cube.swapaxes(0, 1))), np.arange(6)
    expected = MDP.from_arrays(cube, rewards)
    for transitions in cube.swapaxes(0, 1), by_action:
        assert_same(MDP.from_arrays(transitions, rewards.reshape(3, 2)), expected)
        with pytest.raises(ValueError, match=r"rewards of shape \(6,\).*layout="):
            MDP.from_arrays(transitions, rewards)
    with pytest.raises(ValueError, match=r"\[state, action\] in either layout"):
        MDP.from_arrays(by_action, rewards.reshape(2, 3))
    even = np.full((2, 2, 2), 0.5)
    assert row(MDP.from_arrays(even, 1), 0, 1) == [(0.5, 0, 1, False), (0.5, 1, 1, False)]
    for model in (even, TRANSITIONS), (list(map(sparse.csr_array, TRANSITIONS)), 0):
        with pytest.raises(ValueError, match="layout="):
            MDP.from_arrays(*model)


@pytest.mark.parametrize("rewards", [-1, [-1, 0], [[-1, -1], [-1, -1]], [[-1, -1], [0, 0]]])
def test_a_cost_for_every_step_is_no_terminal_reward(rewards):
    assert row(from_arrays(TRANSITIONS, rewards, terminal=[1]), 0, 1) == [(1, 1, -1, True)]


def test_minus_infinity_makes_a_pair_illegal():
    rewards = np.array([[1, -np.inf], [2, 3]])
    expected = from_arrays(TRANSITIONS, [[1, 0], [2, 3]], action_mask=[[1, 0], [1, 1]])
    cube = rewards[..., None].repeat(2, axis=2)
    for transitions in TRANSITIONS, edited((0, 1), 0):
        for form in rewards, rewards.ravel(), *forms(cube):
            assert_same(from_arrays(transitions, form), expected)
        assert_same(MDP.from_outcomes(transitions, [[[0, 1]]], cube, False), expected)
        pairs = [0, 0, 1, 1], [0, 1, 0, 1], transitions.reshape(4, 2), rewards.ravel()
        assert_same(MDP.from_pairs(*pairs), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [0, 0]}, r"rows 0 and 1 both hold the pair \(0, 0\)"),
        ({"states": [0, 2]}, r"states\[1\] must be"),
        ({"actions": [0]}, r"actions must have shape \(2,\)"),
        ({"rewards": [0, np.nan]}, r"rewards\[1\] must be finite"),
        ({"transitions": TRANSITIONS}, r"\[pair, next state\]"),
    ],
)
def test_bad_pairs(change, message):
    good = {"states": [0, 1], "actions": [0, 0], "transitions": np.eye(2), "rewards": 0}
    with pytest.raises(ValueError, match=message):
        MDP.from_pairs(**good | change)


def test_a_table_without_its_env():
    lake = gym.make("FrozenLake-v1").unwrapped
    assert_same(MDP.from_env(lake.P, start=0), MDP.from_env(lake))
    assert MDP.from_env(lake, start=4).start[4] == 1
    ragged = MDP.from_env({0: {1: [(1.0, 1, 5, True)]}, 1: {}}, start=0)
    assert ragged.action_mask.tolist() == [[False, True], [False, False]]
    assert row(ragged, 0, 1) == [(1, 1, 5, True)]
    with pytest.raises(ValueError, match="start="):
        MDP.from_env(lake.P)
    with pytest.raises(ValueError, match="P must have the states 0 to"):
        MDP.from_env({1: {}}, start=0)
    for build in MDP.from_arrays, functools.partial(MDP.from_outcomes, reward=0, terminated=0):
        with pytest.raises(TypeError, match=r"MDP.from_env\(P, start="):
            build(lake.P, 0)


@quick
@given(st.integers(0, 2**32), st.integers(1, 25))
def test_rows_that_lead_nowhere_are_dropped_until_none_is_left(seed, size):
    log = np.random.default_rng(seed).integers((12, 2, 2, 12, 8), size=(size, 5))
    log[:, 4] = log[:, 4] == 0
    kept = log
    for _ in log:
        kept = kept[(kept[:, 4] == 1) | np.isin(kept[:, 3], kept[:, 0])]
    build = functools.partial(MDP.from_transitions, n_states=12, n_actions=2)
    if len(kept):
        assert_same(build(*log.T), build(*kept.T, unseen="terminal"))
    else:
        with pytest.raises(ValueError, match='unseen="terminal"'):
            build(*log.T)


def test_a_long_trail_that_leads_nowhere_is_dropped():
    states = np.r_[0, np.arange(200_000)]
    next_states, zeros = np.r_[0, states[1:] + 1], np.zeros(len(states))
    mdp = MDP.from_transitions(states, zeros, zeros, next_states, zeros)
    assert mdp.action_mask.sum() == 1
    assert row(mdp, 0, 0) == [(1, 0, 0, False)]


NAMES = [
    list(range(6)),
    list("abcdef"),
    [(k // 2, k % 2) for k in range(6)],
    [("room", k) for k in range(6)],
    [2**62 + k for k in range(6)],
    [2**63 + k for k in range(6)],
    [10**7 * k for k in range(6)],
    [k - 9 for k in range(6)],
]


@quick
@given(
    st.integers(0, 2**32),
    st.sampled_from(NAMES),
    st.sampled_from(NAMES),
    st.sampled_from([None, np.nan, pd.NA, -1]),
    st.sampled_from([list, lambda items: pd.Series(items, dtype=object)]),
)
def test_labels_and_gaps_give_the_model_of_their_indices(seed, names, moves, gap, form):
    log = np.random.default_rng(seed).integers((6, 6, 2, 6, 2), size=(40, 5))
    log[:6, 0] = log[:6, 1] = range(6)
    states, actions, rewards, after, ended = log.T
    expected = MDP.from_transitions(
        states,
        actions,
        rewards,
        np.where(ended, states, after),
        ended,
        start=np.eye(6)[states[ended.argmax()]],
    )
    built = MDP.from_transitions(
        form([names[s] for s in states]),
        form([moves[a] for a in actions]),
        rewards,
        form([gap if end else names[s] for s, end in zip(after, ended, strict=True)]),
        ended,
        start=names[states[ended.argmax()]],
    )
    for mdp in built, pickle.loads(pickle.dumps(built)):
        assert_same(mdp, expected)
        assert (mdp.state_labels.tolist(), mdp.action_labels.tolist()) == (names, moves)
        assert [*map(mdp.state_index, names)] == [*map(mdp.action_index, moves)] == [*range(6)]


@pytest.mark.parametrize(
    ("states", "next_states", "labels"),
    [
        (pd.Series(["b", "a"]), pd.Series(["a", None]), ["a", "b"]),
        (pd.Categorical(["b", "a"]), pd.Categorical(["a", None]), ["a", "b"]),
        ([2**60 + 1, 2**60], pd.Series([2**60, None], dtype="Int64"), [2**60, 2**60 + 1]),
        (np.array([[0, 1], [0, 0]]), np.array([[0, 0], [np.nan, np.nan]]), [(0, 0), (0, 1)]),
        ([1, 0], np.array([0, np.nan]), [0, 1]),
    ],
)
def test_columns_as_pandas_and_numpy_hold_them(states, next_states, labels):
    mdp = MDP.from_transitions(states, [0, 0], [1, 2], next_states, [False, True])
    assert mdp.state_labels.tolist() == labels
    assert row(mdp, 1, 0) + row(mdp, 0, 0) == [(1, 0, 1, False), (1, 0, 2, True)]
    with pytest.raises(ValueError, match="the state must be"):
        mdp.state_index(7)


def test_small_indices_stand_for_themselves():
    mdp = MDP.from_transitions([499], [5], [1], [3], [True])
    assert (mdp.n_states, mdp.n_actions, mdp.state_index(499)) == (500, 6, 499)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"next_states": [0, None]}, r"next_states\[1\] is missing"),
        ({"next_states": [0, -1]}, r"next_states\[1\] is missing"),
        ({"next_states": [-9, 0]}, r"next_states\[0\] must be"),
        ({"states": [0, -1]}, r"states\[1\] is -1"),
        ({"states": ["a", None]}, r"states\[1\] is missing"),
        ({"states": [0, 2.5]}, r"states\[1\] must be a whole number"),
        ({"next_states": np.array([np.nan, 2.0**60])}, r"next_states\[1\].*rounded"),
        ({"actions": ["a", "b"], "n_actions": 2}, "n_actions is for indices"),
        ({"states": ["a", "b"], "start": "c"}, "start must be one of the labels"),
        ({"unseen": "free"}, "unseen must be one of"),
    ],
)
def test_bad_labels(change, message):
    good = dict.fromkeys(["states", "actions", "rewards", "next_states"], (0, 0))
    with pytest.raises(ValueError, match=message):
        MDP.from_transitions(**good | {"terminated": [True, False]} | change)


@pytest.mark.parametrize("n_states", [1, 128, 5000])
@pytest.mark.parametrize("n_rewards", [3, 50_000])
def test_a_long_log_is_counted(n_states, n_rewards):
    log = np.random.default_rng(0).integers((n_states, 2, n_states, n_rewards, 2), size=(10**5, 5))
    log[:, 0] = np.where(log[:, 0] % 4000 > 1000, 0, log[:, 0])  # leaves whole ranges empty
    log[:, 4] |= ~np.isin(log[:, 2], log[:, 0])
    mdp = MDP.from_transitions(*log.T[[0, 1, 3, 2, 4]], n_states=n_states)
    counts = pd.DataFrame(log).value_counts().sort_index()
    chances = counts / counts.groupby(level=[0, 1]).transform("sum")
    pairs = np.repeat(np.arange(2 * n_states), np.diff(mdp.outcomes.offsets))
    found = np.column_stack([*np.divmod(pairs, 2), *mdp.outcomes[2:], mdp.outcomes.probability])
    np.testing.assert_allclose(found[mdp.action_mask.flat[pairs]], chances.reset_index())


def test_counting_survives_keys_too_wide_for_one_integer():
    columns = tuple(np.random.default_rng(0).integers(3, size=(5, 400)))
    narrow, wide = (logs._count_rows(columns, (size,) * 5) for size in (3, 2**30))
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
        assert from_arrays(TRANSITIONS, 0, terminal=terminal).start.tolist() == [1, 0]
    assert from_arrays(TRANSITIONS, 0, terminal=[]).start.tolist() == [0.5, 0.5]
    assert from_arrays(TRANSITIONS, 0, start=np.int8(1)).start.tolist() == [0, 1]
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
        ({"transitions": np.ones((3, 2, 2)) / 2}, 'for layout="state-first"'),
        ({"transitions": np.ones((0, 2, 0))}, "number of states"),
        ({"transitions": sparse.eye(3, 2)}, "transitions must have shape.*from_pairs"),
        ({"rewards": [[0, 0], [np.nan, 0]]}, r"rewards\[1, 0\] must be finite"),
        ({"rewards": edited((1, 1, 1), np.inf)}, r"rewards\[1, 1, 1\] must be finite"),
        ({"rewards": [1, 2, 3]}, "rewards must have shape"),
        ({"rewards": [[0, 0], [-np.inf] * 2]}, "state 1 has no legal action"),
        ({"layout": "sas"}, "layout must be one of"),
        ({"terminal_rewards": True}, "terminal_rewards must be one of"),
        ({"rewards": TRANSITIONS, "terminal": 1, "terminal_rewards": "paid"}, "already pay"),
        ({"rewards": [0, np.nan], "terminal": 1, "terminal_rewards": "paid"}, "must be finite"),
        ({"start": 2}, "start must be a whole number from 0 to 1"),
        ({"start": [1, 1]}, "start must sum to 1, got 2"),
        ({"start": [2, -1]}, r"start\[1\] must be a probability"),
        ({"start": [1]}, "start must be one state or a distribution"),
        ({"terminal": [-1]}, r"terminal\[0\]"),
        ({"terminal": [0, 1]}, "give it as booleans"),
        ({"terminal": [True, True]}, "no episode can start"),
        ({"time_limit": 0}, "time_limit must be at least 1"),
        ({"action_mask": [1, 1]}, "action_mask must have shape"),
        ({"action_mask": [[1, 0], [0, 0]]}, "state 1 has no legal action, but action 0 in state 0"),
        ({"action_mask": [[1, 0], [0, 0]], "start": 1}, "start includes it"),
    ],
)
def test_bad_arrays(options, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**{"transitions": TRANSITIONS, "rewards": 0, **options})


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
        MDP.from_transitions([2 * 10**9], [0], [0], [0], [0], n_states=2**31 - 1, n_actions=10**6)
    with pytest.raises(MemoryError):
        MDP.from_arrays(sparse.coo_array((10**14, 10**9)), 0)
    with pytest.raises(MemoryError):
        MDP.from_arrays(np.broadcast_to(0.0, (10**7, 10, 10**7)), 0)
    with pytest.raises(MemoryError):
        MDP.from_outcomes(np.broadcast_to(1.0, (10**9, 10**5, 1)), 0, 0, False)
