"""`fastrl.kernels` and the handle, inside users' compiled code; and the capsule, from C's side."""

import _thread
import copy
import ctypes
import gc
import operator
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from gymnasium import spaces
from numba import TypingError, njit, prange, typed
from numpy.testing import assert_array_equal
from support import TABULAR, cliff, state_of
from test_batch import LAYOUTS, one_by_one, transitions

import fastrl
from fastrl import kernels


@njit
def replay(q, states, actions, rewards, after, following, ends, on_policy, masks):
    errors = np.empty(len(states))
    for k in range(len(states)):
        start = q, states[k], actions[k], rewards[k], after[k]
        if on_policy:
            errors[k] = kernels.sarsa_update(*start, following[k], ends[k], 0.3, 0.9)
        else:
            errors[k] = kernels.q_learning_update(*start, ends[k], 0.3, 0.9, masks[:, k])
    return errors


@pytest.mark.parametrize("layout", LAYOUTS[::2])
@pytest.mark.parametrize("on_policy", [False, True])
def test_updates_are_the_textbooks(layout, on_policy):
    rng, batch = np.random.default_rng(0), transitions(300)
    expected, masks = (
        rng.normal(size=(5, 4)),
        np.eye(4, dtype=bool)[batch[4]] | (rng.random((300, 4)) < 0.5),
    )
    q = layout(expected)
    errors = replay(q, *batch, on_policy, masks.T.copy())
    assert_array_equal(errors, one_by_one(expected, batch, on_policy, masks))
    assert_array_equal(q, expected)


def test_bad_values_are_named_and_nothing_is_written():
    q, agent, rng = np.zeros((5, 4)), fastrl.QLearning(5, 4), np.random.default_rng(0)
    handle, before, nothing = agent.handle, state_of(agent), np.zeros(4, bool)
    mistakes = {
        "state must be from 0 to 4, got -1": lambda: kernels.epsilon_greedy(q, -1, 0.1, rng),
        "epsilon must be between": lambda: kernels.epsilon_greedy(q, 0, 2.0, rng),
        "action must be from 0 to 3, got 4": lambda: kernels.q_learning_update(
            q, 0, 4, 1.0, 0, False, 0.5, 0.5
        ),
        "next_state must be": lambda: kernels.q_learning_update(q, 0, 0, 1.0, 5, False, 0.5, 0.5),
        "reward must be finite": lambda: kernels.q_learning_update(
            q, 0, 0, np.nan, 0, False, 0.5, 0.5
        ),
        "alpha must be between": lambda: kernels.q_learning_update(
            q, 0, 0, 1.0, 0, False, 2.0, 0.5
        ),
        "next_action must be": lambda: kernels.sarsa_update(q, 0, 0, 1.0, 0, -1, False, 0.5, 0.5),
        "i is 1, which is not": lambda: kernels.act(handle, 1, 0),
        "state 5 is out of range": lambda: kernels.act(handle, 0, 5),
        "allows no action": lambda: kernels.act(handle, 0, 0, nothing),
        "must have 4 flags": lambda: kernels.act(handle, 0, 0, nothing[:3]),
        "must follow act": lambda: kernels.observe(handle, 0, 0, 1.0, False, False),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            mistake()
    assert not q.any()
    assert state_of(agent) == before


def test_bad_types_are_named_when_compiling():
    q, frozen = np.zeros((5, 4)), np.broadcast_to(0.0, (5, 4))
    mistakes = {
        "state must be an integer": lambda: kernels.greedy(q, 2.5),
        "q must be a 2-D array of float64": lambda: kernels.greedy(q.astype(int), 0),
        "q must be writable": lambda: kernels.q_learning_update(frozen, 0, 0, 1, 0, False, 1, 1),
        "handle must be agent.handle": lambda: kernels.act(q, 0, 0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(TypingError, match=message):
            mistake()


def bandits(handle, n_agents):
    for i in prange(n_agents):
        for _ in range(500):
            action = kernels.act(handle, i, 0)
            kernels.observe(handle, i, 0, action == i % 4, True, False)


def test_threads_may_share_a_handle():
    serial, parallel = (fastrl.Sarsa(1, 4, epsilon=0.5, n_agents=64, seed=0) for _ in "ab")
    njit(bandits)(serial.handle, 64)
    njit(parallel=True)(bandits)(parallel.handle, 64)
    assert_array_equal(parallel.policy[:, 0], np.arange(64) % 4)
    assert state_of(serial) == state_of(parallel)


def test_a_handle_captured_as_a_global_is_live_and_never_dangles():
    agent = fastrl.QLearning(1, 4, alpha=1, seed=0)
    handle, memory = agent.handle, weakref.ref(agent._agent_states)

    @njit
    def step():
        kernels.act(handle, 0, 0)
        kernels.observe(handle, 0, 0, 3.0, True, False)

    step()
    assert agent.q.max() == 3
    agent = handle = None
    gc.collect()
    step()
    assert memory()["steps"] == 2


def test_a_handle_that_outlives_its_agent_in_a_typed_list_is_refused():
    kept, dropped = fastrl.QLearning(5, 4), fastrl.QLearning(5, 4)
    handles, memory = typed.List([kept.handle, dropped.handle]), weakref.ref(dropped._agent_states)
    act = njit(lambda handles, which: kernels.act(handles[which], 0, 0))
    assert 0 <= act(handles, 1) < 4
    del dropped
    gc.collect()
    assert memory() is None
    assert 0 <= act(handles, 0) < 4
    with pytest.raises(ValueError, match="the handle is stale"):
        act(handles, 1)


def test_a_handle_takes_vectors_for_an_agent_with_features():
    agent = fastrl.QLearning(spaces.Box(0, 1, (2,)), 4, features=fastrl.Bins(2), alpha=1)
    action = kernels.act(agent.handle, 0, np.array([0.9, 0.1]))
    kernels.observe(agent.handle, 0, np.zeros(2), 3.0, True, False)
    assert agent.q[2, action] == 3
    with pytest.raises(ValueError, match="3 numbers, not 2"):
        kernels.act(agent.handle, 0, np.zeros(3))


INT, POINTER = ctypes.c_int64, ctypes.c_void_p
OUTCOME = ctypes.c_double, ctypes.c_int, ctypes.c_int, POINTER


class CAgent(ctypes.Structure):
    _fields_ = (
        ("context", POINTER),
        *((name, INT) for name in ("n_agents", "n_states", "n_inputs", "n_actions")),
        ("act", ctypes.CFUNCTYPE(INT, POINTER, INT, INT, POINTER)),
        ("observe", ctypes.CFUNCTYPE(INT, POINTER, INT, INT, *OUTCOME)),
        ("act_vector", ctypes.CFUNCTYPE(INT, POINTER, INT, POINTER, POINTER)),
        ("observe_vector", ctypes.CFUNCTYPE(INT, POINTER, INT, POINTER, *OUTCOME)),
    )


def opened(capsule):
    prototype = ctypes.PYFUNCTYPE(POINTER, ctypes.py_object, ctypes.c_char_p)
    pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return CAgent.from_address(pointer(capsule, b"fastrl.agent.v1"))


@pytest.mark.parametrize("cls", TABULAR)
def test_the_capsule_steps_as_python_does(cls):
    by_c, by_python = cls(5, 4, seed=0), cls(5, 4, seed=0)
    c, mask = opened(capsule := by_c.capsule), np.array([1, 0, 1, 1], np.uint8)
    for state, _, reward, after, _, ended in zip(*transitions(100), strict=True):
        assert c.act(c.context, 0, state, mask.ctypes.data) == by_python.act(state, mask)
        assert c.observe(c.context, 0, after, reward, int(ended), 0, None) == 0
        by_python.observe(after, reward, ended, False)
    assert state_of(by_c) == state_of(by_python)
    del capsule


def test_the_capsule_refuses_with_codes_and_owns_its_memory():
    agent = fastrl.QLearning(5, 4, n_agents=2)
    c, memory = opened(capsule := agent.capsule), weakref.ref(agent._agent_states)
    del agent
    gc.collect()
    assert (c.n_agents, c.n_states, c.n_inputs, c.n_actions) == (2, 5, 0, 4)
    codes = [
        c.act(c.context, 2, 0, None),
        c.act(c.context, 0, -1, None),
        c.observe(c.context, 0, 0, np.nan, 0, 0, None),
        c.act(c.context, 0, 0, bytes(4)),
        c.observe(c.context, 0, 0, 0, 0, 0, None),
        c.act_vector(c.context, 0, None, None),
    ]
    assert codes == [-1, -2, -3, -4, -5, -7]
    assert not memory()["awaiting_observe"].any()
    del capsule
    gc.collect()
    assert memory() is None


def test_the_capsule_takes_vectors_for_an_agent_with_features():
    agent = fastrl.QLearning(spaces.Box(0, 1, (2,)), 4, features=fastrl.Bins(2), alpha=1)
    c, point = opened(capsule := agent.capsule), np.array([0.9, 0.1])
    action = c.act_vector(c.context, 0, point.ctypes.data, None)
    assert c.observe_vector(c.context, 0, point.ctypes.data, 3.0, 1, 0, None) == 0
    assert agent.q[2, action] == 3
    assert (c.act(c.context, 0, 0, None), c.act_vector(c.context, 0, None, None)) == (-7, -2)
    del capsule


def test_a_handle_cannot_be_copied_away_from_its_memory():
    with pytest.raises(TypeError, match="pickle the agent"):
        copy.deepcopy(fastrl.QLearning(5, 4).handle)


@njit(parallel=True)
def act_in_parallel(handle, states):
    for i in prange(len(states)):
        kernels.act(handle, i, states[i])


def in_a_bare_thread(function, *arguments):
    """Call compiled code as `prange` does: with no Python caller to receive its exception."""
    done, hook = threading.Event(), sys.unraisablehook
    sys.unraisablehook = lambda _: done.set()
    try:
        _thread.start_new_thread(function, arguments)
        assert done.wait(300)
    finally:
        sys.unraisablehook = hook


def test_an_error_in_a_prange_thread_reaches_the_user():
    for _ in range(3):
        agents = fastrl.QLearning(5, 4, n_agents=100)
        with pytest.raises((ValueError, SystemError)) as caught:  # noqa: PT012
            act_in_parallel(agents.handle, np.arange(100) // 99 * 9)
            agents.act(0)
        assert "state 9 is out of range" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize(
    "use",
    [
        *map(operator.attrgetter, ["q", "policy", "steps", "handle", "capsule"]),
        *(operator.methodcaller(name, 0) for name in ("act", "predict", "reset")),
        *(operator.methodcaller(name, cliff(9), 1) for name in ("learn", "evaluate")),
        copy.deepcopy,
    ],
)
def test_any_use_of_the_agent_raises_a_dropped_error_once(use):
    agent = fastrl.QLearning(48, 4)
    kernels.act(agent.handle, 0, 0, np.ones(4, bool))
    in_a_bare_thread(kernels.act, agent.handle, 0, 0, np.ones(3, bool))
    with pytest.raises(ValueError, match="must have 4 flags"):
        use(agent)
    use(agent)


def test_a_dropped_error_about_a_bare_table_is_shown_every_time():
    kernels.greedy(np.zeros((2, 4)), 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            in_a_bare_thread(kernels.greedy, np.zeros((2, 4)), 7)
            assert "got 7" in str(caught[-1].message)
            caught.clear()


def test_the_address_of_a_dead_handle_is_never_used_again():
    assert len({fastrl.QLearning(1, 4).handle.address for _ in range(11_000)}) == 11_000


def test_a_handle_follows_new_numbers_and_refuses_a_new_kind_of_schedule():
    agent = fastrl.QLearning(5, 4, alpha=fastrl.Linear(0.5, 0.1, steps=2))
    handle, agent.alpha = agent.handle, fastrl.Linear(0.1, 0.5, steps=2)
    for _ in range(9):
        kernels.act(handle, 0, 0)
        kernels.observe(handle, 0, 0, 0.0, True, False)
    kernels.act(handle, 0, 1)
    kernels.observe(handle, 0, 0, 1.0, True, False)
    assert agent.q[1].max() == 0.5
    agent.alpha = 0.3
    with pytest.raises(ValueError, match="the handle is stale"):
        kernels.act(handle, 0, 0)
