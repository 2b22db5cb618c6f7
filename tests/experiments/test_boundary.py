"""Experiments know agents by their public members, their options and `agents.populations`."""

import ast
import re
from pathlib import Path

import pytest

import fastrl

PACKAGE = Path(fastrl.__file__).parent
SOURCES = sorted((PACKAGE / "experiments").rglob("*.py"))
AGENTS = [fastrl.QLambda(2, 2), fastrl.ActorCritic(2, 2), fastrl.SarsaCritic(2, 2)]
PRIVATE = {name for agent in AGENTS for name in dir(agent) if re.match("_[a-z]", name)}


def private_uses(source):
    """Return the agents' private names that code reads from anything but `self`, or spells out."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            found.add(node.attr)
        elif isinstance(node, ast.Constant):
            found.add(node.value)
    return found & PRIVATE


def test_a_private_use_is_noticed():
    source = "self.agent._plan(); getattr(agent, '_light'); self._count"
    assert private_uses(source) == {"_plan", "_light"}


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_no_private_member_is_used_and_the_critic_is_no_special_case(path):
    assert private_uses(path.read_text()) == set()
    assert "SarsaCritic" not in path.read_text()
