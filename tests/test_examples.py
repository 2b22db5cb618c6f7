"""The examples and the gallery, run small, and the code in the docs."""

import importlib
import re
import runpy
import shutil

import numpy as np
import pytest
from support import ROOT, run_python

EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


@pytest.fixture
def example(monkeypatch, pyplot):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.syspath_prepend(EXAMPLES / "gallery")
    return lambda name, *arguments: importlib.import_module(name).main(*arguments)


def test_hawks_and_doves_reach_the_equilibrium(example):
    assert example("hawks_and_doves") == pytest.approx(0.25, abs=0.02)


def test_inventory_finds_the_optimal_orders(example):
    agent, learned, best = example("inventory", 5_000_000)
    np.testing.assert_allclose(learned.v, best.v, rtol=0.002)
    np.testing.assert_allclose(agent.q[np.arange(13), agent.policy], best.v, rtol=0.01)


def test_commuters_reach_the_equilibrium(example):
    assert example("commuters") == pytest.approx((0.5, 0.25), abs=0.03)


def test_the_cython_and_c_modules_build_and_learn_alike(tmp_path):
    shutil.copytree(EXAMPLES / "native", tmp_path, dirs_exist_ok=True)
    run_python("setup.py", "build_ext", "--inplace", cwd=tmp_path, CFLAGS="-O0")
    first, second = (line.split(";")[0] for line in run_python("run.py", cwd=tmp_path).splitlines())
    assert first == second
    assert "policy [1 1 1 1 1 1 1 1 1]" in first


def test_windy_gridworld(example):
    found = example("windy_gridworld", 100)
    assert found["shortest path"] == found["shortest episode"] == 15
    assert 16 <= found["median episode"] <= 19
    assert 150 < found["episodes in 8,000 steps"] < 180


def test_cliff_walking(example):
    found = example("cliff_walking", 200)
    assert found["QLearning greedy"] == -13
    assert found["QLearning online"] == pytest.approx(-50, abs=4)
    assert found["Sarsa online"] == pytest.approx(-25, abs=4)


def test_step_sizes(example):
    found = example("step_sizes", 300, 3000, 4)
    for regime in "interim", "asymptotic":
        others = np.maximum(found[f"Sarsa, {regime}"], found[f"QLearning, {regime}"])
        assert (found[f"ExpectedSarsa, {regime}"] > others).all()
    assert (np.diff(found["Sarsa, asymptotic"][1:]) < 0).all()
    assert found["Sarsa, asymptotic"][-1] < -90


def test_maximisation_bias(example):
    found = example("maximisation_bias", 2000)
    assert found["QLearning peak"] > 0.9
    assert found["DoubleQLearning peak"] < 0.55
    assert 0.05 < found["DoubleQLearning at the end"] < 0.08 < found["QLearning at the end"]


def test_dyna_maze(example):
    none, some, many = example("dyna_maze").values()
    assert (18 <= none <= 32, 4 <= some <= 6, many) == (True, True, 3)


def test_mountain_car(example):
    slow, medium, fast = example("mountain_car", 8).values()
    assert 100 < fast < medium < slow < 150


def test_collusion_reproduces_the_papers_table(example):
    found = example("collusion", 64)
    assert found["profit gain"] == pytest.approx(0.849, abs=3 * 0.112 / 8)
    shares = {"constant prices": 0.643, "cycles of two": 0.238, "no single deviation pays": 0.505}
    for name, share in shares.items():
        assert found[name] == pytest.approx(share, abs=3 * np.sqrt(share * (1 - share)) / 8)


def test_a_price_cut_is_punished_and_then_forgiven(example):
    found = example("punishment", 16)
    assert max(found["the cut"], found["the rival's answer"]) < found["usual price"] - 0.1
    assert found["price after 10 periods"] == pytest.approx(found["usual price"], abs=0.04)
    assert found["cuts that do not pay"] > 0.75


def test_collusion_map(example):
    least, greatest = example("collusion_map", 8, (0.1, 0.2), (1e-5, 2e-5)).values()
    assert 0.6 < least < greatest < 0.95


def test_alternating_prices(example):
    found = example("alternating_prices", 20)
    assert 0.09 < found["profit, 7 prices"] <= 0.125
    assert found["constant prices, 25 prices"] < 0.25 < found["constant prices, 7 prices"]


def test_auctions(example):
    first, second, informed = example("auctions", 16).values()
    assert first < 0.4 < 0.85 < min(second, informed)


def test_prisoners_dilemma(example):
    found = example("prisoners_dilemma", 10)
    assert [found[f"against tit for tat, γ = {gamma}"] for gamma in (0.1, 0.5, 0.9)] == [0, 0.5, 1]


def test_tic_tac_toe_never_loses(example):
    found = example("tic_tac_toe", 500_000, 5000)
    assert [value for name, value in found.items() if "won" not in name] == [0] * 6
    assert found["noughts won, against random play"] > 0.85


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch, pyplot):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()
    if page != TUTORIAL:  # which the next test runs
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "page"})


def test_the_tutorial_tunes_an_agent_and_draws_its_pictures(tmp_path, pyplot):
    pyplot.close("all")
    found = runpy.run_path(str(ROOT / "docs/draw.py"))["draw"](TUTORIAL, tmp_path)
    figures = [found[name] for name in ("before", "after", "optimum")]
    assert figures == pytest.approx([0.86, 0.89, 0.91], abs=0.015)
    assert figures == sorted(figures)
    drawn, kept = (sorted(folder.glob("pictures/*")) for folder in (tmp_path, TUTORIAL.parent))
    assert [path.name for path in drawn] == [path.name for path in kept]
    assert all(0 < path.stat().st_size < 30_000 for path in drawn + kept)
