"""The per-step interfaces, against the same logic written by hand in Numba."""

from functools import partial

import numpy as np

import fastrl

from .. import embedded
from ..problems import OPTIONS, learning, seconds
from ..rivals import numba_embedded

STEPS = 2_000_000


def warmed(function):
    function()
    return seconds(function)


def step_by_hand(q, transitions):
    act, observe = numba_embedded.act, numba_embedded.observe
    for state, after, reward, done in transitions:
        observe(q, state, act(q, state), reward, after, done)


def from_python():
    for kind in "Python", "NumPy":
        transitions = embedded.python_transitions(100_000, kind == "NumPy")
        agent = fastrl.QLearning(500, 6, **OPTIONS, seed=0)
        ours = warmed(partial(embedded.step_from_python, agent, transitions))
        rival = warmed(partial(step_by_hand, np.zeros((500, 6)), transitions))
        yield f"act and observe from Python, {kind} scalars", ours, rival


def inside_njit():
    rng = np.random.default_rng(0)
    for shape in (100, 2), (500, 6), (1000, 32):
        work = *embedded.outcome_tables(*shape), STEPS
        rival = warmed(partial(numba_embedded.walk, np.zeros(shape), *work, rng))
        ours = warmed(partial(embedded.walk_on_table, np.zeros(shape), *work, rng))
        yield f"kernels on a {shape} table", ours, rival
        handle = fastrl.QLearning(*shape, **OPTIONS, seed=0).handle
        yield (
            f"kernels on a {shape} handle",
            warmed(partial(embedded.walk_on_handle, handle, *work)),
            rival,
        )


def simulators():
    rng = np.random.default_rng(0)
    for name, step in ("queue", embedded.step_queue), ("corridor", embedded.step_corridor):
        env = fastrl.CompiledEnv(embedded.reset_queue, step, 50, 4, state=[0], time_limit=200)
        train = numba_embedded.fused_with(embedded.reset_queue, step)
        rival = warmed(lambda: train(np.zeros((50, 4)), np.zeros(1, int), STEPS, 200, rng))  # noqa: B023
        yield f"CompiledEnv, a {name}", learning(fastrl.QLearning, env, STEPS), rival


def compare():
    for part in from_python, inside_njit, simulators:
        yield from part()
