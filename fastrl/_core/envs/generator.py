"""The `rng` that a user's simulator gets: a `numpy.random.Generator` on an agent's stream.

Compiled code sees a struct of function pointers. Where it enters Python, as in `objmode`, Numba
hands over the struct's *parent* in its place. That is one object for all agents, which draws from
the mind that the calling thread has been lent.
"""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.agent_state import AGENT_STATE, AgentState
from fastrl._core.jit.compiler import function_address, rule
from fastrl._core.jit.spans import span_at
from fastrl._core.random import draw, uniform

GENERATOR = numba.typeof(np.random.Generator(np.random.SFC64(0)))
AGENT_STATE_TYPE = numba.from_dtype(AGENT_STATE)
_POINTER = ctypes.c_void_p


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


# Python's thread-specific storage, which needs no GIL, holds each thread's lent mind.
_KEY = _python_api("PyThread_tss_alloc", _POINTER)()
_python_api("PyThread_tss_create", ctypes.c_int, _POINTER)(_KEY)
_lent = _python_api("PyThread_tss_get", _POINTER, _POINTER)


@rule
def _draw_half(agent: AgentState) -> np.uint32:
    return np.uint32(draw(agent) >> np.uint64(32))


@intrinsic
def generator_of(typing: Any, agent: Any, parent: Any) -> Any:
    """Return a generator that draws from the mind's stream. `parent` is from `parent_address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        generator = cgutils.create_struct_proxy(GENERATOR)(context, builder)
        kind = context.data_model_manager[GENERATOR].get_type("bit_generator")
        bits = cgutils.create_struct_proxy(kind)(context, builder)
        bits.state = bits.state_address = builder.ptrtoint(values[0], bits.state.type)
        sources = {"uint64": draw, "uint32": _draw_half, "double": uniform}
        for name, source in sources.items():
            result = getattr(types, name)
            shape = ir.FunctionType(context.get_value_type(result), [values[0].type])
            function = ir.Function(builder.module, shape, builder.module.get_unique_name(name))
            function.linkage = "internal"
            body = ir.IRBuilder(function.append_basic_block())
            inner = context.compile_subroutine(body, source, result(agent)).fndesc
            body.ret(
                context.call_internal_no_propagate(body, inner, result(agent), function.args)[1]
            )
            setattr(bits, f"fnptr_next_{name}", builder.ptrtoint(function, bits.state.type))
        generator.bit_generator = bits._getvalue()
        generator.parent = builder.inttoptr(values[1], generator.parent.type)
        return generator._getvalue()

    return GENERATOR(agent, types.int64), emit


def enters_python(result: Any) -> bool:
    """Say whether freshly compiled code, or any that is linked into it, takes the GIL."""
    return "@numba_gil_ensure(" in result.library.get_llvm_str()


def parent_address(lending: bool) -> int:
    """Return the object that Python sees as `rng`, in code that does or does not lend its mind."""
    return id(_borrower() if lending else _UNAVAILABLE)


@contextlib.contextmanager
def lent(builder: Any, agent: Any) -> Iterator[None]:
    """Emit code around the block's that lends a mind to Python. The block must not return early."""
    key = builder.inttoptr(cgutils.intp_t(_KEY), cgutils.voidptr_t)
    kind = ir.FunctionType(cgutils.int32_t, [cgutils.voidptr_t] * 2)
    store = cgutils.get_or_insert_function(builder.module, kind, "PyThread_tss_set")
    before = _emit_lent(builder, key)  # one simulator can train an agent on another
    builder.call(store, [key, builder.bitcast(agent, cgutils.voidptr_t)])
    yield
    builder.call(store, [key, before])


def _emit_lent(builder: Any, key: Any) -> Any:
    kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t])
    load = cgutils.get_or_insert_function(builder.module, kind, "PyThread_tss_get")
    return builder.call(load, [key])


@intrinsic
def _lent_or(typing: Any, key: Any, spare: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        key, spare = (builder.inttoptr(value, cgutils.voidptr_t) for value in values)
        agent = _emit_lent(builder, key)
        agent = builder.select(cgutils.is_null(builder, agent), spare, agent)
        return builder.bitcast(agent, context.get_value_type(AGENT_STATE_TYPE))

    return AGENT_STATE_TYPE(types.int64, types.int64), emit


@rule
def _agent_state_at(state: int) -> AgentState:
    words = span_at(state, np.int64, 2, 1)
    return _lent_or(words[0], words[1])


def _next_uint64(state: int) -> np.uint64:
    return draw(_agent_state_at(state))


def _next_uint32(state: int) -> np.uint32:
    return _draw_half(_agent_state_at(state))


def _next_double(state: int) -> float:
    return uniform(_agent_state_at(state))


class _LentBits(np.random.BitGenerator):
    def __init__(self) -> None:
        super().__init__(0)
        # NumPy's callbacks cannot raise, so a method that is kept past the call draws from this.
        self._spare = np.zeros(1, AGENT_STATE)
        self._words = np.array([_KEY, self._spare.ctypes.data], np.int64)
        sources = _next_uint64, _next_uint32, _next_double, _next_uint64
        functions = (function_address(source, (types.int64,)) for source in sources)
        unwrap = _python_api("PyCapsule_GetPointer", _POINTER, ctypes.py_object, ctypes.c_char_p)
        bitgen_t = (_POINTER * 5).from_address(unwrap(self.capsule, b"BitGenerator"))
        bitgen_t[:] = [self._words.ctypes.data, *functions]


def _require_lent(name: str) -> None:
    if not name.startswith("_") and not _lent(_KEY):
        raise RuntimeError(
            "CompiledEnv: rng works only during the call of reset or step that it was given to, "
            "and in that thread"
        )


class _Borrower(np.random.Generator):
    def __getattribute__(self, name: str) -> Any:
        _require_lent(name)
        return super().__getattribute__(name)


class _Unavailable:
    """What Python gets by a way that `enters_python` cannot see, such as in an exception."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"CompiledEnv: rng.{name} works in Python only in an objmode block of reset, step or "
            "an @njit function that they call by name"
        )


_UNAVAILABLE = _Unavailable()
_borrowers: list[_Borrower] = []


@functools.cache
def _borrower() -> _Borrower:
    # Machine code holds its address, so one that loses a race between threads is kept too.
    _borrowers.append(borrower := _Borrower(_LentBits()))
    return borrower
