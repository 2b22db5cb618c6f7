"""A snapshot holds all of an env's state, and leaves out its logs, totals and counters."""

import collections
import dataclasses
import enum
import fractions
import functools
import heapq
import logging
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from recordable import (
    Slippery,
    Walk,
    assert_same_distribution,
    assert_same_run,
    learned,
    line,
    share_replayed,
    states_found,
)

import fastrl


class Mood(enum.Enum):
    CALM, WILD = range(2)


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int = 0


class Token:
    pass


LEFT, RIGHT = Token(), Token()
PRICES = pd.Series(np.arange(10.0))
Pair = collections.namedtuple("Pair", ["first", "second"])


def closure():
    value = 0

    def swap(new):
        nonlocal value
        old, value = value, new
        return old

    return swap


def swap_item(holder, key, new):
    old, holder[key] = holder[key], new
    return old


def swap_attribute(holder, name, new):
    old = getattr(holder, name)
    setattr(holder, name, new)
    return old


def swap_member(members, new):
    old = sum(members)
    members.clear()
    members.add(new)
    return old


def views():
    array = np.zeros((2, 2), int)
    return array, array[1]


def through_view(pair, new):
    old, pair[1][0] = pair[0][1, 0], new
    return old


def through_alias(pair, new):
    old, pair[1][0] = pair[0][0], new
    return old


MEMORIES = {  # how to make one, and how to swap what it holds
    "list": (lambda: [[0]], lambda m, new: swap_item(m[0], 0, new)),
    "dict": (lambda: {(1, 2): 0}, lambda m, new: swap_item(m, (1, 2), new)),
    "named keys": (lambda: {"last": 0}, lambda m, new: swap_item(m, "last", new)),
    "defaultdict": (lambda: collections.defaultdict(int), lambda m, new: swap_item(m, 3, new)),
    "array": (lambda: np.zeros((2, 3), np.int8, "F"), lambda m, new: swap_item(m, (1, 2), new)),
    "objects": (lambda: np.array([0, "a"], object), lambda m, new: swap_item(m, 0, new)),
    "bytearray": (lambda: bytearray(1), lambda m, new: swap_item(m, 0, new)),
    "deque": (lambda: collections.deque([0], 1), lambda m, new: (m[0], m.append(new))[0]),
    "set": (set, swap_member),
    "slots": (Slotted, lambda m, new: swap_attribute(m, "value", new)),
    "closure": (closure, lambda m, new: m(new)),
    "view": (views, through_view),
    "alias": (lambda: ([0],) * 2, through_alias),
    "iterator": (lambda: iter(range(10**9)), lambda m, new: next(m) % 3),
    "list iterator": (lambda: iter([1, 0] * 20_000), lambda m, new: next(m)),
    "frame": (lambda: pd.Series([0]), lambda m, new: swap_item(m, 0, new)),
}


@pytest.mark.parametrize("is_renewed", [False, True])
@pytest.mark.parametrize("name", MEMORIES)
def test_hidden_state_is_kept_wherever_it_is(name, is_renewed):
    make, swap = MEMORIES[name]
    if name == "list iterator" and is_renewed:
        make = lambda: iter([1, 0] * 200)  # noqa: E731

    class Remembers(Walk):
        def prepare(self):
            self.memory = make()

        def begin(self):
            self.cell, self.memory = 2, make() if is_renewed else self.memory

        def pay(self):
            return 0.5 * swap(self.memory, self.cell)

    assert_same_run(Remembers(), 1000 if name in ("frame", "list iterator") else 5000)


@pytest.mark.parametrize(
    "values",
    [
        (None, 3),
        (Mood.CALM, Mood.WILD),
        ("a", "é"),
        (Pair(0, 1), Pair(1, 0)),
        (2**70, -(2**70)),
        (fractions.Fraction(1, 3), 1j),
        (frozenset({1}), b"x"),
        (np.float32(1), np.True_),
    ],
)
def test_values_of_any_type_are_state(values):
    class Remembers(Walk):
        def prepare(self):
            self.last = values[0]

        def pay(self):
            old, self.last = self.last, values[self.cell % 2] if self.cell > 3 else values[0]
            return float(type(old) is type(values[0]) and old == values[0])

    assert states_found(assert_same_run(Remembers())) < 40


def test_objects_are_told_apart_by_identity():
    class Faces(Walk):
        def prepare(self):
            self.facing, self.players = LEFT, [Token(), Token()]
            self.mover = self.players[0]

        def move(self, action):
            self.facing = RIGHT if action else self.facing if self.cell % 2 else LEFT
            self.mover = self.players[self.mover is self.players[0]]
            return 1 if self.facing is RIGHT else -1

        def pay(self):
            return float(self.mover is self.players[0])

    assert_same_run(Faces())


class Bookkeeper(Walk):
    def prepare(self):
        self.path, self.rewards, self.episodes, self.best = [], [], 0, -np.inf
        self.visits, self.tally = np.zeros(8), collections.Counter()
        self.stats, self.recent = {"steps": 0, "wins": 0}, collections.deque(maxlen=50)

    def begin(self):
        self.cell, self.path, self.total, self.began = 2, [], np.float32(0), time.time()
        self.episodes += 1

    def pay(self):
        reward = 0.1 * self.cell
        self.path.append(self.cell)
        self.rewards.append(reward)
        self.recent.append(reward)
        self.visits[self.cell] += 1
        self.tally[self.cell] += 1
        self.stats["steps"] += 1
        self.stats["wins"] += self.cell == 7
        self.total += reward
        self.best = max(self.best, reward * self.stats["steps"])
        logging.debug(f"{self.total:.2f} at {time.time()} after {self.stats['steps']} steps")
        return reward

    def describe(self):
        return {
            "total": float(self.total),
            "sum": sum(self.rewards),
            "path": list(self.path),
            "length": len(self.path),
            "episodes": int(self.episodes),
            "seconds": round(time.time() - self.began, 3),
        }


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.RecordEpisodeStatistics])
def test_logs_and_totals_are_not_state(wrap):
    fast = assert_same_run(wrap(Bookkeeper()))
    assert states_found(fast) <= 20
    assert "Bookkeeper.path" in line(fast, "Logs")
    assert fastrl.MDP.from_env(fast).n_states == 8


class Timed(Walk):
    def begin(self):
        self.cell, self.t, self.fuel, self.path = 2, 0, 9.5, []

    def move(self, action):
        self.t += 1
        self.fuel -= 0.25 + 0.5 * action
        self.path.append(action)
        return 2 * action - 1


COUNTERS = {
    "ending": {"is_over": lambda e: e.t >= 40},
    "equality": {"is_over": lambda e: e.t == 40},
    "reward": {"pay": lambda e: 1 - 0.9 * (e.t / 40) if e.cell == 7 else 0},
    "every reward": {"pay": lambda e: float(-0.01 * e.t + e.fuel // 2 + abs(3 - e.t) % 4)},
    "value at the end": {"pay": lambda e: np.sqrt(e.t) if e.cell == 7 else 0},
    "period": {"pay": lambda e: 1.0 if e.t % 7 == 0 else 0.0},
    "fuel": {"is_over": lambda e: e.fuel <= 0, "pay": lambda e: int(e.fuel)},
    "log's length": {"is_over": lambda e: len(e.path) > 40},
    "isinstance": {"pay": lambda e: float(isinstance(e.t, int) and e.t > 5)},
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_not_state_though_the_outcome_depends_on_it(name):
    fast = assert_same_run(type("Counts", (Timed,), COUNTERS[name])())
    assert states_found(fast) <= 20
    assert line(fast, "Counters") != "none"
    assert share_replayed(fast) > 0.95


def swallowed(env):
    try:
        return float(env.path[-2])
    except:  # noqa: E722
        return 0.0


@pytest.mark.parametrize(
    "pay",
    [
        swallowed,
        lambda e: float(type(e.t) is int),
        lambda e: float(e.path.count(1) > 2),
        lambda e: [0.0, 1.0, 3.0][e.t % 3],
        lambda e: (e.t * 1103515245**2 + 12345) % 7,
        lambda e: len(f"{e.t} {e.path}"),
        lambda e: heapq.heappushpop(e.path, 1),
        lambda e: PRICES.iloc[e.t],
    ],
)
def test_what_is_read_after_all_is_kept(pay):
    assert_same_run(gym.wrappers.TimeLimit(type("Reads", (Timed,), {"pay": pay})(), 9))


def test_a_cached_function_keeps_plain_values():
    third = functools.cache(lambda number: number / 3)
    fast = assert_same_run(type("Cached", (Timed,), {"pay": lambda e: third(e.cell)})())
    assert states_found(fast) <= 20
    assert type(third(3)) is float


def test_a_log_that_is_also_something_else_is_kept():
    class Aliased(Walk):
        def begin(self):
            self.cell, self.grid = 2, np.zeros((2, 4))
            self.flat = self.grid.ravel()

        def pay(self):
            self.flat[self.cell] = 1
            return self.grid.sum()

    assert_same_run(Aliased())


class Rarely(Walk):
    """Nothing unusual happens until long after the steps that calibration takes."""

    def prepare(self):
        self.steps, self.log, self.wins = 0, [], 0
        self.large = [[0] for _ in range(5000)]

    def move(self, action):
        self.steps += 1
        self.log.append(action)
        return 2 * action - 1


class ReadsLate(Rarely):
    def pay(self):
        return self.log[1000] + self.log[-2] if self.steps > 3000 else 0.0


class ChangesLate(Rarely):
    def pay(self):
        if self.steps == 3000:
            self.large[77][0] = 1
        return self.large[77][0] * self.cell


class CountsLate(Rarely):
    def pay(self):
        if self.steps > 3000:
            self.wins += 1
        return 0.0

    def describe(self):
        return {"wins": self.wins}


@pytest.mark.parametrize("cls", [ReadsLate, ChangesLate, CountsLate])
def test_a_guess_that_proves_wrong_late_costs_only_a_fresh_start(cls):
    fast = assert_same_run(cls(), 4000)
    assert cls is ReadsLate or states_found(fast) < 40


def test_after_a_callback_a_wrong_guess_is_an_error_that_names_it():
    fast = fastrl.compile(ReadsLate())
    with pytest.raises(fastrl.NotCompilable, match=r"ReadsLate\.log was taken for a log"):
        fastrl.QLearning.for_env(fast).learn(fast, 4000, callback=lambda *_: None)
    np.testing.assert_array_equal(learned(fast, 4000)[0].q, learned(ReadsLate(), 4000)[0].q)


def test_reset_may_depend_on_the_last_episode():
    class Returns(Walk):
        def begin(self):
            self.cell = 5 if self.cell == 7 else 2

    class SometimesReturns(Slippery):
        def begin(self):
            self.cell = 6 if self.np_random.random() < 0.1 and self.cell == 7 else 2

        def pay(self):
            return float(self.cell)

    assert_same_run(Returns())
    fast = assert_same_distribution(SometimesReturns())
    assert not fast._recorders.by_mask[False].plan.shares_resets
    with pytest.raises(ValueError, match=r"episodes before, in SometimesReturns\.cell"):
        fastrl.MDP.from_env(fast)


def test_the_order_of_a_set_does_not_make_runs_depend_on_the_recording(monkeypatch):
    class Pops(Walk):
        def begin(self):
            self.cell, self.bag = 2, set()

        def pay(self):
            self.bag.add(8 * self.cell)
            return next(iter(self.bag)) / 8

    first = learned(fastrl.compile(Pops()))[0].q
    monkeypatch.setattr("fastrl.recording.recorder.MOST_BYTES", 1)
    np.testing.assert_array_equal(learned(fastrl.compile(Pops()))[0].q, first)


def test_a_generator_with_a_fixed_seed_is_state():
    class Rehearsed(Walk):
        def begin(self):
            self.cell, self.rng = 2, np.random.default_rng(7)

        def pay(self):
            return self.rng.normal()

    assert_same_run(Rehearsed(), 2000)


def test_wrappers_are_part_of_the_problem():
    env = gym.wrappers.TransformReward(gym.wrappers.TimeLimit(Walk(), 6), lambda r: 2 * r - 0.1)
    env = gym.wrappers.TimeAwareObservation(env, flatten=False)
    assert share_replayed(assert_same_run(env)) > 0.95
    assert_same_run(gym.wrappers.FrameStackObservation(Walk(), 2))
