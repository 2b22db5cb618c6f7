"""Digests of what functions' sources say, which are the same on every version of Python."""

import ast
import functools
import hashlib
from collections.abc import Iterator
from types import FunctionType
from typing import Any

_WITHOUT_EFFECT = {"annotation", "returns", "type_comment", "type_params", "ctx"}


def digest_of(function: FunctionType) -> str | None:
    """Return a digest that ignores comments, docstrings, annotations and formatting.

    It is None if the source cannot be found. Bytecode would differ with each version of Python.
    """
    code = function.__code__
    try:
        definitions = _definitions(function.__globals__["__loader__"].get_data(code.co_filename))
    except (AttributeError, KeyError, OSError, SyntaxError, ValueError):  # only bytecode is there
        return None
    node = definitions.get((code.co_name, code.co_firstlineno))
    return None if node is None else hashlib.sha256(outline(node).encode()).hexdigest()[:12]


def outline(node: Any) -> str:
    """Spell a syntax tree out. `ast.dump` shows the empty fields that each Python adds."""
    if isinstance(node, list):
        return ",".join(filter(None, map(outline, node)))
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return str(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.AnnAssign):
        return outline(ast.Assign([node.target], node.value)) if node.value else ""
    fields = (
        f"{name}=[{text}]"
        for name, value in sorted(ast.iter_fields(node))
        if name not in _WITHOUT_EFFECT and value is not None and (text := outline(value))
    )
    return f"{type(node).__name__}({' '.join(fields)})"


@functools.cache
def _definitions(source: bytes) -> dict[tuple[str, int], ast.FunctionDef]:
    """Return a module's functions and methods by name and first line."""
    return {
        (node.name, (node.decorator_list[0] if node.decorator_list else node).lineno): node
        for node in _functions_in(ast.parse(source))
    }


def _functions_in(scope: ast.Module | ast.ClassDef) -> Iterator[ast.FunctionDef]:
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from _functions_in(node)
