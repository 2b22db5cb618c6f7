"""A user's own `@njit` simulator, as an environment of the fused loop.

The loop reaches it through two function pointers, so the loop stays in the disk cache and the
user's code never enters it. Only the small adapters behind the pointers are compiled afresh.
"""

import contextlib
import math
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from fastrl._core.agent_state import AgentState
from fastrl._core.entry.handle import Indices, Vectors
from fastrl._core.envs.base import Env
from fastrl._core.envs.generator import (
    AGENT_STATE_TYPE,
    GENERATOR,
    enters_python,
    generator_of,
    lent,
    parent_address,
)
from fastrl._core.errors import InvalidInput
from fastrl._core.jit.compiler import inner_address, rule
from fastrl._core.jit.spans import Span, address_of, span_at, window
from fastrl._core.rollout import Rollout

# (mind, address of the state, action, address of the vector) -> (row, reward, terminated)
ADAPTER = types.Tuple([types.int64, types.float64, types.boolean])(
    AGENT_STATE_TYPE, *[types.int64] * 3
)


class UserEnv(Env):
    reset_address: int
    step_address: int
    states: Span  # bytes, [agent, `stride`]: the user's state, then at `vector_offset` its vector
    stride: int
    vector_offset: int
    observations: Indices | Vectors
    masks: Span  # [state, action], or None
    n_actions: int

    def call(self, address: int, agent: AgentState, rollout: Rollout, action: int) -> Any:
        state = address_of(self.states) + agent.index * self.stride
        vector = state + self.vector_offset
        rollout.env_state, reward, terminated = _call(address, agent, state, action, vector)
        return self.observations.read(rollout.env_state, vector), reward, terminated

    def reset(self, agent: AgentState, rollout: Rollout) -> Any:
        return self.call(self.reset_address, agent, rollout, 0)[0]

    def step(self, agent: AgentState, rollout: Rollout, action: int) -> tuple[Any, float, bool]:
        return self.call(self.step_address, agent, rollout, action)

    def mask(self, rollout: Rollout) -> Span:
        return window(self.masks, rollout.env_state * self.n_actions, self.n_actions)


def _caller(lending: bool) -> Any:
    @intrinsic
    def call(typing: Any, address: Any, agent: Any, state: Any, action: Any, vector: Any) -> Any:
        """Call an adapter by Numba's own convention, which unlike C's carries exceptions back."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention, shape = context.call_conv, (ADAPTER.return_type, ADAPTER.args)
            kind = convention.get_function_type(*shape).as_pointer()
            function = builder.inttoptr(values[0], kind)
            with lent(builder, values[1]) if lending else contextlib.nullcontext():
                status, result = convention.call_function(builder, function, *shape, values[1:])
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return result

        return ADAPTER.return_type(types.int64, *ADAPTER.args), emit

    return call


_call, _call_lending = _caller(False), _caller(True)


def flatten(value: Any, out: Span, start: int) -> int:
    """Write the numbers in a value from `start` on, as far as they fit; return where they end."""
    raise NotImplementedError


@overload(flatten, strict=False, jit_options={"forceinline": True})
def _flatten(value: Any, out: Any, start: Any) -> Any:
    def number(value: Any, out: Span, start: int) -> int:
        if start < len(out):
            out[start] = value
        return start + 1

    def array(value: Any, out: Span, start: int) -> int:
        for item in value.flat:
            start = flatten(item, out, start)
        return start

    def sequence(value: Any, out: Span, start: int) -> int:
        for index in range(len(value)):
            start = flatten(value[index], out, start)
        return start

    def mixed(value: Any, out: Span, start: int) -> int:
        return flatten(value[1:], out, flatten(value[0], out, start))

    if isinstance(value, types.Integer | types.Float | types.Boolean):
        return number
    if isinstance(value, types.Array):
        return array
    return mixed if isinstance(value, types.Tuple | types.NamedTuple) else sequence


@rule
def _row(values: Span, low: Any, counts: Any) -> int:
    row = 0
    for index in range(len(values)):
        digit = values[index] - low[index]
        if not (0 <= digit < counts[index] and digit == int(digit)):
            raise InvalidInput(
                "CompiledEnv: {} in an observation is outside its space", values[index]
            )
        row = row * counts[index] + int(digit)
    return row


def adapter(
    function: Any,
    is_step: bool,
    is_index: bool,
    state: Any,
    space: Any,
    first_action: int,
    live: Any,
) -> list[Any]:
    """Compile a user's function to the `ADAPTER` signature, checking all that it returns.

    `live` says which states have a legal action, if there is a mask. Of Numba's results the first
    is to be called, and all are to be kept.
    """
    form = function, is_step, is_index, state, space, first_action, live
    plain = _checking(*form, parent_address(lending=False))
    if not enters_python(plain):  # lending would take as long as a simple step
        return [plain]
    inner = _checking(*form, parent_address(lending=True))
    target = inner_address(inner)

    def lending(agent: AgentState, address: int, action: int, vector: int) -> Any:
        return _call_lending(target, agent, address, action, vector)

    return [_compile(lending), inner]


def _checking(
    function: Any,
    is_step: bool,
    is_index: bool,
    state: Any,
    space: Any,
    first_action: int,
    live: Any,
    parent: int,
) -> Any:
    shape, dtype, n_inputs, size = state.shape, state.dtype, space.n_inputs, space.size
    low, counts, as_vector = space.low, space.counts, space.as_vector
    first = int(low[0]) if size else 0
    live = np.ones(1, bool) if live is None else live
    has_dead_ends = not live.all()

    def adapted(agent: AgentState, address: int, action: int, vector: int) -> Any:
        array = numba.carray(_pointer(address), shape, dtype)
        rng = generator_of(agent, parent)
        if is_step:
            observation, reward, terminated = function(array, action + first_action, rng)
        else:
            observation, reward, terminated = function(array, rng), 0.0, False
        earned = np.float64(reward)
        if not math.isfinite(earned):
            raise InvalidInput("CompiledEnv: a reward must be finite, got {}", earned)
        if is_index:
            row: Any = np.int64(observation) - first
            if np.uint64(row) >= np.uint64(size):
                raise InvalidInput("CompiledEnv: observation {} is outside its space", row + first)
        else:
            row, values = 0, span_at(vector, np.float64, n_inputs, 1)
            count = flatten(observation, values, 0)
            if count != n_inputs:
                raise InvalidInput(
                    "CompiledEnv: an observation has {} numbers, not {}", count, n_inputs
                )
            if as_vector:
                for index in range(n_inputs):
                    if not math.isfinite(values[index]):
                        raise InvalidInput("CompiledEnv: observation[{}] is not finite", index)
            else:
                row = _row(values, low, counts)
        if has_dead_ends and not terminated and not live[row]:
            raise InvalidInput(
                "CompiledEnv: action_mask allows no action in the live state {}", row
            )
        return row, earned, bool(terminated)

    return _compile(adapted)


def _compile(adapted: Any) -> Any:
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return numba.njit(ADAPTER, **options)(adapted).overloads[ADAPTER.args]


def arguments(state: Any, is_step: bool) -> tuple[Any, ...]:
    """Return the Numba types that a user's function is called with."""
    array = types.Array(numba.from_dtype(state.dtype), state.ndim, "C")
    return (array, types.int64, GENERATOR) if is_step else (array, GENERATOR)


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


def reset_once(env: Env, agent_states: Any, rollouts: Any, out: Any) -> None:
    """Start an episode for a caller in Python."""
    flatten(env.reset(agent_states[0], rollouts[0]), out, 0)


def step_once(
    env: Env, agent_states: Any, rollouts: Any, action: int, out: Any
) -> tuple[float, bool]:
    """Take a step for a caller in Python."""
    observation, reward, terminated = env.step(agent_states[0], rollouts[0], action)
    flatten(observation, out, 0)
    return reward, terminated
