"""An option is declared once, and everything else follows from the declaration."""

import copy
import inspect
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CLIFF, cliff, state_of

import fastrl
from fastrl.agents import saving
from fastrl.agents.allowed import Range
from fastrl.agents.options import Option, options_of
from fastrl.experiments import tasks
from fastrl.experiments.cli.parser import main

EVERY_OPTION = [
    pytest.param(cls, name, id=f"{cls.__name__}-{name}")
    for cls in saving.CLASSES.values()
    for name in options_of(cls)
]


class Optimist(fastrl.QLearning):
    hope: Option[float] = Option(default=1.0, allowed=Range(0, 5), doc="The first values. More.")

    def _renew(self, agents, fresh):
        super()._renew(agents, fresh)
        self._memory["q"][agents] = self._per_agent("hope")[agents, None, None, None]


def test_a_new_option_is_a_checked_keyword_and_an_attribute():
    assert inspect.signature(Optimist).parameters["hope"].default == 1
    agents = Optimist(48, 4, hope=[2, 3], n_agents=2)
    assert agents.hope.tolist() == agents.q[:, 0, 0].tolist() == [2, 3]
    assert state_of(copy.deepcopy(agents)) == state_of(agents)
    with pytest.raises(ValueError, match="Optimist: hope must be between 0 and 5 inclusive, got 6"):
        Optimist(48, 4, hope=6)
    with pytest.raises(TypeError, match="'hopes'; did you mean hope"):
        Optimist(48, 4, hopes=1)
    with pytest.raises(AttributeError, match="hope is an option, fixed"):
        agents.hope = 1


def test_a_subclass_with_a_new_option_loads_as_the_class_that_it_extends(tmp_path):
    Optimist(48, 4, hope=2).save(tmp_path / "agent")
    loaded = fastrl.load(tmp_path / "agent")
    assert type(loaded) is fastrl.QLearning
    assert (loaded.q == 2).all()


def test_a_new_option_varies_within_a_population_and_has_a_flag(monkeypatch, capsys):
    assert len(tasks.grouped(Optimist, [{"hope": 1}, {"hope": 2.5}])) == 1
    monkeypatch.setitem(saving.CLASSES, "Optimist", Optimist)
    monkeypatch.setenv("COLUMNS", "200")
    line = f"sweep {CLIFF} -e max_episode_steps=40 --agent optimist --hope 0 5 --episodes 20"
    assert main(line.split()) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    for hope, mean in zip([0, 5], table["mean"], strict=True):
        agents = Optimist.for_env(cliff(), hope=hope, n_agents=10, seed=0)
        assert mean == pytest.approx(agents.learn(cliff(40), episodes=20).returns.mean())
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "the first values (Optimist)" in capsys.readouterr().out


def test_a_subclass_keeps_the_signature_of_its_own_constructor():
    class Titled(fastrl.QLearning):
        def __init__(self, title):
            super().__init__(48, 4)

    class Further(Titled):
        pass

    assert str(inspect.signature(Titled)) == str(inspect.signature(Further)) == "(title)"


@pytest.mark.parametrize(("cls", "name"), EVERY_OPTION)
def test_every_option_is_in_the_signature_and_is_checked(cls, name):
    assert inspect.signature(cls).parameters[name].default is options_of(cls)[name].default
    needed = {"policy": [[0.25] * 4]} if "policy" in options_of(cls) else {}
    with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b"):
        cls(48, 4, **needed | {name: "nonsense"})


@given(st.integers(-3, 2**60) | st.floats() | st.floats(0, 9), st.booleans())
def test_a_python_number_is_checked_as_a_numpy_one_is(number, whole):
    def outcome(value):
        try:
            return repr(Range(1, whole=whole).checked("x", value, None))
        except ValueError as error:
            return str(error)

    assert outcome(number) == outcome(np.array(number)[()])
