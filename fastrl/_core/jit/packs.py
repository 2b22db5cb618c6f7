"""Packs: vectors of float64 that do arithmetic as numbers do, so that one rule serves both.

A *number* is a float, or a pack with one for each of `width` settings of a sweep. A *block* is a
pack of `BLOCK` numbers. A smaller operand repeats to the size of a larger one. Each setting's
operations come in the same order whatever the width, so its results agree to the bit.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastrl._core.jit.fast_math import emit_multiply_add
from fastrl._core.jit.spans import INT, call, element, shuffle

BLOCK = 8
_DOUBLE = ir.DoubleType()


class PackType(types.Type):
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"pack({size})")


@register_model(PackType)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: PackType) -> None:
        super().__init__(manager, pack, ir.VectorType(_DOUBLE, pack.size))


def _kind(size: int) -> Any:
    return types.float64 if size == 1 else PackType(size)


def _widest(*kinds: Any) -> Any:
    return _kind(max(getattr(kind, "size", 1) for kind in kinds))


def _size(value: Any) -> int:
    return getattr(value.type, "count", 1)


def _repeated(builder: Any, value: Any, size: int) -> Any:
    own = _size(value)
    if own == size:
        return value
    if own == 1:
        value = builder.insert_element(ir.VectorType(_DOUBLE, 1)(ir.Undefined), value, INT(0))
    return shuffle(builder, value, value, [at % own for at in range(size)])


def _alike(builder: Any, values: Any) -> list[Any]:
    return [_repeated(builder, value, max(map(_size, values))) for value in values]


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def typing(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            packs = [isinstance(kind, PackType) for kind in (left, right)]
            if all(packs) or (any(packs) and types.float64 in (left, right)):
                return _widest(left, right)

        return result

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_alike(builder, values))

    for kinds in (PackType, PackType), (PackType, types.Float), (types.Float, PackType):
        lower_builtin(operation, *kinds)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _pointer(context: Any, builder: Any, kind: Any, span: Any, index: Any, size: int) -> Any:
    address = element(context, builder, kind, span, index)
    return builder.bitcast(address, context.get_value_type(_kind(size)).as_pointer())


def _loader(count: int) -> Any:
    @intrinsic(prefer_literal=True)
    def load(typing: Any, span: Any, index: Any, width: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first, size = builder.mul(values[1], values[2]), count * width.literal_value
            return builder.load(_pointer(context, builder, span, values[0], first, size), align=8)

        if isinstance(width, types.IntegerLiteral):
            return _kind(count * width.literal_value)(span, types.int64, width), emit

    return load


# (span, index, width): the span holds numbers of that width, and `index` counts them.
load_number, load_block = _loader(1), _loader(BLOCK)


@intrinsic
def store(typing: Any, span: Any, index: Any, width: Any, value: Any) -> Any:
    """Write a number or a block where `load_number` or `load_block` reads it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, size = builder.mul(values[1], values[2]), _size(values[3])
        builder.store(values[3], _pointer(context, builder, span, values[0], first, size), 8)
        return context.get_dummy_value()

    return types.none(span, types.int64, types.int64, value), emit


@intrinsic(prefer_literal=True)
def load_shared(typing: Any, span: Any, index: Any, width: Any) -> Any:
    """Return `BLOCK` plain floats as a block, in which all settings have the same."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def load(offset: int, size: int) -> Any:
            first = builder.add(values[1], INT(offset))
            return builder.load(_pointer(context, builder, span, values[0], first, size), align=8)

        if width.literal_value == 1:
            return load(0, BLOCK)
        # One load for each float, as a load broadcasts for free and a shuffle does not.
        parts = [_repeated(builder, load(at, 1), width.literal_value) for at in range(BLOCK)]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(builder, *pair, list(range(2 * _size(pair[0])))) for pair in pairs]
        return parts[0]

    if isinstance(width, types.IntegerLiteral):
        return _kind(BLOCK * width.literal_value)(span, types.int64, width), emit


@intrinsic(prefer_literal=True)
def as_number(typing: Any, value: Any, width: Any) -> Any:
    """Return a float as a number of this width."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeated(builder, values[0], width.literal_value)

    if isinstance(width, types.IntegerLiteral):
        return _kind(width.literal_value)(types.float64, width), emit


@intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_multiply_add(builder, *_alike(builder, values))

    return _widest(left, right, addend)(left, right, addend), emit


@intrinsic
def block_sum(typing: Any, block: Any) -> Any:
    """Add up a block's numbers, half to half."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, size = values[0], block.size
        while size > block.size // BLOCK:
            size //= 2
            halves = (list(range(first, first + size)) for first in (0, size))
            total = builder.fadd(*(shuffle(builder, total, total, half) for half in halves))
        return builder.extract_element(total, INT(0)) if size == 1 else total

    return _kind(block.size // BLOCK)(block), emit


@intrinsic
def where_zero(typing: Any, test: Any, value: Any) -> Any:
    """Return `value` where `test` is zero, and zero elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = values[1].type(None)
        return builder.select(builder.fcmp_ordered("==", values[0], zero), values[1], zero)

    return value(test, value), emit


def _beyond(builder: Any, value: Any, limit: Any) -> Any:
    vector = f"v{_size(value)}" if _size(value) > 1 else ""
    magnitude = call(builder, f"llvm.fabs.{vector}f64", value.type, value)
    return builder.fcmp_unordered(">", *_alike(builder, [magnitude, limit]))


@intrinsic
def exceeds(typing: Any, value: Any, limit: Any) -> Any:
    """Say whether any part of a number is NaN, or larger in size than `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(_beyond(builder, *values), ir.IntType(_size(values[0])))
        return cgutils.is_not_null(builder, bits)

    return types.boolean(value, types.float64), emit


@intrinsic
def nan_beyond(typing: Any, value: Any, limit: Any) -> Any:
    """Return a number with NaN for each part that `exceeds` the limit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        nan = _repeated(builder, _DOUBLE(float("nan")), _size(values[0]))
        return builder.select(_beyond(builder, *values), nan, values[0])

    return value(value, types.float64), emit
