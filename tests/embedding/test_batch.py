import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastrl

pytestmark = pytest.mark.bounds

LAYOUTS = [
    np.array,
    np.asfortranarray,
    lambda q: np.repeat(np.repeat(q, 2, 0), 2, 1)[::2, ::2],
    lambda q: np.array(q[::-1, ::-1])[::-1, ::-1],
]
FORMS = [
    list,
    pd.Series,
    lambda values: pd.Series(values).convert_dtypes(),
    lambda values: np.repeat(values, 3)[::3],
    *(
        lambda values, kind=kind: values.astype(kind)
        for kind in ["i1", "u1", "i2", "u2", "i4", "u4", "u8", "f2", "f4", "f8", ">i4"]
    ),
]


def transitions(size, n_states=5, n_actions=4, seed=0):
    rng = np.random.default_rng(seed)
    states, next_states, rewards = rng.integers(n_states, size=(3, size))
    actions, next_actions = rng.integers(n_actions, size=(2, size))
    return states, actions, rewards * 1.0, next_states, next_actions, rng.random(size) < 0.2


def one_by_one(q, batch, on_policy, masks=None):
    errors = []
    for k, (state, action, reward, after, following, ended) in enumerate(zip(*batch, strict=True)):
        legal = slice(None) if masks is None else masks[k]
        future = (
            0.0 if ended else float(q[after, following] if on_policy else q[after, legal].max())
        )
        errors.append(reward + 0.9 * future - float(q[state, action]))
        q[state, action] = float(q[state, action]) + 0.3 * errors[-1]
    return errors


def update(q, batch, on_policy, **options):
    if on_policy:
        return fastrl.sarsa_update(q, *batch, alpha=0.3, gamma=0.9)
    return fastrl.q_learning_update(q, *batch[:4], batch[5], alpha=0.3, gamma=0.9, **options)


@given(
    st.sampled_from([0, 1, 30, 2500]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([np.float64, np.float32]),
    st.lists(st.sampled_from(FORMS), min_size=6, max_size=6),
    st.booleans(),
    st.integers(0, 99),
)
def test_a_batch_equals_its_transitions_in_turn(size, layout, dtype, forms, on_policy, seed):
    batch = transitions(size, seed=seed)
    expected = np.random.default_rng(seed).normal(size=(5, 4)).astype(dtype)
    q = layout(expected)
    errors = update(q, [form(column) for form, column in zip(forms, batch, strict=True)], on_policy)
    assert_array_equal(errors, one_by_one(expected, batch, on_policy))
    assert_array_equal(q, expected)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.ndarray.tolist])
def test_masks_on_a_table_that_is_far_and_wide(form):
    rng, batch = np.random.default_rng(0), transitions(1500, 600, 100)
    q, masks = rng.normal(size=(600, 100)), rng.random((1500, 100)) < 0.3
    expected = q.copy()
    update(q, batch, False, next_mask=form(masks))
    one_by_one(expected, batch, False, masks)
    assert_array_equal(q, expected)
    greedy = fastrl.epsilon_greedy(q, batch[0], 0, rng, mask=form(masks))
    assert_array_equal(greedy, np.where(masks, q[batch[0]], -np.inf).argmax(axis=1))


GAPS = [
    lambda values, ended: np.where(ended, -1, values),
    lambda values, ended: np.where(ended, -1, values).astype(np.int8),
    lambda values, ended: np.where(ended, np.nan, values),
    lambda values, ended: np.where(ended, None, values),
    lambda values, ended: np.where(ended, None, values).tolist(),
    lambda values, ended: pd.Series(values, dtype="Int64").mask(ended),
    lambda values, ended: pd.Series(values, dtype=object).mask(ended, pd.NA),
]


@given(st.sampled_from([1, 30, 2500]), st.sampled_from(GAPS), st.booleans(), st.integers(0, 99))
def test_what_follows_the_end_may_be_missing(size, gaps, on_policy, seed):
    batch = list(transitions(size, seed=seed))
    batch[5][: seed * size // 100] = False  # so that the first gap may come in a later chunk
    q, expected = np.ones((2, 5, 4))
    errors = one_by_one(expected, batch, on_policy)
    batch[3:5] = (gaps(column, batch[5]) for column in batch[3:5])
    assert_array_equal(update(q, batch, on_policy), errors)
    assert_array_equal(q, expected)


def test_only_a_gap_is_excused_and_only_after_the_end():
    q = np.zeros((5, 4))
    assert fastrl.sarsa_update(q, 0, 0, 1, None, pd.NA, True, 1, 1) == 1
    for after, place in ([-1, 5], 1), ([-2, 0], 0), ([None, 0.5], 1):
        with pytest.raises(ValueError, match=rf"next_states\[{place}\] must be"):
            fastrl.q_learning_update(q, 1, 0, 1, after, True, 1, 1)
    with pytest.raises(ValueError, match=r"next_states\[1\] must be"):
        fastrl.q_learning_update(q, 1, 0, 1, None, [True, False], 1, 1)
    assert q.sum() == 1


@given(st.sampled_from([0, 1, 2500]), st.sets(st.integers(0, 5), max_size=5), st.booleans())
def test_any_column_may_be_one_value_for_all(size, single, on_policy):
    batch, firsts = transitions(size), [column[0] for column in transitions(1)]
    single -= set() if on_policy or len(single) < 5 else {0, 1}
    short = [firsts[k] if k in single else batch[k] for k in range(6)]
    q, expected = np.ones((2, 5, 4))
    full = [np.broadcast_to(column, size) for column in short]
    assert_array_equal(update(q, short, on_policy), one_by_one(expected, full, on_policy))
    assert_array_equal(q, expected)


def test_one_state_serves_a_batch_of_choices():
    q, rng = np.array([[0.0, 1, 2, 3]]), np.random.default_rng(0)
    assert fastrl.epsilon_greedy(q, 0, 0, rng) == 3
    assert fastrl.epsilon_greedy(q, 0, 0, rng, mask=[1, 1, 0, 0]) == 1
    assert fastrl.epsilon_greedy(q, 0, [0, 0], rng).tolist() == [3, 3]
    assert fastrl.epsilon_greedy(q, 0, 0, rng, mask=np.eye(4, dtype=bool)).tolist() == [0, 1, 2, 3]
    out = fastrl.epsilon_greedy(q, 0, 0, rng, mask=[1, 1, 1, 0], out=np.zeros(3000, int))
    assert set(out) == {2}


@pytest.mark.parametrize(("n_actions", "size"), [(4, 2500), (150, 100), (150, 2500)])
def test_a_nan_among_the_legal_values_is_named(n_actions, size):
    q, rng = np.zeros((160, n_actions)), np.random.default_rng(0)
    q[7, [1, 3]], q[7, 2], states = np.nan, 1, np.zeros(size, int)
    fastrl.epsilon_greedy(q, states, 0, rng)
    states[-1], legal = 7, np.arange(n_actions) != 1
    for mask, action in (None, 1), (legal, 3):
        with pytest.raises(ValueError, match=rf"q\[7, {action}\] is NaN.*states\[{size - 1}\]"):
            fastrl.epsilon_greedy(q, states, 0, rng, mask)
    legal[3] = False
    assert fastrl.epsilon_greedy(q, states, 0, rng, legal)[-1] == 2


def test_repeats_count_each_time():
    q = np.zeros((2, 4))
    errors = fastrl.q_learning_update(q, [0] * 3, 1, 1, 1, True, alpha=0.5, gamma=0.9)
    assert q[0, 1] == 0.875
    assert_array_equal(errors, [1, 0.5, 0.25])


def test_an_agent_given_the_same_transitions_has_the_same_table():
    agent, q, batch = (
        fastrl.QLearning(5, 4, alpha=0.3, gamma=0.9),
        np.zeros((5, 4)),
        transitions(200),
    )
    for state, action, reward, after, _, ended in zip(*batch, strict=True):
        agent.act(state, np.arange(4) == action)
        agent.observe(after, reward, ended, False)
    update(q, batch, False)
    assert_array_equal(agent.q, q)


@pytest.mark.parametrize("position", [0, 2499])
@pytest.mark.parametrize(
    ("column", "name", "value"),
    [
        (0, "states", -1),
        (0, "states", 5),
        (0, "states", 2.5),
        (0, "states", -(2**63)),
        (1, "actions", 4),
        (2, "rewards", np.nan),
        (2, "rewards", -np.inf),
        (3, "next_states", np.nan),
        (3, "next_states", -1),
        (4, "next_actions", -1),
        (4, "next_actions", 4),
        (5, "terminated", 2),
    ],
)
def test_a_bad_value_anywhere_is_named_and_nothing_is_written(column, name, value, position):
    batch, q = list(transitions(2500)), np.zeros((5, 4))
    batch[5][position] = False
    batch[column] = batch[column].astype(type(value))
    batch[column][position] = value
    with pytest.raises(ValueError, match=rf"^{name}\[{position}\] must be .*, got {value}"):
        update(q, batch, True)
    assert not q.any()


def test_an_update_that_is_not_finite_is_undone_with_the_whole_batch():
    q, batch = np.zeros((6, 4)), transitions(2500)
    q[5], batch[3][2000], batch[5][2000] = np.inf, 5, False
    with pytest.raises(FloatingPointError, match="position 2000"):
        update(q, batch, False)
    assert not q[:5].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": [[0.0]]}, "q must be a NumPy array"),
        ({"q": np.zeros((5, 4), int)}, "q must be float64 or float32"),
        ({"q": np.zeros((5, 4), ">f8")}, "q must be float64 or float32"),
        ({"q": np.broadcast_to(0.0, (5, 4))}, "q is read-only"),
        ({"q": np.zeros(5)}, "q must have shape"),
        ({"q": np.zeros((0, 4))}, r"states\[0\] must be"),
        ({"actions": [0]}, r"actions must have shape \(2,\)"),
        ({"states": [[0, 0]]}, "states must have one dimension"),
        ({"rewards": ["1", "2"]}, "rewards must hold real numbers"),
        ({"alpha": 1.5}, "alpha must be between 0 and 1"),
        ({"gamma": [0.5, np.nan]}, r"gamma\[1\] must be between"),
        ({"next_mask": [[1, 1, 1, 1], [0, 0, 0, 0]]}, r"next_mask\[1\] allows no action"),
        ({"next_mask": np.ones((2, 3), bool)}, "next_mask must have shape"),
    ],
)
def test_bad_arguments_are_named(change, message):
    pairs = dict.fromkeys(["states", "actions", "rewards", "next_states", "terminated"], (0, 0))
    with pytest.raises((ValueError, TypeError), match=message):
        fastrl.q_learning_update(**{"q": np.zeros((5, 4)), "alpha": 1, "gamma": 1} | pairs | change)


@pytest.mark.parametrize("n_actions", [4, 100])
def test_choices_have_the_right_chances(n_actions):
    q, rng = np.zeros((600, n_actions)), np.random.default_rng(0)
    q[1, [1, 3]] = 1
    q.flags.writeable = False
    counts = np.bincount(fastrl.epsilon_greedy(q, np.ones(100_000, int), 0.2, rng))
    assert stats.chisquare(counts, 100_000 * (0.2 / n_actions + 0.4 * q[1])).pvalue > 1e-4
    first, second = (fastrl.epsilon_greedy(q, [0] * 50, 0, rng) for _ in "ab")
    assert (first != second).any()
    chosen = fastrl.epsilon_greedy(q, [1] * 2000, np.arange(2000) % 2, rng)
    assert_allclose(
        [q[1, chosen[::2]].mean(), q[1, chosen[1::2]].mean()], [1, 2 / n_actions], atol=0.06
    )


@pytest.mark.parametrize("size", [300, 3000], ids=["rows seldom repeat", "rows often do"])
@pytest.mark.parametrize("n_actions", [9, 150])
def test_long_rows_give_every_best_action_and_no_other(n_actions, size):
    rng = np.random.default_rng(0)
    q = rng.integers(n_actions, size=(160, n_actions)).astype(float)
    q[0], q[1, :-1] = -np.inf, -np.inf
    states = rng.integers(len(q), size=size)
    for mask in None, np.arange(n_actions) >= np.full((size, 1), n_actions // 2):
        legal = np.ones(q.shape, bool) & (True if mask is None else mask[0])
        best = legal & (q == np.where(legal, q, -np.inf).max(axis=1, keepdims=True))
        seen, visited = np.zeros(q.shape, bool), np.unique(states)
        for _ in range(2000):
            seen[states, fastrl.epsilon_greedy(q, states, 0.0, rng, mask)] = True
        assert_array_equal(seen[visited], best[visited])


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_choosing_into_out_allocates_nothing_that_grows(dtype):
    q, rng = np.eye(4)[::-1].copy(), np.random.default_rng(0)
    states, out = rng.integers(4, size=400_000).astype(dtype), np.empty(400_000, dtype)
    fastrl.epsilon_greedy(q, states, 0.0, rng, out=out)
    tracemalloc.start()
    assert fastrl.epsilon_greedy(q, states, 0.0, rng=rng, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000
    assert_array_equal(out, 3 - states)
    fastrl.epsilon_greedy(q, out[:-1], 0.0, rng, out=out[1:])
    assert_array_equal(out[1:], states[:-1])
