"""Discrete draws become exact branches, and all others stay truly random."""

# ruff: noqa: NPY002

import math
import random
import subprocess
import sys
from pathlib import Path
from random import randint
from random import random as chance

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.utils import categorical_sample
from numpy.random import poisson
from recordable import (
    Draws,
    Walk,
    assert_same_distribution,
    law_of,
    returns_at_random,
    share_replayed,
)
from scipy import stats

import fastrl

SHARED = np.random.default_rng(0)
DIE = dict.fromkeys(range(1, 7), 1 / 6)
THIRDS = dict.fromkeys(range(3), 1 / 3)
SKEWED = {0: 0.2, 1: 0.5, 2: 0.3}


def pmf(law, most=200):
    return {k: law.pmf(k) for k in range(most)}


def coin(p):
    return {0: 1 - p, 1: p}


def first_after(shuffle, items):
    shuffle(items)
    return items[0]


def ladder(u):
    return 0 if u < 0.2 else 1 if u < 0.7 else 2


def until_not_one(rng):
    while (value := rng.integers(4)) == 1:
        pass
    return value


def two_tries(rng):
    for _ in range(2):
        if value := rng.integers(2):
            return value
    return 0


def largest_rejected(rng):
    largest = 0
    while (value := rng.choice(3, p=[0.01, 0.01, 0.98])) < 2:
        largest = max(largest, value)
    return largest


LAWS = {
    "integers": (lambda e: e.np_random.integers(1, 7), DIE),
    "endpoint": (lambda e: e.np_random.integers(1, 6, endpoint=True, dtype=np.int8), DIE),
    "array bounds": (lambda e: e.np_random.integers([0, 5], [3, 6]).sum() - 5, THIRDS),
    "choice": (lambda e: e.np_random.choice([0, 1, 2]), THIRDS),
    "weights": (lambda e: e.np_random.choice(3, p=[0.2, 0.5, 0.3]), SKEWED),
    "no replacement": (lambda e: e.np_random.choice(3, 2, replace=False).sum() - 1, THIRDS),
    "weights, no replacement": (
        lambda e: 3 - e.np_random.choice(3, 2, replace=False, p=[0.5, 0.25, 0.25]).sum(),
        {0: 1 / 6, 1: 5 / 12, 2: 5 / 12},
    ),
    "shuffle": (lambda e: first_after(e.np_random.shuffle, np.arange(3)), THIRDS),
    "permutation": (lambda e: e.np_random.permutation(3)[1], THIRDS),
    "comparison": (lambda e: e.np_random.random() < 0.3, coin(0.3)),
    "comparison by NumPy": (lambda e: np.float64(0.3) >= e.np_random.random(), coin(0.3)),
    "ladder": (lambda e: ladder(e.np_random.random()), SKEWED),
    "scaled": (lambda e: 1 - e.np_random.uniform(2, 6) / 2 < -1.5, coin(0.25)),
    "truncated": (lambda e: int(e.np_random.random() * 3), THIRDS),
    "rounded": (lambda e: round(2 * e.np_random.random()), {0: 0.25, 1: 0.5, 2: 0.25}),
    "array of uniforms": (lambda e: (e.np_random.random(3) < 0.4).sum(), pmf(stats.binom(3, 0.4))),
    "categorical_sample": (lambda e: categorical_sample([0.2, 0.5, 0.3], e.np_random), SKEWED),
    "searchsorted": (lambda e: np.searchsorted([0.2, 0.7], e.np_random.random()), SKEWED),
    "poisson": (lambda e: e.np_random.poisson(4.5), pmf(stats.poisson(4.5))),
    "poissons": (lambda e: e.np_random.poisson([0.5, 1], size=2).sum(), pmf(stats.poisson(1.5))),
    "binomial": (lambda e: e.np_random.binomial(9, 0.8), pmf(stats.binom(9, 0.8))),
    "geometric": (lambda e: e.np_random.geometric(p=0.4), pmf(stats.geom(0.4))),
    "negative binomial": (
        lambda e: e.np_random.negative_binomial(3, 0.6),
        pmf(stats.nbinom(3, 0.6)),
    ),
    "hypergeometric": (
        lambda e: e.np_random.hypergeometric(7, 3, 5),
        pmf(stats.hypergeom(10, 7, 5)),
    ),
    "few good": (lambda e: e.np_random.hypergeometric(3, 9, 5), pmf(stats.hypergeom(12, 3, 5))),
    "multinomial": (
        lambda e: e.np_random.multinomial(4, [0.2, 0.5, 0.3])[1],
        pmf(stats.binom(4, 0.5)),
    ),
    "np.random.randint": (lambda e: np.random.randint(1, 7), DIE),
    "np.random.rand": (lambda e: np.random.rand() > 0.9, coin(0.1)),
    "np.random.choice": (lambda e: np.random.choice([0, 1, 2], p=[0.2, 0.5, 0.3]), SKEWED),
    "imported from NumPy": (lambda e: poisson(2), pmf(stats.poisson(2))),
    "random.choice": (lambda e: random.choice((0, 1, 2)), THIRDS),
    "random.choices": (lambda e: random.choices(range(3), [2, 5, 3])[0], SKEWED),
    "even choices": (lambda e: random.choices(range(3))[0], THIRDS),
    "random.sample": (lambda e: random.sample(range(3), 2)[1], THIRDS),
    "random.shuffle": (lambda e: first_after(random.shuffle, [0, 1, 2]), THIRDS),
    "imported randint": (lambda e: randint(1, 6), DIE),
    "imported random": (lambda e: chance() <= 0.25, coin(0.25)),
    "global generator": (lambda e: SHARED.integers(3), THIRDS),
    "new generator": (lambda e: np.random.default_rng().integers(3), THIRDS),
    "new Random": (lambda e: random.Random().randrange(3), THIRDS),
    "scipy": (lambda e: stats.poisson.rvs(2), pmf(stats.poisson(2))),
    "rejection": (lambda e: until_not_one(e.np_random), {0: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
    "two tries": (lambda e: two_tries(e.np_random), coin(0.75)),
    "rejection that leaves a mark": (lambda e: largest_rejected(e.np_random), coin(1 / 99)),
}


def assert_law(env, expected):
    fast = fastrl.compile(env)
    found = law_of(fastrl.MDP.from_env(fast))
    for value in found.keys() | expected.keys():
        assert found.get(value, 0) == pytest.approx(expected.get(value, 0), abs=1e-9)

    returns = returns_at_random(fast, 20_000)
    for value, share in expected.items():
        error = math.sqrt(share * (1 - share) / len(returns))
        assert np.mean(returns == value) == pytest.approx(share, abs=5 * error + 2e-4)
    assert share_replayed(fast) > 0.95


@pytest.mark.parametrize("name", LAWS)
def test_a_discrete_draw_has_its_exact_law(name):
    assert_law(Draws(LAWS[name][0]), LAWS[name][1])


@pytest.mark.parametrize(
    ("owned", "draw"),
    [
        (lambda: np.random.default_rng(5), lambda e: e.own.integers(3)),
        (lambda: np.random.RandomState(5), lambda e: e.own.randint(3)),
        (lambda: random.Random(5), lambda e: e.own.randrange(3)),
        (lambda: np.random.default_rng(5).integers, lambda e: e.own(3)),
        (lambda: np.random.randint, lambda e: e.own(3)),
        (lambda: gym.spaces.Discrete(3), lambda e: e.own.sample()),
        (lambda: gym.spaces.MultiDiscrete([3]), lambda e: e.own.sample()[0]),
        (lambda: stats.randint(0, 3), lambda e: e.own.rvs()),
    ],
)
def test_a_generator_that_the_env_owns_is_chance(owned, draw):
    env = Draws(draw)
    env.own = owned()
    assert_law(env, THIRDS)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda e: e.np_random.normal(1, 2), stats.norm(1, 2)),
        (lambda e: np.random.randn(), stats.norm()),
        (lambda e: random.gauss(0, 1), stats.norm()),
        (lambda e: e.np_random.random(), stats.uniform()),
        (lambda e: -math.log(1 - random.random()), stats.expon()),
        (lambda e: np.sqrt(e.np_random.random(2)).max(), stats.beta(4, 1)),
        (lambda e: e.np_random.integers(2**40) / 2**40, stats.uniform()),
    ],
)
def test_a_continuous_draw_stays_random_and_is_named(draw, law):
    fast = fastrl.compile(Draws(draw))
    returns = returns_at_random(fast, 3000)
    assert len(set(returns)) == len(returns)
    assert stats.kstest(returns, law.cdf).pvalue > 1e-4
    np.testing.assert_array_equal(returns, returns_at_random(fast, 3000))
    assert "In Python: 6,000 for" in str(fast)
    with pytest.raises(ValueError, match="cannot list this env's outcomes: a step has"):
        fastrl.MDP.from_env(fast)


def test_only_the_steps_with_a_continuous_draw_run_in_python():
    class NoisyPrize(Walk):
        def pay(self):
            return self.np_random.normal(5) if self.cell == 7 else 0.0

    assert share_replayed(assert_same_distribution(NoisyPrize())) > 0.95


def test_a_reset_that_rejects_most_draws_is_recorded_once():
    class Picky(Walk):
        def begin(self):
            tries, self.cell = 0, 0
            while self.cell not in (3, 4) or self.np_random.integers(4):
                tries, self.cell = tries + 1, int(self.np_random.integers(8))

    fast = assert_same_distribution(Picky())
    assert fast._recorders.by_mask[False].usage.recorded < 400
    np.testing.assert_allclose(fastrl.MDP.from_env(fast).start[3:5], 0.5, rtol=1e-12)


def test_bad_arguments_get_numpys_own_error():
    with pytest.raises(ValueError, match="do not sum to 1"):
        fastrl.compile(Draws(lambda e: e.np_random.choice(2, p=[0.5, 0.6])))


def test_the_callers_generators_and_globals_are_left_alone():
    np.random.seed(3), random.seed(3)
    before = (
        np.random.rand,
        random.random,
        randint,
        open,
        str(np.random.get_state()),
        random.getstate(),
    )
    returns_at_random(fastrl.compile(Draws(lambda e: randint(0, 1) + np.random.randn())), 100)
    assert before == (
        np.random.rand,
        random.random,
        randint,
        open,
        str(np.random.get_state()),
        random.getstate(),
    )


@pytest.mark.parametrize(
    "make", [np.random.default_rng, lambda seed: np.random.Generator(np.random.PCG64(seed))]
)
@pytest.mark.parametrize("needs_a_seed", [False, True])
def test_a_generator_may_be_made_in_reset(make, needs_a_seed):
    class Reseeded(Walk):
        def reset(self, *, seed=None, options=None):
            if seed is not None or not needs_a_seed:
                self.rng = make(seed)
            self.cell = int(self.rng.integers(1, 7))
            return self.cell, {}

    fast = assert_same_distribution(Reseeded(), 300)
    np.testing.assert_array_equal(returns_at_random(fast, 50), returns_at_random(fast, 50))


def test_numba_still_knows_numpys_generator_after_first_compiling_inside_an_env():
    program = (
        "import numba, numpy as np, fastrl; from recordable import Draws\n"
        "double = numba.njit(lambda x: 2 * x)\n"
        "fastrl.compile(Draws(lambda env: double(1)))\n"
        "assert 0 <= numba.njit(lambda: np.random.rand())() < 1"
    )
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, check=True)
