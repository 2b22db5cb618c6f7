"""Calls through a pointer: to users' code, and to *routines*.

A routine is a large function that is compiled once, where a rule is inlined into each caller.
One copy of the network code then serves every shape, algorithm, env and interface. A routine is
known by the address of a word that points to it, so that it can be replaced while it is in use.
"""

import contextlib
import ctypes
from collections.abc import Hashable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.compiler import inner_address, routine_cell
from fastrl._core.jit.generator import as_current_record
from fastrl._core.jit.spans import INT


def routine_address(result: Any) -> int:
    """Return the address that `call_routine` takes, for a function that Numba has compiled."""
    assert result.signature.return_type == types.float64
    cell = vars(result.library).setdefault("cell", ctypes.c_int64(inner_address(result)))
    return ctypes.addressof(cell)


def routine(function: Any, *signature: Any) -> int:
    """Return the address that `call_routine` takes, for a function that returns a float."""
    return routine_cell(function, signature)


@intrinsic
def call_routine(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a routine with a tuple of exactly its argument types. Its exceptions pass through."""
    callee = types.float64(*map(types.unliteral, arguments))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function = builder.load(builder.inttoptr(values[0], INT.as_pointer()))
        return _call_emitter(callee, False)(context, builder, signature, [function, values[1]])

    return types.float64(types.int64, arguments), emit


def pointer_caller(callee: Any, sets_record: bool = False) -> Any:
    """Return an intrinsic like `call_routine`, for the address of a function of this signature.

    With `sets_record`, the first argument is the thread's current record during the call.
    """

    @intrinsic
    def call(typing: Any, address: Any, arguments: Any) -> Any:
        signature = callee.return_type(types.int64, types.Tuple(callee.args))
        return signature, _call_emitter(callee, sets_record)

    return call


def _call_emitter(callee: Any, sets_record: bool) -> Any:
    """Calls use Numba's own convention, which unlike C's carries exceptions back."""
    shape = callee.return_type, callee.args

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, given = context.call_conv, cgutils.unpack_tuple(builder, values[1])
        function = builder.inttoptr(values[0], convention.get_function_type(*shape).as_pointer())
        with as_current_record(builder, given[0]) if sets_record else contextlib.nullcontext():
            status, result = convention.call_function(builder, function, *shape, given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return emit


@intrinsic
def call_c(typing: Any, address: Any, first: Any, second: Any) -> Any:
    """Call a C function of two words that returns a double."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [INT, INT])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.float64(types.int64, types.int64, types.int64), emit


def compile_adapter(function: Any, signature: Any, **options: Any) -> Any:
    """Compile a wrapper of a user's code, to be called through a pointer. It is never cached."""
    jit = numba.njit(signature, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return jit(function).overloads[signature.args]


def resolve_call(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, Hashable] | None:
    """Compile an `@njit` function for these types. Return its result's type and a key to its code.

    Return None if the function declares its signatures, and none of them fits.
    """
    found = function.typingctx.resolve_function_type(types.Dispatcher(function), arguments, {})
    return None if found is None else (found.return_type, function.overloads[found.args].library)


def enters_python(result: Any) -> bool:
    """Say whether freshly compiled code, or any that is linked into it, takes the GIL."""
    return "@numba_gil_ensure(" in result.library.get_llvm_str()
