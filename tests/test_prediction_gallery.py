"""The gallery's scripts on prediction, bandits and continuing tasks, run small."""

import pytest
from test_examples import example  # noqa: F401 (a fixture)

# ruff: noqa: F811


def test_testbed(example):
    greedy, _, exploring, bounds = example("testbed", 400).values()
    assert greedy["reward at the end"] == pytest.approx(1, abs=0.12)
    assert greedy["best arm found"] == pytest.approx(1 / 3, abs=0.08)
    assert 1.25 < exploring["reward at the end"] < bounds["reward at the end"]
    assert bounds["greedy reward"] == pytest.approx(1.54, abs=0.08)


def test_random_walk(example):
    accumulating, dutch = example("random_walk", 30, 20).values()
    assert dutch["lam"] in (0.8, 0.9)
    assert 0.23 < dutch["error"] < accumulating["error"] < 0.29


def test_blackjack(example):
    agreeing, mean = example("blackjack", 2_000_000).values()
    assert agreeing >= 185
    assert mean == pytest.approx(-0.044, abs=0.005)


def test_access_control(example):
    exploring, estimate, greedy, optimum = example("access_control").values()
    assert 2.3 < exploring < optimum
    assert (estimate, greedy) == pytest.approx((optimum, optimum), abs=0.06)


def test_baird(example):
    found = example("baird")
    assert max(found["TDC"], found["TDRC"]) < 7 < 1000 < found["TD"]


def test_collision(example):
    _, diverged, one_step, traced = example("collision", 3, 5000).values()
    assert diverged > 0
    assert traced < one_step < 0.45
