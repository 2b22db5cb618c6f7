"""Records laid side by side, field by field, so that a loop over them can use vector instructions.

Each field of a record in this layout is followed by the same field of the next record. Rules read
and write such a record as they would any other.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastrl._core.jit.compiler import rule
from fastrl._core.jit.spans import INT, call, shuffle, unpack

N_LANES = 32
_WIDEST = 64  # bytes in a vector


def side_by_side(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type of `N_LANES` records of whole words, with the fields of the first."""
    fields: Any = dtype.fields
    kinds = [fields[name][0] for name in dtype.names or ()]
    layout = {
        "names": dtype.names,
        "formats": [side_by_side(kind) if kind.names else kind for kind in kinds],
        "offsets": [_spread(fields[name][1]) for name in dtype.names or ()],
        "itemsize": N_LANES * dtype.itemsize,
    }
    return np.dtype(layout, align=True)  # type: ignore[call-overload]


def _spread(offset: int) -> int:
    return offset // 8 * 8 * N_LANES + offset % 8


@rule
def whole_vectors(count: int) -> int:
    """Round a number of lanes up, for a loop that does no harm in those that are unused."""
    return (count + 7) & -8


@intrinsic
def lane_of(typing: Any, block: Any, lane: Any) -> Any:
    """Return one of the records that lie side by side with the first."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.bitcast(values[0], INT.as_pointer())
        return builder.bitcast(builder.gep(words, [values[1]], inbounds=True), values[0].type)

    return block(block, types.int64), emit


@intrinsic
def copy_record(typing: Any, source: Any, target: Any) -> Any:
    """Copy an ordinary record into a lane, which may have more fields after those, or back."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size = min(source.size, target.size)
        origin, goal = (builder.bitcast(each, INT.as_pointer()) for each in values)
        reads, writes = (1 if kind.size == size else N_LANES for kind in (source, target))
        for word in range(size // 8):
            value = builder.load(builder.gep(origin, [INT(word * reads)]))
            builder.store(value, builder.gep(goal, [INT(word * writes)]))
        return context.get_dummy_value()

    return types.none(source, target), emit


@intrinsic(prefer_literal=True)
def best_of_row(typing: Any, row: Any, length: Any) -> Any:
    """Return `row_max` and `best_bits` of a row of a constant `length`, up to 64, with no mask.

    It reads the widest vectors, which takes the fewest instructions but makes a longer chain than
    theirs. That suits a loop over lanes, whose chains overlap.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        size, number = length.literal_value, context.get_data_type(row.dtype)
        width = 1 << (size - 1).bit_length()
        vector, present = ir.VectorType(number, width), [n < size for n in range(width)]
        address = builder.bitcast(unpack(builder, values[0])[0], vector.as_pointer())
        item = context.get_abi_sizeof(number)
        name = f"llvm.masked.load.v{width}f{8 * item}.p0"
        flags, padding = ir.VectorType(ir.IntType(1), width)(present), vector([-math.inf] * width)
        best = whole = call(builder, name, vector, address, ir.IntType(32)(item), flags, padding)

        def greater(left: Any, right: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", left, right), left, right)

        part = width
        while part > _WIDEST // item:
            part //= 2
            halves = (shuffle(builder, best, best, [*range(n, n + part)]) for n in (0, part))
            best = greater(*halves)
        step = part
        while step := step // 2:
            best = greater(best, shuffle(builder, best, best, [n ^ step for n in range(part)]))
        floor = shuffle(builder, best, best, [n % part for n in range(width)])
        reaching = builder.bitcast(builder.fcmp_unordered(">=", whole, floor), ir.IntType(width))
        ties = builder.and_(builder.zext(reaching, INT), INT((1 << size) - 1))
        top = builder.fpext(builder.extract_element(best, INT(0)), ir.DoubleType())
        return context.make_tuple(builder, signature.return_type, [top, ties])

    if isinstance(length, types.IntegerLiteral):
        return types.Tuple([types.float64, types.int64])(row, length), emit
