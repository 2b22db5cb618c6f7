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


def test_pricing_reproduces_the_papers_profit_gain(example):
    assert example("pricing", 36).mean() == pytest.approx(0.849, abs=3 * 0.112 / 6)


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
