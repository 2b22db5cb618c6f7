import io
import re

import gymnasium as gym
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import CLIFF, TABULAR, TAXI, cliff, run_python, state_of

import fastrl
from fastrl.experiments.cli import typed_values
from fastrl.experiments.cli.parser import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return run


def figure(name, text):
    return float(re.search(rf"^{name} +(\S+)", text, re.MULTILINE)[1].replace(",", ""))


def test_the_defaults_train_taxi_to_its_optimum(run):
    report = run(f"train {TAXI} --save taxi.npz")
    assert figure("optimum", report) == 7.93
    assert figure("score", report) == pytest.approx(7.93, abs=0.1)
    assert figure("speed", report) > 0
    assert figure("score", run(f"evaluate taxi.npz {TAXI}")) == figure("score", report)


@pytest.mark.parametrize("word", ["False", "false", "FALSE", "0", "off", "n", "No"])
def test_env_options_mean_what_they_say(run, word):
    report = run(f"train FrozenLake-v1 --env is_slippery={word} -e map_name=4x4 --steps 1e5")
    assert figure("score", report) == figure("optimum", report) == 1


def test_an_envs_options_are_read_by_their_kind(run, monkeypatch):
    seen = {}

    def make(axis="x", size=(1, 1), windy: bool | None = None, **others):
        seen.update(axis=axis, size=size, windy=windy, **others)
        return cliff(5).unwrapped

    monkeypatch.setitem(gym.registry, "Kinds-v0", gym.envs.registration.EnvSpec("Kinds-v0", make))
    monkeypatch.setenv("HOME", "/somewhere")
    flags = "-e axis=y -e size=5,100 -e windy=1 -e lit=off -e file=~/map"
    run(f"sweep Kinds-v0 {flags} --steps 5 --seeds 1")
    expected = {"axis": "y", "size": (5, 100), "windy": True, "lit": False}
    assert seen == expected | {"file": "/somewhere/map"}
    assert "true or false" in run("train Kinds -e windy=calm", status=2)
    assert "as 0.5" in run("train Kinds-v0 -e gain=0,5", status=2)


@given(st.integers(1000, 10**12), st.floats(0, 99))
def test_a_number_with_a_comma_in_it_is_never_read_as_several(whole, fraction):
    german = f"{whole:,.1f}".translate({ord(","): ".", ord("."): ","})
    for text in f"{whole:,}", f"{whole:,.2f}", german, f"{fraction:.2f}".replace(".", ","):
        for read in typed_values.numbers, typed_values.agent_values:
            with pytest.raises(ValueError, match="if it is one number"):
                read("initial_q", text)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("epsilon", "[0,1]", [0, 1]),
        ("epsilon", "0,0.001,1", [0, 0.001, 1]),
        ("n", "1,4", [1, 4]),
        ("hidden", "128,128", [(128, 128)]),
        ("initial_q", "[1,2]", [[1, 2]]),
        ("trace", "replacing,accumulating", ["replacing", "accumulating"]),
    ],
)
def test_lists_that_can_mean_one_thing_are_taken(name, text, values):
    assert typed_values.agent_values(name, text) == values


def test_values_that_are_lists_reach_the_csv(run):
    flags = "--set initial_q=[1,2,3,4] --set initial_q=0 --set alpha=[0.1,0.5]"
    table = pd.read_csv(io.StringIO(run(f"sweep FrozenLake-v1 --steps 100 {flags}")))
    assert table["initial_q"].tolist() == ["[1, 2, 3, 4]"] * 2 + ["0"] * 2
    assert table["alpha"].tolist() == [0.1, 0.5] * 2


def test_a_tilde_is_the_home_folder_in_every_path(run, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    run("train FrozenLake-v1 --steps 100 --save=~/a.npz")
    run("evaluate ~/a.npz FrozenLake-v1")
    run("sweep FrozenLake-v1 --steps 100 --output=~/b.csv --checkpoint=~/c")
    fastrl.load("~/a.npz").save("~/d")
    assert sorted(file.name for file in home.iterdir()) == ["a.npz", "b.csv", "c", "d"]


def test_counts_may_be_typed_any_way(run):
    for name, steps in enumerate(["1e4", "10_000", "10000"]):
        run(f"train FrozenLake-v1 --steps {steps} --save {name}")
    assert state_of(fastrl.load("0")) == state_of(fastrl.load("1")) == state_of(fastrl.load("2"))


@pytest.mark.parametrize("cls", TABULAR)
def test_a_sweep_of_any_algorithm_writes_its_summary(run, cls):
    line = f"sweep {CLIFF} -e max_episode_steps=40 --alpha 0.2,0.6 --episodes 20"
    table = pd.read_csv(io.StringIO(run(f"{line} --agent {cls.__name__}")))
    expected = fastrl.sweep(cls, cliff(40), {"alpha": [0.2, 0.6]}, episodes=20).summary()
    assert_allclose(table, pd.DataFrame(expected))
    assert {"greedy", "reward_rate"} < set(table)


def test_repeated_flags_add_to_a_sweep(run):
    flags = (
        "--alpha 0.1 --alpha 0.5 --set alpha=0.7,0.9 --initial-q -1e3 --set gamma=0.5 --set gamma=1"
    )
    table = pd.read_csv(
        io.StringIO(run(f"sweep FrozenLake-v1 -e max_episode_steps=1e1 --steps 100 {flags}"))
    )
    expected = [[alpha, -1000, gamma] for alpha in (0.1, 0.5, 0.7, 0.9) for gamma in (0.5, 1)]
    assert table[["alpha", "initial_q", "gamma"]].to_numpy().tolist() == expected


def test_a_sweep_goes_to_a_file_and_resumes(run, tmp_path):
    line = "sweep FrozenLake-v1 --alpha 0.1 0.5 --epsilon 0.5 1 --steps 1e3 --checkpoint kept"
    assert run(f"{line} -o out.csv") == ""
    assert (tmp_path / "out.csv").read_text() == run(line)
    assert "other seeds" in run(f"{line} --seeds 3", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train Taxy-v4", "Did you mean: `Taxi`"),
        ("train Taxi-v0", "cannot make Taxi-v0"),
        ("train FrozenLake-v1 -e slippery=0", "unexpected keyword argument 'slippery'"),
        ("train FrozenLake-v1 -e map_name=9x9", "9x9"),
        ("train FrozenLake-v1 --steps 1.5", "expected a whole number"),
        ("train FrozenLake-v1 --gamma 2", "gamma must be between"),
        ("train FrozenLake-v1 --agent sarsaa", "no agent named"),
        ("train FrozenLake-v1 --save nowhere/agent.npz", "folder is missing"),
        ("train Pendulum-v1", "action_space"),
        ("train CartPole-v1 --bins 4", "dimension 1 is unbounded"),
        ("train CartPole-v1 --agent sarsa", "needs --bins"),
        ("train FrozenLake-v1 --lam 0.5", "QLearning has no option lam"),
        ("sweep FrozenLake-v1 --set seed=3", "with --seed"),
        ("sweep FrozenLake-v1 --alpha 0,5", "write '0,5' as 0.5"),
        ("sweep FrozenLake-v1 --set epsilon=0,1", "write '0,1' as 0.1"),
        ("sweep FrozenLake-v1 --initial-q 1,000", "write '1,000' as 1000"),
        ("sweep FrozenLake-v1 --epsilon 0,1,0,01", "no comma"),
        ("train FrozenLake-v1 --steps 100.000", "expected a whole number"),
        ("train FrozenLake-v1 -e is_slippery=nope", "is_slippery: expected true or false"),
        ("train FrozenLake-v1 -e success_rate=0,5", "success_rate: expected a number"),
        ("sweep FrozenLake-v1 -e map_name=4x4 -e map_name=8x8", "only once"),
        ("train FrozenLake-v1 --alpha 0.1 --set alpha=0.2", "only once"),
        ("train FrozenLake-v1 --steps 1e15 --save .", "not a regular file"),
        (f"train FrozenLake-v1 --steps 1e15 --save {__file__}/x", "folder is missing"),
        (f"train FrozenLake-v1 --steps 1e15 --save {'x' * 300}", "too long"),
        ("sweep FrozenLake-v1 --steps 1e15 -o nowhere/", "nowhere/"),
        ("sweep FrozenLake-v1 --steps 1e15 --set dtype=float64,float7", "float7"),
        ("evaluate missing.npz FrozenLake-v1", "missing.npz"),
        (f"evaluate {__file__} FrozenLake-v1", "not a whole .npz file"),
    ],
)
def test_a_mistake_gets_one_clear_line(run, line, message):
    (error,) = run(line, status=2).splitlines()
    assert message in error


def test_it_runs_as_a_module():
    assert run_python("-m", "fastrl", "--version").split() == ["fastrl", fastrl.__version__]
