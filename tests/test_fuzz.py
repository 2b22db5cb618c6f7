"""Any arguments, in any order of calls: the result is sound or a clear error, never a crash.

A clear error names an argument that is at fault, and changes nothing.
"""

import copy
import inspect
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import TABULAR, cliff, state_of

import fastrl
from fastrl.agents.options import options_of

REFUSALS = ValueError, TypeError, MemoryError
SHAPES = st.sampled_from([(), (0,), (1,), (3,), (4,), (3, 4), (4, 3), (48, 4), (3, 48, 4)])
KINDS = st.sampled_from(
    ["?", "i1", "u1", "i8", "u8", ">i4", "f2", "f4", "f8", "c16", "U1", "m8[s]"]
)
STRANGE = [None, "3", b"", {}, (), [[1], []], 1j, 10**30, -(2**63), 2**63, print, (0, {})]
ODD = st.one_of(
    st.sampled_from(STRANGE),
    st.integers(-2, 50),
    st.floats(),
    st.booleans(),
    st.lists(st.integers(-1, 4), max_size=5),
    arrays.arrays(KINDS, SHAPES),
    arrays.arrays(KINDS, SHAPES.filter(len)).map(lambda array: array[::-1].T),
)


def assert_names_one(error, names):
    """Words in a name may be spelt apart, and `next_observation` may be called an observation."""
    words = "|".join(name.removeprefix("next_").replace("_", "[_ ]") for name in names)
    assert re.search(rf"(\b|next_)({words})\b", str(error)), f"{error!r} names none of {names}"


def usually(*good):
    return st.sampled_from(good) | st.sampled_from(good) | ODD


STATE, FLAG = usually(0, 47, [0, 1, 47]), usually(False, False, True)
MASK, AGENTS = usually(None, None, [0, 1, 1, 0]), usually(None, None, 0)
CALLS = st.one_of(
    st.tuples(st.sampled_from(["act", "act", "predict"]), STATE, MASK, AGENTS),
    st.tuples(st.just("observe"), STATE, usually(1.0, -1), FLAG, FLAG, MASK, AGENTS),
    st.tuples(st.sampled_from(["reset", "encode", "decode"]), AGENTS),
    st.tuples(
        st.just("learn"), st.just(cliff(9)) | ODD, st.sampled_from([1, 30, 0, -1, 0.5, None, "1"])
    ),
)


@settings(max_examples=200)
@given(
    st.sampled_from(TABULAR), st.sampled_from([None, 3]), st.lists(CALLS, min_size=4, max_size=20)
)
def test_an_agent_under_any_calls(cls, n_agents, calls):
    agent = cls(48, 4, n_agents=n_agents, seed=0)
    for method, *arguments in calls:
        before = state_of(agent)
        function = getattr(agent, method)
        try:
            result = function(*arguments)
        except (*REFUSALS, RuntimeError) as error:
            if not (method == "observe" and str(error).startswith("observe must follow act")):
                assert_names_one(error, [*inspect.signature(function).parameters][: len(arguments)])
            assert state_of(agent) == before
        else:
            assert method not in ("act", "predict") or np.isin(result, range(4)).all()
    assert not np.isnan(agent.q).any()
    assert state_of(copy.deepcopy(agent)) == state_of(agent)


@settings(max_examples=400)
@given(st.sampled_from([*TABULAR, fastrl.DQN, fastrl.ActorCritic]), usually(48), st.data())
def test_any_options_give_a_sound_agent_or_a_clear_error(cls, space, data):
    options = data.draw(st.dictionaries(st.sampled_from([*options_of(cls)]), ODD, max_size=2))
    small = {"buffer_size": 64} if cls is fastrl.DQN else {}
    before = repr(options)
    try:
        agent = cls(space, 4, **small | options)
    except REFUSALS as error:
        usual_space = type(space) is int and space == 48
        assert_names_one(error, [*options, *["observation_space"] * (not usual_space)])
    else:
        assert agent.action_space.n == 4
        assert state_of(copy.deepcopy(agent)) == state_of(agent)
    assert repr(options) == before


@pytest.mark.parametrize(
    "cls", [fastrl.QLambda, fastrl.NStepSarsa, fastrl.DynaQ, fastrl.DQN, fastrl.ActorCritic]
)
def test_each_argument_is_named_when_it_alone_is_refused(cls):
    ragged = [np.ones((2, 2)), np.ones((2, 3))]
    for name in "observation_space", "action_space", *options_of(cls):
        errors = []
        for value in *STRANGE, ragged, 2**40, np.nan, np.zeros(()):
            try:
                cls(**{"observation_space": 48, "action_space": 4, name: value})
            except REFUSALS as error:
                errors.append(error)
        assert errors
        for error in errors:
            assert_names_one(error, [name])


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, 8), ODD, min_size=1, max_size=2))
def test_the_batch_functions_under_any_arguments(changes):
    table, rng = np.ones((48, 4)), np.random.default_rng(0)
    good = {
        fastrl.q_learning_update: [
            table,
            [0, 1, 2],
            [3, 2, 1],
            1.0,
            [2, 1, 0],
            False,
            0.5,
            0.9,
            None,
        ],
        fastrl.sarsa_update: [table, [0, 1, 2], [3, 2, 1], 1.0, [2, 1, 0], 0, False, 0.5, 0.9],
        fastrl.epsilon_greedy: [table, [0, 1, 2], 0.5, rng, None, None],
    }
    for function, arguments in good.items():
        before = table.copy()
        try:
            function(*(changes.get(index, value) for index, value in enumerate(arguments)))
        except REFUSALS as error:
            assert_names_one(error, [*inspect.signature(function).parameters][: len(arguments)])
            assert np.array_equal(table, before)
        assert np.isfinite(table).all()
