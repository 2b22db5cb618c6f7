import shutil
from pathlib import Path

import gymnasium as gym
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import cliff, lake
from test_sweep import Choice, everything, small

import fastrl
from fastrl.experiments import repeats, tasks

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def runs(monkeypatch):
    """The size of each task that is run."""
    sizes, run = [], tasks.Work.__call__
    monkeypatch.setattr(
        tasks.Work, "__call__", lambda work, task: sizes.append(len(task.seeds)) or run(work, task)
    )
    return sizes


def test_an_interrupted_sweep_resumes_without_repeating_work(tmp_path, monkeypatch):
    expected, run, runs = small(threads=1, keep_agents=True), tasks.Work.__call__, []

    def counted(work, task):
        if len(runs) == 2:
            runs.append(0)
            raise KeyboardInterrupt
        runs.append(len(task.seeds))
        return run(work, task)

    monkeypatch.setattr(tasks.Work, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        small(path=tmp_path / "sweep", threads=1, keep_agents=True)
    for _ in range(2):
        resumed = small(path=tmp_path / "sweep", threads=2, episodes=1e2, keep_agents=True)
        assert everything(resumed) == everything(expected)
        assert sum(runs) == 48


def test_agents_that_were_not_kept_are_trained_again(tmp_path):
    assert small(path=tmp_path / "sweep").agents is None
    resumed = small(path=tmp_path / "sweep", keep_agents=True)
    assert everything(resumed) == everything(small(keep_agents=True))


def scaled(factor):
    return gym.wrappers.TransformReward(cliff(9), lambda reward: factor * reward)


def many_scaled(factor):
    envs = gym.make_vec("CliffWalking-v1", 1, max_episode_steps=9)
    return gym.wrappers.vector.TransformReward(envs, lambda reward: factor * reward)


def with_class_attribute(value):
    class Paying(gym.RewardWrapper):
        bonus = value

        def reward(self, reward):
            return reward + self.bonus

    return Paying(cliff(9))


def with_helper(value):
    helper = numba.njit(lambda action: value * action)
    return lambda: Choice(lambda env, action: (helper(action), True))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"grid": {"alpha": [0.1]}}, "settings"),
        ({}, {"seeds": 3}, "seeds"),
        ({}, {"gamma": 0.5}, "options"),
        ({}, {"env": cliff(51)}, "env"),
        ({"env": lake()}, {"env": lake(is_slippery=False)}, "env"),
        *[
            ({"env": make(1)}, {"env": make(2)}, "env: run .* of the setting")
            for make in (scaled, many_scaled, with_class_attribute, with_helper)
        ],
        ({"env": scaled(1)}, {"env": cliff(9)}, "backend, env"),
        ({}, {"backend": "python"}, "backend"),
    ],
)
def test_a_file_from_another_sweep_is_refused_and_kept(tmp_path, first, second, message):
    path, common = tmp_path / "sweep", {"episodes": 2, "seeds": 2}
    for _ in range(2):
        small(path=path, **common | first)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"a sweep with other {message}"):
        small(path=path, **common | second)
    assert path.read_bytes() == before


@pytest.mark.parametrize("prize", [50, -50])
def test_a_reward_that_few_runs_reach_is_checked_at_a_bounded_cost(tmp_path, runs, prize):
    def lottery(prize):
        return Choice(lambda env, action: (prize if env.np_random.random() < 0.01 else 0, True))

    result = small(lottery(prize), path=tmp_path / "sweep", episodes=10, seeds=20)
    assert 0 < result.returns.any(axis=2).mean() < 0.3
    runs.clear()
    small(lottery(prize), path=tmp_path / "sweep", episodes=10, seeds=20)
    assert sum(runs) == 12
    with pytest.raises(ValueError, match="other env"):
        small(lottery(2 * prize), path=tmp_path / "sweep", episodes=10, seeds=20)


@given(st.integers(0, 2**32), st.floats(0.05, 1))
def test_the_runs_to_repeat_are_few_and_hold_both_extremes(seed, share):
    rng = np.random.default_rng(seed)
    finished, curves = rng.random((9, 20)) < share, rng.normal(size=(9, 20, 5))
    finished[0, 0] = True
    arrays = dict.fromkeys(("returns", "reward_rate", "lengths"), curves)
    chosen = repeats.chosen(finished, arrays | {"greedy": np.full((9, 20), np.nan)})
    assert not (chosen & ~finished).any()
    assert chosen.sum() <= max(2, min(12, finished.sum() / 5))
    assert np.ptp(curves[chosen]) == np.ptp(curves[finished])


def test_an_env_whose_runs_do_not_repeat_is_told_so(tmp_path):
    def noisy(after):
        return Choice(lambda env, _: (np.random.default_rng().random() * (env.calls > after), True))

    with pytest.raises(ValueError, match="needs an env whose runs repeat"):
        small(noisy(0), path=tmp_path / "sweep", episodes=10**9, points=1)
    assert not list(tmp_path.iterdir())
    small(noisy(400), path=tmp_path / "sweep", episodes=500, seeds=1)
    with pytest.raises(ValueError, match="needs an env whose runs repeat"):
        small(noisy(400), path=tmp_path / "sweep", episodes=500, seeds=1)


def opened(name, tmp_path):
    path = shutil.copy(SAVED / f"{name}.checkpoint", tmp_path)
    with np.load(path) as file:
        return path, dict(file)


def assert_whole(result, stored):
    other_clock = result.steps if result.clock == "episodes" else result.episodes
    found = {"returns": result.returns, "lengths": result.lengths, "other_clock": other_clock}
    for name, array in found.items():
        assert_array_equal(array[stored["done"]], stored[name])


def test_a_checkpoint_of_format_1_opens_whole(tmp_path, runs):
    path, stored = opened("sweep", tmp_path)
    result = small(lake(), {"alpha": [0.1, 0.5]}, seeds=2, episodes=5, path=path)
    assert not runs
    assert_whole(result, stored)
    assert result.best == {"alpha": 0.1}
    with pytest.raises(ValueError, match="format 1 have no greedy score"):
        _ = result.best_greedy


def old_sweep(env, **options):
    return fastrl.sweep(fastrl.Sarsa, env, {"epsilon": [0.1, 0.5]}, points=4, **options)


@pytest.mark.parametrize(
    ("name", "env", "other", "length"),
    [
        ("lake", lake(), lake(is_slippery=False), {"steps": 2000}),
        (
            "blackjack",
            gym.make("Blackjack-v1"),
            gym.make("Blackjack-v1", sab=False, natural=True),
            {"episodes": 200},
        ),
        ("endless", cliff(), cliff(9), {"steps": 100}),
    ],
)
def test_a_partly_done_sweep_of_format_1_goes_on_with_its_alpha(tmp_path, name, env, other, length):
    path, stored = opened(f"sweep-{name}", tmp_path)
    with pytest.raises(ValueError, match="other env"):
        old_sweep(other, seeds=6, path=path, **length)
    expected = old_sweep(env, seeds=6, alpha=0.1, keep_agents=True, **length)
    unscored = stored["done"] & (name != "endless")  # whose runs are done again, to be ranked
    unrated = unscored & ("steps" in length)
    for _ in range(2):  # the second time it is of format 2
        result = old_sweep(env, seeds=6, path=path, **length)
        assert_whole(result, stored)
        assert_array_equal(result.returns, expected.returns)
        assert_array_equal(result.greedy, np.where(unscored, np.nan, expected.greedy))
        rates = np.where(unrated[..., None], np.nan, expected.reward_rate)
        assert_array_equal(result.reward_rate, rates)
    result = old_sweep(env, seeds=6, path=path, keep_agents=True, **length)
    assert everything(result) == everything(expected)


def test_a_python_envs_sweep_of_format_1_keeps_its_runs(tmp_path):
    path, stored = opened("sweep-python", tmp_path)
    options = {"seeds": 2, "steps": 200}
    with pytest.raises(ValueError, match="other env: it behaves otherwise"):
        old_sweep(scaled(2), path=path, **options)
    with pytest.warns(RuntimeWarning, match="format 1"):
        old_sweep(scaled(1), path=path, **options)
    result = old_sweep(scaled(1), path=path, **options)
    assert_whole(result, stored)
    expected = old_sweep(scaled(1), alpha=0.1, **options)
    assert_array_equal(result.returns[1, 1], expected.returns[1, 1])
    with pytest.raises(ValueError, match="other env: run 1"):
        old_sweep(scaled(2), path=path, **options)


def test_a_checkpoint_of_format_2_opens_whole(tmp_path, runs):
    path, stored = opened("sweep-2", tmp_path)
    result = old_sweep(lake(), seeds=2, steps=2000, alpha=0.5, keep_agents=True, path=path)
    assert not runs
    assert_whole(result, stored)
    assert_array_equal(result.greedy.ravel(), stored["greedy"])
    assert_array_equal(result.reward_rate.reshape(4, 4), stored["reward_rate"])
    assert_array_equal(result.agents[1][1].q, stored["agents/0/own/q"][3, 0])
