import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import cliff, lake

import fastrl
from fastrl.experiments import sweeps

GRID = {"alpha": [0.001, 0.5], "epsilon": [0.05, 0.3]}
BINS = fastrl.Bins(4)


def small(env=None, grid=GRID, **options):
    return fastrl.sweep(
        fastrl.Sarsa, env or cliff(50), grid, **{"seeds": 12, "episodes": 100} | options
    )


def test_each_run_is_that_agent_of_a_population():
    settings = [
        {"alpha": 0.3},
        {"alpha": fastrl.Exponential(1, 0.999)},
        {"initial_q": 3},
        {"alpha": 0.2},
    ]
    result = fastrl.sweep(fastrl.Sarsa, lake(), settings, seeds=4, steps=900, seed=7, gamma=0.9)
    for index, setting in enumerate(settings):
        history = fastrl.Sarsa(16, 4, n_agents=4, seed=7, gamma=0.9, **setting).learn(lake(), 900)
        for name in "returns", "lengths", "steps", "episodes":
            assert_array_equal(getattr(result, name)[index], getattr(history, name))


def test_the_summary_is_students_interval_in_a_form_that_pandas_takes():
    result = small()
    table, scores = (
        pd.DataFrame(result.summary(0.9, last=10)),
        result.returns[..., -10:].mean(axis=2),
    )
    assert list(table) == ["alpha", "epsilon", "mean", "low", "high", "runs"]
    assert table[["alpha", "epsilon"]].to_dict("records") == result.settings
    interval = stats.t.interval(0.9, 11, scores.mean(axis=1), stats.sem(scores, axis=1))
    assert_allclose(table[["low", "high"]].T, interval)
    assert result.best == {"alpha": 0.5, "epsilon": 0.05}


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_executors_change_nothing(backend):
    options = {"env": lake(), "seeds": 3, "episodes": 30, "initial_q": 1, "backend": backend}
    expected = small(**options).lengths
    for executor in ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn")):
        with executor:
            assert_array_equal(small(**options, executor=executor).lengths, expected)


def test_no_run_inherits_a_normalising_wrappers_statistics():
    options = {"env": gym.wrappers.NormalizeReward(cliff(20)), "seeds": 2, "episodes": 5}
    serial = small(grid={"alpha": [0.1, 0.1]}, **options).returns
    assert_array_equal(serial[0], serial[1])
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(
            small(grid={"alpha": [0.1]}, **options, executor=pool).returns, serial[:1]
        )


def test_an_env_that_a_copy_would_change_is_refused_an_executor():
    class Rebuilt(gym.Wrapper, gym.utils.EzPickle):
        def __init__(self):
            gym.Wrapper.__init__(self, cliff(9))
            gym.utils.EzPickle.__init__(self)
            self.bonus = 1

    env = Rebuilt()
    with ThreadPoolExecutor(1) as pool:
        small(env, seeds=1, episodes=1, executor=pool)
        env.bonus = 5
        with pytest.raises(ValueError, match=r"a copy has another Rebuilt\.bonus"):
            small(env, seeds=1, episodes=1, executor=pool)


def test_a_setting_that_diverges_is_named():
    options = {"lam": 1, "gamma": 1, "trace": "accumulating", "steps": 300_000, "seeds": 2}
    with pytest.raises(FloatingPointError, match=r"of the setting \{'alpha': 1\} diverged"):
        fastrl.sweep(fastrl.SarsaLambda, cliff(), {"alpha": [0, 1]}, **options)


def test_a_dask_cluster_survives_the_killing_of_a_worker(monkeypatch):
    distributed = pytest.importorskip("distributed")
    expected, add, killed = small().returns, sweeps.Checkpoint.add, []
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())

        def add_and_kill(checkpoint, *results):
            if not killed:
                os.kill(victim, signal.SIGKILL)
                killed.append(checkpoint.done.mean())
            add(checkpoint, *results)

        monkeypatch.setattr(sweeps.Checkpoint, "add", add_and_kill)
        assert_array_equal(small(executor=client.get_executor()).returns, expected)
    assert killed == [0]


def test_an_interrupted_sweep_resumes_without_repeating_work(tmp_path, monkeypatch):
    expected, run, runs = small(threads=1), sweeps._Work.__call__, []

    def counted(work, task):
        if len(runs) == 2:
            runs.append(0)
            raise KeyboardInterrupt
        runs.append(len(task.seeds))
        return run(work, task)

    monkeypatch.setattr(sweeps._Work, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        small(path=tmp_path / "sweep", threads=1)
    for _ in range(2):
        resumed = small(path=tmp_path / "sweep", threads=2, episodes=1e2)
        assert_array_equal(resumed.returns, expected.returns)
        assert_array_equal(resumed.steps, expected.steps)
        assert sum(runs) == 48


def scaled(factor):
    return gym.wrappers.TransformReward(cliff(9), lambda reward: factor * reward)


def far_prize(factor):
    env = gym.wrappers.RecordEpisodeStatistics(lake(desc=["S" + "F" * 200 + "G"]))
    return gym.wrappers.TransformReward(env, lambda reward: factor * reward)


def many_scaled(factor):
    envs = gym.make_vec("FrozenLake-v1", 1)
    return gym.wrappers.vector.TransformReward(envs, lambda reward: factor * reward)


class Noisy(gym.Wrapper):
    def __init__(self, gain):
        super().__init__(cliff(9))
        self.gain, self.noise, self.best, self.seen = gain, np.random.default_rng(0), -np.inf, {}

    def step(self, action):
        state, reward, *rest = self.env.step(action)
        reward = self.gain * reward + self.noise.normal()
        self.best, self.seen[state] = max(self.best, reward), True
        return state, reward, *rest


def one_lake(row):
    return gym.make_vec("FrozenLake-v1", 1, desc=[row])


def car(goal):
    env = gym.make("MountainCar-v0")
    env.unwrapped.goal_position = goal
    return env


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({}, {"grid": {"alpha": [0.1]}}, "settings"),
        ({}, {"seeds": 3}, "seeds"),
        ({}, {"gamma": 0.5}, "options"),
        ({}, {"env": cliff(51)}, "env"),
        ({"env": lake()}, {"env": lake(is_slippery=False)}, "env"),
        ({"env": scaled(1)}, {"env": scaled(2)}, "env"),
        ({"env": far_prize(1)}, {"env": far_prize(100)}, "env"),
        ({"env": one_lake("SG")}, {"env": one_lake("SH")}, "env"),
        ({"env": car(0.5), "features": BINS}, {"env": car(0.4), "features": BINS}, "env"),
        ({"env": many_scaled(1)}, {"env": many_scaled(2)}, "env"),
        ({"env": Noisy(1)}, {"env": Noisy(2)}, "env: its Noisy.gain"),
        (
            {"env": gym.wrappers.RecordEpisodeStatistics(cliff(400))},
            {"env": cliff(400)},
            "backend, env",
        ),
        ({}, {"backend": "python"}, "backend"),
    ],
)
def test_a_file_from_another_sweep_is_refused_and_kept(tmp_path, first, second, message):
    path = tmp_path / "sweep"
    for _ in range(2):
        small(path=path, episodes=2, **first)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"a sweep with other {message}"):
        small(path=path, episodes=2, **second)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"alpha": 0.1}}, "must be a list of values"),
        ({"grid": {"alpha": []}}, "empty"),
        ({"grid": {"alpha": [0.1, 7]}}, r"alpha\[1\] must be between"),
        ({"alpha": 0.1}, "both in settings and as an option"),
        ({"n_agents": 2}, "drop n_agents"),
        ({"executor": 4}, "concurrent.futures.Executor"),
    ],
)
def test_mistakes_are_found_before_any_work(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        small(episodes=10**9, points=1, **options)


def test_curves_and_scores_are_drawn_from_the_data(pyplot):
    result, ax = small(), pyplot.subplots()[1]
    assert result.plot(ax) is ax
    assert_allclose([line.get_ydata() for line in ax.lines], result.returns.mean(axis=1))
    assert len(ax.collections) == 4
    ax = result.plot(x="alpha")
    assert [text.get_text() for text in ax.get_legend().texts] == ["epsilon=0.05", "epsilon=0.3"]
    assert_allclose(np.float64(ax.lines[0].get_ydata()), result.summary()["mean"][::2])
    history = fastrl.Sarsa(48, 4, seed=0).learn(cliff(50), steps=500)
    assert_allclose(
        history.plot().lines[0].get_ydata(), history.returns[~np.isnan(history.returns)]
    )


def test_of_many_settings_the_best_ten_are_labelled(pyplot):
    result = small(grid={"epsilon": np.linspace(0, 1, 30)}, seeds=2)
    ax, best = result.plot(), np.sort(np.argsort(result.summary()["mean"])[-10:])
    assert len(ax.lines) == 30
    labels = [f"epsilon={result.settings[index]['epsilon']:g}" for index in best]
    assert [text.get_text() for text in ax.get_legend().texts] == labels


def test_a_grids_arrows_follow_the_policy(pyplot):
    env = lake(desc=["SF", "HG"], is_slippery=False)
    ax = fastrl.plot_grid(fastrl.value_iteration(fastrl.MDP.from_env(env), 0.9), env)
    (arrows,) = ax.collections
    assert_array_equal(np.sign([arrows.U, arrows.V]).T, [[1, 0], [0, 1]])  # right, then down
    assert_allclose(ax.images[0].get_array()[0], [0.9, 1])
    with pytest.raises(ValueError, match="needs one table of 4 rows"):
        fastrl.plot_grid(fastrl.Sarsa(48, 4), env)
