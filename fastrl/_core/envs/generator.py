"""The `rng` that a user's simulator gets: a `numpy.random.Generator` on an agent's stream.

Compiled code sees a struct of function pointers. Where it enters Python, as in `objmode`, Numba
hands over the struct's *parent* in its place. That is one object for all agents, which draws from
the calling thread's current agent.
"""

import ctypes
import functools
from typing import Any

import numba
import numpy as np
from numba import types

from fastrl._core.agent_state import AGENT_STATE, AgentState
from fastrl._core.jit.compiler import function_address, rule
from fastrl._core.jit.generator import (
    POINTER,
    THREAD_KEY,
    current_record_reader,
    generator_maker,
    has_current_record,
    python_api,
)
from fastrl._core.jit.spans import span_at
from fastrl._core.random import draw, uniform

AGENT_STATE_TYPE = numba.from_dtype(AGENT_STATE)


@rule
def _draw_half(agent: AgentState) -> np.uint32:
    return np.uint32(draw(agent) >> np.uint64(32))


# generator_of(agent, parent) draws from an agent's stream. `parent` is from `parent_address`.
generator_of = generator_maker(uint64=draw, uint32=_draw_half, double=uniform)
_current_agent_or = current_record_reader(AGENT_STATE_TYPE)


def parent_address(sets_agent: bool) -> int:
    """Return the object that Python sees as `rng`, in code that sets the current agent or not."""
    return id(_shared_generator() if sets_agent else _UNAVAILABLE)


@rule
def _agent_state_at(state: int) -> AgentState:
    words = span_at(state, np.int64, 2, 1)
    return _current_agent_or(words[0], words[1])


def _next_uint64(state: int) -> np.uint64:
    return draw(_agent_state_at(state))


def _next_uint32(state: int) -> np.uint32:
    return _draw_half(_agent_state_at(state))


def _next_double(state: int) -> float:
    return uniform(_agent_state_at(state))


class _CurrentAgentBits(np.random.BitGenerator):
    def __init__(self) -> None:
        super().__init__(0)
        # NumPy's callbacks cannot raise, so a method that is kept past the call draws from this.
        self._spare = np.zeros(1, AGENT_STATE)
        self._words = np.array([THREAD_KEY, self._spare.ctypes.data], np.int64)
        sources = _next_uint64, _next_uint32, _next_double, _next_uint64
        functions = (function_address(source, (types.int64,)) for source in sources)
        unwrap = python_api("PyCapsule_GetPointer", POINTER, ctypes.py_object, ctypes.c_char_p)
        bitgen_t = (POINTER * 5).from_address(unwrap(self.capsule, b"BitGenerator"))
        bitgen_t[:] = [self._words.ctypes.data, *functions]


def _require_current_agent(name: str) -> None:
    if not name.startswith("_") and not has_current_record():
        raise RuntimeError(
            "CompiledEnv: rng works only during the call of reset or step that it was given to, "
            "and in that thread"
        )


class _CurrentAgentGenerator(np.random.Generator):
    def __getattribute__(self, name: str) -> Any:
        _require_current_agent(name)
        return super().__getattribute__(name)


class _Unavailable:
    """What Python gets by a way that `enters_python` cannot see, such as in an exception."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"CompiledEnv: rng.{name} works in Python only in an objmode block of reset, step or "
            "an @njit function that they call by name"
        )


_UNAVAILABLE = _Unavailable()
_generators: list[_CurrentAgentGenerator] = []


@functools.cache
def _shared_generator() -> _CurrentAgentGenerator:
    # Machine code holds its address, so one that loses a race between threads is kept too.
    _generators.append(generator := _CurrentAgentGenerator(_CurrentAgentBits()))
    return generator
