"""Imports point down only."""

import re
from pathlib import Path

import pytest

import fastrl

PACKAGE = Path(fastrl.__file__).parent
LAYERS = [
    "_core",
    "_common",
    "spaces",
    "models",
    "envs",
    "embedding",
    "backends",
    "agents",
    "experiments",
]
IMPORT = re.compile(r"^\s*(?:from ([\w.]+) c?import|c?import ([\w.]+))", re.MULTILINE)


def imports(layer):
    sources = [
        path for path in (PACKAGE / layer).rglob("*") if path.suffix in (".py", ".pyx", ".pxd")
    ]
    assert sources
    return {"".join(names) for path in sources for names in IMPORT.findall(path.read_text())}


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(layer):
    allowed = {f"fastrl.{name}" for name in LAYERS[: LAYERS.index(layer) + 1]}
    allowed |= {"embedding": {"fastrl.capsule"}, "experiments": {"fastrl"}}.get(layer, set())
    ours = {name for name in imports(layer) if name.startswith(("fastrl", "."))}
    assert {".".join(name.split(".")[:2]) for name in ours} <= allowed


def test_the_core_knows_nothing_of_gymnasium():
    assert not any(name.startswith("gymnasium") for name in imports("_core"))
