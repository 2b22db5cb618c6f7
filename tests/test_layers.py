"""Imports point down only, form no circle, and keep Numba's internals in one folder."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import fastrl

PACKAGE = Path(fastrl.__file__).parent
LAYERS = [
    "_core.jit",
    "_core",
    "_common",
    "spaces",
    "models",
    "envs",
    "embedding",
    "recording",
    "backends",
    "agents",
    "games",
    "experiments",
]
EXCEPTIONS = {"embedding": {"fastrl.capsule"}, "experiments": {"fastrl"}}
NUMBA_INTERNALS = {"library", "fndesc", "entry_point", "overloads", "typingctx", "targetctx"}
CYTHON_IMPORT = re.compile(r"^\s*(from [\w.]+ c?import (?:\([^)]*\)|.*)|c?import .*)", re.MULTILINE)


def module_of(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def tree_of(path):
    """Return a file's syntax tree. Of Cython, only the imports are parsed."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        text = "\n".join(CYTHON_IMPORT.findall(text)).replace("cimport ", "import ")
    tree = ast.parse(text)
    tree.body = [node for node in tree.body if not only_for_mypy(node)]
    return tree


def only_for_mypy(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
NODES = {module_of(path): [] for path in SOURCES}
for source in SOURCES:
    NODES[module_of(source)] += ast.walk(tree_of(source))


def imports(module):
    """Return what a module imports anywhere, inside functions too."""
    names = set()
    for node in NODES[module]:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                names.add(node.module if inside(name, "fastrl") and name not in NODES else name)
    return names


def inside(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def layer_of(module):
    return next((layer for layer in LAYERS if inside(module, f"fastrl.{layer}")), None)


def test_every_folder_is_a_layer():
    assert {layer_of(module_of(path)) for path in SOURCES if path.parent != PACKAGE} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_no_layer_imports_one_above_it(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    assert not [
        (module, name)
        for module in NODES
        if layer_of(module) == layer
        for name in imports(module) - EXCEPTIONS.get(layer, set())
        if inside(name, "fastrl") and layer_of(name) not in allowed
    ]


def test_no_imports_form_a_circle():
    graph = {module: imports(module) - {module} for module in NODES}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # or an error that names one
    assert order.index("fastrl._core.jit.parts") < order.index("fastrl")


def test_only_the_toolkit_uses_numbas_internals():
    uses = set()
    for module, nodes in NODES.items():
        attributes = [
            node
            for node in nodes
            if isinstance(node, ast.Attribute)
            and ast.unparse(node) != "spec.entry_point"  # Gymnasium's
        ]
        names = imports(module) | set(map(ast.unparse, attributes))
        uses |= {(module, name) for name in names if inside(name, "llvmlite", "numba.core")}
        uses |= {(module, node.attr) for node in attributes if node.attr in NUMBA_INTERNALS}
    assert ("fastrl._core.jit.compiler", "entry_point") in uses
    assert not {use for use in uses if layer_of(use[0]) != "_core.jit"}


def test_the_core_knows_nothing_of_gymnasium():
    core = [module for module in NODES if inside(module, "fastrl._core")]
    assert not [name for module in core for name in imports(module) if inside(name, "gymnasium")]
