"""State that a snapshot cannot hold is refused by name, and is never silently frozen."""

# ruff: noqa: NPY002

import ctypes
import datetime
import itertools
import os
import sys
import time

import gymnasium as gym
import numba
import numpy as np
import pytest
from recordable import Draws, Walk, assert_same_run, learned

import fastrl

CALLS, SEEN, TICKETS, PRIZE = 0, [], itertools.count(), 1.0


def count_calls():
    global CALLS
    CALLS += 1


class ReadsGlobal(Walk):
    def pay(self):
        count_calls()
        return float(CALLS > 10**6)


class ReadsGlobalList(Walk):
    def pay(self):
        SEEN.append(self.cell)
        return float(len(SEEN) > 10**6)


class ReadsClass(Walk):
    played = 0

    def begin(self):
        type(self).played += 1
        self.cell = 2 + (self.played > 10**6)


def reads_closure():
    counts = {"steps": 0}

    class ReadsClosure(Walk):
        def pay(self):
            counts["steps"] += 1
            return float(counts["steps"] > 10**6)

    return ReadsClosure()


class HoldsGenerator(Walk):
    def begin(self):
        self.cell, self.prices = 2, (n for n in itertools.count())

    def pay(self):
        return next(self.prices)


class StartsWithGenerator(HoldsGenerator):
    prepare = HoldsGenerator.begin


def remembers(cell, seen=[]):  # noqa: B006
    seen.append(cell)
    return float(len(seen) > 10**6)


@numba.njit
def jitted_coin():
    return np.random.rand() < 0.5


REFUSED = {
    "the global jitted_coin draws from Numba's own": lambda: Draws(lambda e: jitted_coin()),
    "the global CALLS": ReadsGlobal,
    "the global SEEN": ReadsGlobalList,
    "the global TICKETS": lambda: Draws(lambda e: float(next(TICKETS) > 10**6)),
    "the global remembers": lambda: Draws(lambda e: remembers(0)),
    r"the class attribute ReadsClass\.played": ReadsClass,
    "the variable counts of a closure": reads_closure,
    r"HoldsGenerator\.prices cannot be saved .* generator": HoldsGenerator,
    r"StartsWithGenerator\.prices cannot be saved": StartsWithGenerator,
    "reads the clock": lambda: Draws(lambda e: float(time.time() < 0)),
    "reads the clock,": lambda: Draws(lambda e: datetime.datetime.now().year),
    "two results, which differ in the reward": lambda: Draws(lambda e: os.urandom(1)[0]),
    "reseeds a generator with 42": lambda: Draws(lambda e: np.random.seed(42) or 0),
    "is a vector env": lambda: gym.vector.SyncVectorEnv([Walk]),
    'without render_mode="human"': lambda: type("Shown", (Walk,), {"render_mode": "human"})(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_env_is_refused_with_the_name_of_the_cause(cause):
    with pytest.raises(fastrl.NotCompilable, match=cause):
        fastrl.compile(REFUSED[cause]())


@pytest.mark.parametrize(
    ("env", "error", "message"),
    [("Taxi-v4", TypeError, "gymnasium.make"), (gym.make("Pendulum-v1"), ValueError, "not finite")],
)
def test_what_is_no_env_with_finite_actions_is_refused(env, error, message):
    with pytest.raises(error, match=message):
        fastrl.compile(env)


def test_a_file_may_be_read_or_written_but_not_both(tmp_path):
    (path := tmp_path / "prize").write_text("1")

    class Reads(Walk):
        def pay(self):
            return float(path.read_text()) * self.cell

    class Keeps(Reads):
        def begin(self):
            self.cell = 2
            path.write_text("1")

    fast = assert_same_run(Reads(), 2000)
    path.write_text("25")
    np.testing.assert_array_equal(learned(fast, 2000)[0].q, learned(Reads(), 2000)[0].q)
    with pytest.raises(fastrl.NotCompilable, match=r"keeps state in the file .*prize"):
        fastrl.compile(Keeps())
    env = Draws(lambda e: e.log.write("x"))
    with open(tmp_path / "log", "w") as env.log:
        assert_same_run(env, 500)


def test_a_global_that_is_only_written_counts_the_steps_that_ran_in_python():
    class Counted(Walk):
        def pay(self):
            count_calls()
            return 1.0

    fast, before = fastrl.compile(Counted()), CALLS
    learned(fast, 1_000_000)
    assert 100 < CALLS - before < 2000


def test_a_constant_that_the_program_changes_is_followed(monkeypatch):
    fast = fastrl.compile(Draws(lambda e: PRIZE))
    assert learned(fast, 1000)[1].returns[-1] == 1
    monkeypatch.setattr(sys.modules[__name__], "PRIZE", 3.0)
    assert learned(fast, 1000)[1].returns[-1] == 3


def test_a_step_that_comes_to_differ_from_its_record_raises_and_undoes_the_run():
    memory = ctypes.c_double(0)  # at an address, where nothing can watch it
    address = ctypes.addressof(memory)
    fast = fastrl.compile(Draws(lambda e: ctypes.c_double.from_address(address).value))
    agent, _ = learned(fast, 1000)
    memory.value = 1
    with pytest.raises(fastrl.NotCompilable, match="differs from its record in the reward"):
        agent.learn(fast, 1000)
    assert (agent.steps, agent.q[0, 0]) == (1000, 0)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, ValueError])
def test_the_envs_own_exception_reaches_the_caller(error):
    class Fails(Walk):
        def prepare(self):
            self.steps = 0

        def pay(self):
            self.steps += 1
            if self.steps == 5000:
                raise error("at last")
            return 1.0

    fast = fastrl.compile(Fails())
    for n_agents in None, 3:
        agent = fastrl.QLearning.for_env(fast, n_agents=n_agents)
        with pytest.raises(error, match="at last"):
            agent.learn(fast, 10**6, threads=2)
        assert np.max(agent.steps) == 4999
        agent.learn(fast, 100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pay": lambda e: np.nan}, "reward must be finite"),
        ({"begin": lambda e: setattr(e, "cell", 9)}, "Discrete"),
    ],
)
def test_an_invalid_step_is_refused_as_when_it_is_stepped(change, message):
    with pytest.raises(ValueError, match=message):
        learned(type("Invalid", (Walk,), change)(), backend="compiled")
