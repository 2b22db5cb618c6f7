"""How the core is compiled: rules that are inlined, and kernels that are cached on disk."""

import contextlib
import functools
import hashlib
import sys
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np

from fastrl._core.jit.cache import NAME_DIGITS, Cache
from fastrl._core.jit.interrupts import interrupts_deferred

Function = TypeVar("Function", bound=Callable[..., Any])

# NumPy's error model drops the zero-division branches; a rule needs no wrapper for Python.
RULE_OPTIONS = {
    "forceinline": True,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def rule(function: Function) -> Function:
    """Mark a small function that compiled callers inline. From Python it stays plain Python."""
    numba.extending.register_jitable(**RULE_OPTIONS)(function)
    return function


def called_as(implementation: Any) -> Callable[[Function], Function]:
    """Replace a declaration by an intrinsic, so that mypy checks calls against the declaration."""
    return lambda declaration: implementation


def kernel(function: Function) -> Function:
    """Mark an entry from Python: GIL-free, compiled on first use for its argument types, cached."""
    entries: dict[tuple[Any, ...], Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        signature = tuple(map(numba.typeof, arguments))
        if signature not in entries:
            entries[signature] = python_entry(function, signature)
        return entries[signature](*arguments)

    return call  # type: ignore[return-value]


@functools.cache
@interrupts_deferred()
def compiled(function: Any, signature: tuple[Any, ...]) -> Any:
    """Compile one specialisation, or load it from disk, and return Numba's result.

    Each gets a cache file of its own, named after everything that it depends on. Numba alone
    misses edits to inlined functions in other files, and two processes that add different
    signatures to one index at once can end up with each other's code.
    """
    clone = python_types.FunctionType(function.__code__, function.__globals__, function.__name__)
    identity = f"{build_digest()}{signature}".encode()
    clone.__qualname__ = f"{function.__name__}_{hashlib.sha256(identity).hexdigest()[:NAME_DIGITS]}"
    dispatcher = numba.njit(nogil=True, error_model="numpy")(clone)
    # The digest does not cover a part from outside the core, so an edit to it would be missed.
    if all(getattr(kind, "cacheable", True) for kind in signature):
        machine = dispatcher.targetctx.codegen().magic_tuple()  # the CPU and its features
        build = hashlib.sha256(f"{build_digest()}{machine}".encode()).hexdigest()
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in every process
            dispatcher._cache = Cache(clone, build)
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def python_entry(function: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Return one specialisation as a Python callable, which does not check its arguments' types."""
    return compiled(function, signature).entry_point


@functools.cache
@interrupts_deferred()
def function_address(function: Any, signature: tuple[Any, ...]) -> int:
    """Return a C function pointer to one specialisation. It must raise nothing."""
    result = compiled(function, signature)
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


@interrupts_deferred()
def inner_address(result: Any) -> int:
    """Return the address of compiled code by Numba's own convention, which carries exceptions."""
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@functools.cache
def build_digest() -> str:
    """Return a digest of the core's sources, and of the versions and settings that compile them."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = numba.config.BOUNDSCHECK, numba.config.CPU_NAME, llvm.get_host_cpu_name()
    digest = hashlib.sha256(repr((versions, settings)).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
