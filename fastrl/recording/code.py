"""What a function's bytecode says about the names that it uses."""

import dis
import functools
import itertools
import sys
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_LIBRARIES = {"numpy", "scipy", "pandas", "numba", "networkx", "torch", "jax", "matplotlib"}
_LIBRARIES |= {"pygame", "tqdm", "fastrl", "pytest", "_pytest", *sys.stdlib_module_names}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"}
_LOADS = _ATTRIBUTE_LOADS | {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"}
_STATEMENT_ENDS = "STORE_", "POP_", "RETURN", "JUMP", "YIELD", "FOR_ITER"
_NAMED_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF"}
_LOGGING_METHODS = {"append", "appendleft", "extend", "add", "update", "write", "clear"}
_PRINTERS = {"print", "debug", "info", "warning", "warn", "error"}


def is_library(module: Any) -> bool:
    """Say whether a module's code is trusted to keep no state of an env's."""
    return str(module).partition(".")[0] in _LIBRARIES and module != "__main__"


class Uses(NamedTuple):
    """The names in some code and the code inside it.

    A name is `written` and not `read` by a statement that only updates it: `self.n += 1`,
    `LOG.append(x)`, `counts[key] = counts.get(key, 0) + 1`.
    """

    read: frozenset[str]
    written: frozenset[str]
    globals: frozenset[str]
    only_called: frozenset[str]  # globals that are never passed, as in `dtype=float`


@functools.lru_cache(4096)
def uses_of(code: CodeType) -> Uses:
    read = {each for each in code.co_consts if type(each) is str and each.isidentifier()}
    written: set[str] = set()
    loads: list[dis.Instruction] = []
    instructions = list(dis.get_instructions(code))
    for each in instructions:
        if each.opname in _LOADS:
            loads.append(each)
        elif each.opname.startswith(_STATEMENT_ENDS):
            target = _updated_name(loads, each)
            read |= {load.argval for load in loads} - {target}
            written |= {target} - {None}  # type: ignore[arg-type]
            loads = []
    read |= {load.argval for load in loads}

    names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}
    passed = {
        each.argval
        for each, following in itertools.pairwise(instructions)
        # The low bit asks for the slot that a call needs.
        if each.opname == "LOAD_GLOBAL"
        and (not each.arg & 1 or following.opname in _ATTRIBUTE_LOADS)  # type: ignore[operator]
    }
    only_called = frozenset(names - passed)
    for inner in (uses_of(each) for each in code.co_consts if isinstance(each, CodeType)):
        read, written, names = read | inner.read, written | inner.written, names | inner.globals
    return Uses(frozenset(read), frozenset(written), frozenset(names), only_called)


def _updated_name(loads: list[dis.Instruction], end: dis.Instruction) -> str | None:
    """Return what a statement updates, given the names that it loads and its last instruction."""
    if end.opname in _NAMED_STORES:
        return end.argval
    chain = _leading_names(loads, end)
    if end.opname == "STORE_SUBSCR" and chain:
        return chain[-1]
    if end.opname == "POP_TOP" and len(chain) > 1 and chain[-1] in _LOGGING_METHODS:
        return chain[-2]
    return None


def draws_from_a_module(code: CodeType) -> bool:
    """Say whether code names `random` or `np.random`."""
    pairs = itertools.pairwise(dis.get_instructions(code))
    return any(a.opname == "LOAD_GLOBAL" and "random" in (a.argval, b.argval) for a, b in pairs)


def is_printing(frame: FrameType) -> bool:
    """Say whether a frame is at a statement that only calls `print` or a logger."""
    return any(frame.f_lasti in each for each in _printing_statements(frame.f_code))


@functools.lru_cache(4096)
def _printing_statements(code: CodeType) -> list[range]:
    found, statement = [], []
    for each in dis.get_instructions(code):
        statement.append(each)
        if each.opname.startswith(_STATEMENT_ENDS):
            chain = _leading_names([load for load in statement if load.opname in _LOADS], each)
            if each.opname == "POP_TOP" and chain and chain[-1] in _PRINTERS:
                found.append(range(statement[0].offset, each.offset))
            statement = []
    return found


def _leading_names(loads: list[dis.Instruction], end: dis.Instruction) -> list[str]:
    """Return the chain of names that begins where the statement does: its target or its callee."""
    return [
        each.argval for each in loads if _start(each) == _start(end) and None not in _start(end)
    ]


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    where = instruction.positions
    return (where.lineno, where.col_offset) if where else (None, None)


def with_builtins(function: Any, replaced: dict[str, Any]) -> FunctionType:
    """Return a copy of a function that has the same globals, and some other built-ins."""
    scope, own = function.__globals__, function.__builtins__
    before = scope.get("__builtins__", own)
    scope["__builtins__"] = own | replaced  # which a function looks up once, as it is made
    try:
        copy = FunctionType(function.__code__.replace(), scope, None, None, function.__closure__)
    finally:
        scope["__builtins__"] = before
    copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return copy
