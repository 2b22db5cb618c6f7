import io
import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import CLIFF, TABULAR, TAXI, cliff, run_python, state_of

import fastrl
from fastrl.experiments.cli import main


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


@pytest.mark.parametrize("word", ["False", "false", "FALSE", "0"])
def test_env_options_mean_what_they_say(run, word):
    report = run(f"train FrozenLake-v1 --env is_slippery={word} -e map_name=4x4 --steps 1e5")
    assert figure("score", report) == figure("optimum", report) == 1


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
        ("evaluate missing.npz FrozenLake-v1", "missing.npz"),
        (f"evaluate {__file__} FrozenLake-v1", "not a whole .npz file"),
    ],
)
def test_a_mistake_gets_one_clear_line(run, line, message):
    (error,) = run(line, status=2).splitlines()
    assert message in error


def test_it_runs_as_a_module():
    assert run_python("-m", "fastrl", "--version").split() == ["fastrl", fastrl.__version__]
