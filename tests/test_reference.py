"""Every public name explains itself, in text of its own."""

import argparse
import dataclasses
import functools
import inspect
import re

import pytest

import fastrl
from fastrl.agents.saving import CLASSES
from fastrl.experiments.cli.parser import _parser

METHODS = classmethod, staticmethod
ATTRIBUTES = property, functools.cached_property


def public():
    """Yield each export, and each public member under the name of the class that defines it."""
    exports = {name: getattr(fastrl, name) for name in fastrl.__all__}
    exports |= {f"kernels.{name}": getattr(fastrl.kernels, name) for name in fastrl.kernels.__all__}
    for name, export in exports.items():
        yield name, getattr(export, "py_func", export)
        for base in export.__mro__ if inspect.isclass(export) else ():
            for key, member in vars(base).items():
                member = member.__func__ if isinstance(member, METHODS) else member
                ours = base.__module__.startswith("fastrl") and not key.startswith("_")
                if ours and (callable(member) or isinstance(member, ATTRIBUTES)):
                    yield f"{base.__name__}.{key}", member


PUBLIC = dict(public())


def own_text(thing):
    """Return a docstring, unless it is inherited, or is the signature that a dataclass gets."""
    text = vars(thing).get("__doc__") if inspect.isclass(thing) else thing.__doc__
    text = inspect.cleandoc(text or "")
    return "" if inspect.isclass(thing) and text.startswith(f"{thing.__name__}(") else text


def parameters(thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return []
    names = inspect.signature(thing).parameters
    if inspect.isclass(thing):  # `MDP(...)` takes anything, only to say how one is built
        names = [name for name, each in names.items() if not str(each).startswith("*")]
    return [name for name in names if name not in ("self", "cls") and not name.startswith("_")]


def unexplained(thing):
    """Return the parameters that have no entry, and are not quoted in the text either."""
    text = own_text(thing)
    return [
        name
        for name in parameters(thing)
        if not re.search(rf"^ +\**(\w+, )*{name}(, \w+)*: \S|`{name}[`=\[(]", text, re.MULTILINE)
        and not isinstance(inspect.getattr_static(thing, name, None), ATTRIBUTES)
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_text_of_its_own_that_names_every_parameter(name):
    assert own_text(PUBLIC[name])
    assert unexplained(PUBLIC[name]) == []


def test_inherited_and_generated_text_do_not_count():
    class Inheriting(fastrl.QLearning):
        pass

    @dataclasses.dataclass
    class Generated:
        size: int

    def partly(first, second):
        """Use `first`, in a second."""

    assert own_text(Inheriting) == own_text(Generated) == ""
    assert unexplained(partly) == ["second"]


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isclass(PUBLIC[name])])
def test_a_signature_fits_in_a_tooltip(name):
    assert not parameters(PUBLIC[name]) or len(str(inspect.signature(PUBLIC[name]))) < 900


@pytest.mark.parametrize("cls", CLASSES.values())
def test_an_algorithm_gives_its_formula_its_source_and_an_entry_for_each_option(cls):
    text = own_text(cls)
    assert re.search(r"::\n\n {4}.*γ", text)
    assert "\nSource: " in text
    entries = re.findall(r"^ {4}(\w+): ", text.split("\nArgs:")[1].split("\nRaises:")[0], re.M)
    assert entries == parameters(cls)


def flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from action._choices_actions
            for command in action.choices.values():
                yield from flags(command)
        else:
            yield action


def test_every_flag_has_help():
    found = list(flags(_parser()))
    assert {"alpha", "threads", "file", "train"} <= {flag.dest for flag in found}
    assert [flag.dest for flag in found if not flag.help or not flag.help.isascii()] == []
