"""Releases of Gymnasium other than those that were ported."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium.envs.toy_text import frozen_lake
from support import CLIFF, TAXI, lake

import fastrl
from fastrl._common.code_digests import outline
from fastrl._common.gym_audit import NotCompilable
from fastrl.envs.compile import compile_env, time_limit_of

TOY, CONTROL = "gymnasium.envs.toy_text.", "gymnasium.envs.classic_control."
WRAPPERS = "gymnasium.wrappers.common"


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Install an edited copy of one of Gymnasium's modules."""

    def install(name, edit):
        path = tmp_path / f"{name}.py"
        source = Path(importlib.import_module(name).__file__).read_text(encoding="utf-8")
        assert edit(source) != source
        path.write_text(edit(source), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return install


def replacing(old, new):
    return lambda source: source.replace(old, new)


@pytest.mark.parametrize(
    ("env_id", "module", "old", "new", "culprit"),
    [
        ("CartPole-v1", CONTROL + "cartpole", "4.0 / 3.0", "5.0 / 3.0", "CartPoleEnv.step"),
        ("MountainCar-v0", CONTROL + "mountain_car", "3 * position", "2 * position", "Env.step"),
        ("Acrobot-v1", CONTROL + "acrobot", "dt / 6.0", "dt / 5.0", "rk4"),
        ("Blackjack-v1", TOY + "blackjack", "< 17", "< 16", "BlackjackEnv.step"),
        ("Blackjack-v1", TOY + "blackjack", "> 21", "> 22", "is_bust"),
        ("FrozenLake-v1", TOY + "frozen_lake", "int(s), r, t", "int(s), -r, t", "Env.step"),
        (CLIFF, TOY + "cliffwalking", "return int(self.s), ", "return 0, ", "Env.reset"),
        (TAXI, TOY + "taxi", "taxi_row < 4", "taxi_row < 3", "TaxiEnv.action_mask"),
    ],
)
def test_a_changed_env_is_not_compiled(release, env_id, module, old, new, culprit):
    compile_env(gym.make(env_id), False)
    release(module, replacing(old, new))
    with pytest.raises(NotCompilable, match=f"{culprit} in Gymnasium .* is not the code"):
        compile_env(gym.make(env_id), False)


def test_nor_is_one_with_a_changed_helper(release, monkeypatch):
    utils = release(TOY + "utils", replacing("np.argmax", "np.argmin"))
    monkeypatch.setattr(frozen_lake, "categorical_sample", utils.categorical_sample)
    with pytest.raises(NotCompilable, match="categorical_sample in Gymnasium"):
        compile_env(lake(), False)


def test_a_changed_wrapper_is_stepped_and_obeyed(release):
    wrappers = release(WRAPPERS, replacing(">= self._max_episode", "> self._max_episode"))
    env = wrappers.TimeLimit(gym.make(CLIFF), 5)
    history = fastrl.QLearning.for_env(env, seed=0).learn(env, episodes=3)
    assert (history.backend, list(history.lengths)) == ("python", [6, 6, 6])
    assert "TimeLimit.step" in history.reason


def test_new_formatting_comments_and_drawing_change_nothing(release):
    def edit(source):
        source = ast.unparse(ast.parse(source)).replace("pygame.", "drawing.")
        return source.replace("def step(self, action):", "def step(self, action: int):  # new")

    release(CONTROL + "cartpole", edit)
    assert compile_env(gym.make("CartPole-v1"), False).time_limit == 500


def test_code_without_its_source_is_not_compiled(release):
    Path(release(TOY + "frozen_lake", lambda source: source + "\n").__file__).unlink()
    with pytest.raises(NotCompilable, match=r"source of Gymnasium's .* cannot be read"):
        compile_env(lake(), False)


def test_an_outline_keeps_what_runs_and_nothing_else():
    def of(source):
        return outline(ast.parse(source))

    plain = of("def f(x, y=1):\n z = x + y\n return z")
    assert plain == of('def f(x: int,\n y=0x1) -> int:\n "Add."\n z: int = (x+y) # sum\n return z')
    others = "y=1.0", "y=True", "y='1'", "*, y=1", "y=None", "y"
    outlines = {of(f"def f(x, {y}):\n z = x + y\n return z") for y in others}
    assert len(outlines | {plain}) == len(others) + 1
    assert of("if a:\n b\n c") != of("if a:\n b\nc") != of("if a:\n b\nelse:\n c")


def test_a_renamed_limit_is_stepped_and_still_known(release, monkeypatch):
    wrappers = release(WRAPPERS, replacing("self._max_episode_steps", "self._limit"))
    monkeypatch.setattr("fastrl.envs.compile.TimeLimit", wrappers.TimeLimit)
    env = wrappers.TimeLimit(gym.make(CLIFF), 5)
    agent = fastrl.QLearning.for_env(env, seed=0)
    assert agent.learn(env, steps=20).backend == "python"
    assert len(agent.evaluate(env, 2)) == 2
    assert time_limit_of(env) == fastrl.MDP.from_env(env).time_limit == 5


@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        ("FrozenLake-v1", "_max_episode_steps"),
        ("FrozenLake-v1", "_np_random"),
        ("CartPole-v1", "_np_random"),
        ("CartPole-v1", "_sutton_barto_reward"),
        ("Acrobot-v1", "AVAIL_TORQUE"),
        ("Acrobot-v1", "pi"),
        ("Blackjack-v1", "deck"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*copying the environment spec")
def test_a_missing_attribute_is_a_reason(monkeypatch, env_id, name):
    env = gym.make(env_id)
    cls = type(env.unwrapped)
    for owner in env, env.unwrapped, cls, gym.Env, sys.modules[cls.__module__]:
        if name in vars(owner):
            monkeypatch.delattr(owner, name)
    with pytest.raises(NotCompilable, match=name):
        compile_env(env, False)
    assert time_limit_of(env) in (None, gym.spec(env_id).max_episode_steps)
