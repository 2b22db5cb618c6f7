"""Editors read the stubs and `help` reads the extensions, so each docstring stands in both."""

import ast
import inspect
from pathlib import Path

import pytest

from fastrl.embedding import _batch, _stepper


@pytest.mark.parametrize(("module", "owner"), [(_batch, _batch), (_stepper, _stepper.Stepper)])
def test_a_stub_has_the_docstrings_of_its_extension(module, owner):
    stub = Path(module.__file__).with_name(f"{module.__name__.rpartition('.')[2]}.pyi")
    nodes = ast.walk(ast.parse(stub.read_text(encoding="utf-8")))
    public = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    assert public
    for node in public:
        assert "Raises:" in ast.get_docstring(node)
        assert inspect.getdoc(getattr(owner, node.name)).endswith(ast.get_docstring(node))
