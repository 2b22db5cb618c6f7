"""Checking what users' `@njit` code passes in: its types when it is compiled, and its values."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload

from fastrl._core.agent_state import Fault
from fastrl._core.entry.handle import Handle, Vectors
from fastrl._core.errors import InvalidInput, KernelFault
from fastrl._core.jit.compiler import RULE_OPTIONS, rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import PartType
from fastrl._core.jit.spans import INT, Span, SpanType, address_of, pack

_SOURCE = types.UniTuple(types.uintp, 2)
_NUMBERS = types.Integer, types.Float, types.Boolean


def _expect(condition: bool, name: Any, wanted: str, kind: Any) -> None:
    if not condition:
        raise TypingError(f"fastrl.kernels: {name} must be {wanted}, got {types.unliteral(kind)}")


def _last_axis(context: Any, builder: Any, kind: Any, value: Any, offset: Any = None) -> Any:
    """Emit the span along an array's last axis, `offset` bytes in."""
    array = context.make_array(kind)(context, builder, value)
    data = builder.bitcast(array.data, cgutils.voidptr_t)
    itemsize = INT(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    stride = builder.sdiv(builder.extract_value(array.strides, kind.ndim - 1), itemsize)
    return pack(
        builder,
        data if offset is None else builder.gep(data, [offset]),
        builder.extract_value(array.shape, kind.ndim - 1),
        None if kind.layout == "C" else stride,
    )


@intrinsic
def row_of(typing: Any, q: Any, state: Any) -> Any:
    """Return a table's row, in any layout."""
    valid = isinstance(q, types.Array) and q.ndim == 2 and isinstance(q.dtype, types.Float)
    _expect(valid and q.aligned, "q", "a 2-D array of float64 or float32", q)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        strides = context.make_array(q)(context, builder, values[0]).strides
        offset = builder.mul(values[1], builder.extract_value(strides, 0))
        return _last_axis(context, builder, q, values[0], offset)

    return SpanType(q.dtype)(q, types.int64), emit


@intrinsic
def require_writable(typing: Any, q: Any) -> Any:
    wanted = "writable; pass it as an argument, as Numba makes a global array a read-only copy"
    _expect(getattr(q, "mutable", True), "q", wanted, q)
    return types.none(q), lambda context, *_: context.get_dummy_value()


@intrinsic
def mask_span(typing: Any, mask: Any) -> Any:
    """Return a mask as a span, or None."""
    if isinstance(mask, types.NoneType | types.Omitted):
        return types.none(mask), lambda context, *_: context.get_dummy_value()
    flags = isinstance(mask, types.Array) and isinstance(mask.dtype, types.Boolean | types.Integer)
    _expect(flags and mask.ndim == 1, "a mask", "a 1-D array of booleans or integers", mask)
    return SpanType(mask.dtype)(mask), lambda c, b, _, values: _last_axis(c, b, mask, values[0])


@intrinsic(prefer_literal=True)
def typed(typing: Any, name: Any, value: Any, form: Any) -> Any:
    """Return a value as the `form` "index", "number" or "flag", if its type allows."""
    if not isinstance(form, types.StringLiteral):
        return None
    allowed, result, wanted = {
        "index": (types.Integer, types.int64, "an integer"),
        "number": (_NUMBERS, types.float64, "a real number"),
        "flag": ((types.Integer, types.Boolean), types.boolean, "true or false"),
    }[form.literal_value]
    _expect(isinstance(value, allowed), name.literal_value, wanted, value)
    return result(name, result, form), lambda context, builder, signature, values: values[1]


@intrinsic
def source_of(typing: Any, rng: Any) -> Any:
    """Return a generator's C function and state. Taken before any check that might raise, they
    spare the caller an atomic count of references to the generator.
    """
    _expect(isinstance(rng, types.NumPyRandomGeneratorType), "rng", "a numpy.random.Generator", rng)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        generator = cgutils.create_struct_proxy(rng)(context, builder, values[0])
        kind = context.data_model_manager[rng].get_type("bit_generator")
        source = cgutils.create_struct_proxy(kind)(context, builder, generator.bit_generator)
        return context.make_tuple(builder, _SOURCE, [source.fnptr_next_uint64, source.state])

    return _SOURCE(rng), emit


@intrinsic
def next_bits(typing: Any, source: Any) -> Any:
    """Draw 64 bits from a user's generator."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, state = cgutils.unpack_tuple(builder, values[0])
        function = builder.inttoptr(address, ir.FunctionType(INT, [INT]).as_pointer())
        return builder.call(function, [state])

    return types.uint64(_SOURCE), emit


def observation_for(handle: Any, observation: Any) -> Any:
    """Return an observation in the form that a handle takes."""
    raise NotImplementedError


@overload(observation_for, strict=False, jit_options=RULE_OPTIONS)
def _observation_for(handle: Any, observation: Any) -> Any:
    _expect(isinstance(handle, PartType) and handle.cls is Handle, "handle", "agent.handle", handle)
    if handle.fields["observations"][1].cls is not Vectors:
        return lambda handle, observation: typed("state", observation, "index")
    is_vector = isinstance(observation, types.Array) and observation.ndim == 1
    wanted = "a 1-D float64 array for this agent"
    _expect(is_vector and observation.dtype == types.float64, "state", wanted, observation)

    def vector(handle: Any, observation: Any) -> Span:
        size = handle.observations.n_inputs
        if len(observation) != size:
            refuse(
                Fault.VECTOR_LENGTH.value, address_of(handle.agent_states), len(observation), size
            )
        return _dense(observation)

    return vector


@intrinsic
def _dense(typing: Any, vector: Any) -> Any:
    _expect(vector.layout == "C", "state", "contiguous", vector)
    return SpanType(vector.dtype)(vector), lambda c, b, _, values: _last_axis(
        c, b, vector, values[0]
    )


@rule
def outside(index: int, size: int) -> bool:
    return unlikely(np.uint64(index) >= np.uint64(size))


@rule
def require_mask_length(mask: Span, n_actions: int, agent_states: int = 0) -> None:
    if mask is not None and unlikely(len(mask) != n_actions):
        refuse(Fault.MASK_LENGTH.value, agent_states, len(mask), n_actions)


@rule
def require_step(reward: float, alpha: float, gamma: float) -> None:
    if unlikely(not math.isfinite(reward)):
        raise InvalidInput("reward must be finite, got {}", reward)
    if unlikely(not 0.0 <= alpha <= 1.0):
        raise InvalidInput("alpha must be between 0 and 1 inclusive, got {}", alpha)
    if unlikely(not 0.0 <= gamma <= 1.0):
        raise InvalidInput("gamma must be between 0 and 1 inclusive, got {}", gamma)


@rule
def refuse_step(handle: Handle, fault: int, agent: int, state: Any, reward: float) -> None:
    """Raise the error for a fault that a handle returned."""
    if fault == Fault.BAD_STATE.value:
        refuse(fault, address_of(handle.agent_states), _shown(state), 0)
    if fault == Fault.BAD_REWARD.value:
        refuse(fault, address_of(handle.agent_states), reward, 0)
    refuse(fault, address_of(handle.agent_states), agent, len(handle.agent_states))


@rule
def refuse(fault: int, agent_states: int = 0, value: Any = 0, size: int = 0) -> None:
    """Raise the error for a fault: see `KernelFault`."""
    raise KernelFault(agent_states, fault, value, size)


def _shown(state: Any) -> Any:
    raise NotImplementedError


@overload(_shown, strict=False)
def _overload_shown(state: Any) -> Any:
    return (lambda state: state) if isinstance(state, types.Integer) else (lambda state: "vector")
