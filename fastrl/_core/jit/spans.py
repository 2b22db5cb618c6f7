"""Spans: how rules see memory. A span is a pointer, a length and a stride, and owns nothing.

Numba's arrays would count references and wrap negative indices at every step. A span does
neither, and is bounds-checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import operator
from typing import Any, Protocol, TypeVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastrl._core.jit.compiler import called_as, rule

Element = TypeVar("Element")


class Span(Protocol[Element]):
    """Elements by an index from 0. A part is given a C-contiguous array, which it sees as flat.

    Records, which must be whole 8-byte words, are read by reference.
    """

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Element: ...
    def __setitem__(self, index: int, value: Element, /) -> None: ...


Mask = Span[int] | None  # nonzero where an action is legal; None if all are
SpanOrNone = TypeVar("SpanOrNone", bound=Span[Any] | None)

INT = ir.IntType(64)


class SpanType(types.Type):
    def __init__(self, dtype: Any, constant: bool = False, spaced: bool = False) -> None:
        """Nothing writes to a `constant` span. A `spaced` one is expected to have gaps."""
        self.dtype, self.constant, self.spaced = dtype, constant, spaced
        super().__init__(f"span({dtype}, {constant=}, {spaced=})")


@register_model(SpanType)
class SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        members = [("data", types.voidptr), ("size", types.int64), ("stride", types.int64)]
        super().__init__(manager, span, members)


def pack(builder: Any, data: Any, size: Any, stride: Any = None) -> Any:
    """Emit a span. The stride counts elements."""
    members = [builder.bitcast(data, cgutils.voidptr_t), size, stride or INT(1)]
    return cgutils.make_anonymous_struct(builder, members)


def unpack(builder: Any, span: Any) -> list[Any]:
    """Emit a span's data, size and stride."""
    return cgutils.unpack_tuple(builder, span, 3)


def element(context: Any, builder: Any, kind: SpanType, span: Any, index: Any) -> Any:
    """Emit the address of one element."""
    data, _, stride = unpack(builder, span)
    first = builder.bitcast(data, context.get_data_type(kind.dtype).as_pointer())
    return builder.gep(first, [builder.mul(index, stride)])


def mark_invariant(builder: Any, load: Any) -> None:
    """Tell LLVM that no write changes what a load reads, so that it may be shared or hoisted."""
    load.set_metadata("invariant.load", builder.module.add_metadata([]))


def _check_bounds(context: Any, builder: Any, span: Any, start: Any, count: Any) -> None:
    if context.enable_boundscheck:
        beyond = builder.icmp_signed(">", builder.add(start, count), unpack(builder, span)[1])
        with cgutils.if_unlikely(builder, builder.or_(beyond, cgutils.is_neg_int(builder, start))):
            context.call_conv.return_user_exc(builder, IndexError, ("span index out of bounds",))


@infer_global(operator.getitem)
class _Read(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        span, index = arguments
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return span.dtype(span, types.int64)


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    _check_bounds(context, builder, values[0], values[1], INT(1))
    address = element(context, builder, signature.args[0], *values)
    if isinstance(signature.return_type, types.Record):
        return address
    value = builder.load(address)
    if signature.args[0].constant:
        mark_invariant(builder, value)
    return context.data_model_manager[signature.return_type].from_data(builder, value)


@infer_global(operator.setitem)
class _Write(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        span, index, _ = arguments
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return types.none(span, types.int64, span.dtype)


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    span, index, value = values
    kind = signature.args[0]
    _check_bounds(context, builder, span, index, INT(1))
    address = element(context, builder, kind, span, index)
    if isinstance(kind.dtype, types.Record):
        # Word by word, as CUDA would copy, and keep in registers, each byte by itself.
        source, target = (builder.bitcast(each, INT.as_pointer()) for each in (value, address))
        for word in map(INT, range(kind.dtype.size // 8)):
            builder.store(builder.load(builder.gep(source, [word])), builder.gep(target, [word]))
    else:
        context.pack_value(builder, kind.dtype, value, address)
    return context.get_dummy_value()


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return unpack(builder, values[0])[1]


@intrinsic
def _window(typing: Any, span: Any, start: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if span == types.none:
            return values[0]
        _check_bounds(context, builder, *values)
        first = element(context, builder, span, values[0], values[1])
        return pack(builder, first, values[2], unpack(builder, values[0])[2])

    return span(span, types.int64, types.int64), emit


@called_as(_window)
def window(span: SpanOrNone, start: int, count: int) -> SpanOrNone:
    """Return `count` elements from `start`. Every window of None is None, as for an absent mask."""
    raise NotImplementedError


@intrinsic
def span_at(typing: Any, address: Any, dtype: Any, size: Any, stride: Any) -> Any:
    """Return the span at an address. `dtype` is a NumPy scalar type, an array or a span."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return pack(builder, builder.inttoptr(values[0], cgutils.voidptr_t), *values[2:])

    return SpanType(dtype.dtype)(types.int64, dtype, types.int64, types.int64), emit


@intrinsic
def _spaced(typing: Any, span: Any, count: Any, stride: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _check_bounds(context, builder, values[0], INT(0), builder.mul(*values[1:]))
        return pack(builder, unpack(builder, values[0])[0], *values[1:])

    return SpanType(span.dtype, spaced=True)(span, types.int64, types.int64), emit


@called_as(_spaced)
def spaced(span: Span[Element], count: int, stride: int) -> Span[Element]:
    """Return `count` elements from the start of a span, `stride` apart."""
    raise NotImplementedError


@intrinsic
def address_of(typing: Any, span: Any) -> Any:
    """Return the address of a span's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(unpack(builder, values[0])[0], INT)

    return types.int64(span), emit


@intrinsic(prefer_literal=True)
def _on_stack(typing: Any, like: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        item = context.get_data_type(like.dtype)
        if isinstance(count, types.IntegerLiteral):
            with builder.goto_entry_block():
                data = builder.alloca(ir.ArrayType(item, count.literal_value))
        else:  # general code reads a `Const` as it runs
            data = builder.alloca(item, values[1])
        data.align = 16
        return pack(builder, data, values[1])

    if isinstance(count, types.Integer):
        return SpanType(like.dtype)(like, count), emit


@called_as(_on_stack)
def on_stack(like: Span[Element], count: int) -> Span[Element]:
    """Return a constant `count` of blank elements that last until the calling function returns."""
    raise NotImplementedError


@intrinsic
def prefetch(typing: Any, span: Any, index: Any) -> Any:
    """Start loading the cache line that holds an element. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not on_gpu(context):
            data = builder.bitcast(element(context, builder, span, *values), cgutils.voidptr_t)
            hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # a read, to be kept, of data
            call(builder, "llvm.prefetch.p0", ir.VoidType(), data, *hints)
        return context.get_dummy_value()

    return types.none(span, types.int64), emit


@rule
def prefetch_all(span: Span[Any], start: int, count: int, per_line: int) -> None:
    """Start loading `count` elements, of which a cache line holds `per_line` or more."""
    count = count if count < 32 * per_line else 32 * per_line  # by then the hardware follows on
    for offset in range(0, count - 1, per_line):
        prefetch(span, start + offset)
    prefetch(span, start + count - 1)


def on_gpu(context: Any) -> bool:
    """Say whether code is being emitted for CUDA."""
    return not isinstance(context, numba.core.cpu.CPUContext)


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """Emit a vector of the elements at these positions, in two vectors laid end to end."""
    indices = ir.VectorType(cgutils.int32_t, len(order))(list(map(cgutils.int32_t, order)))
    return builder.shuffle_vector(first, second, indices)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic or a C function, by name."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)
