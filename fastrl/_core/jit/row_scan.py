"""Reading a row of action values a vector at a time, under a mask or None.

LLVM does not vectorise these loops by itself unless told that there are no NaNs, which users can
write into a table. A row is covered by vectors that may overlap, which changes neither a maximum
nor a set of bits. When its length is known at compile time, only one width is left in the code.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.spans import INT, element, on_gpu, shuffle, unpack

# Rows of `shortest` to 2 × `shortest` - 1 elements take the width given for each element size.
# Short rows stay within 16 bytes, because wider shuffles take several times as long.
_TIERS = {2: (2, 2), 4: (4, 2), 8: (8, 4), 16: (8, 4)}  # shortest: (width, width for 8 bytes)
_LONG, _LONG_WIDTH = 32, 16


class _Row:
    """Emits reads of one row and its mask."""

    def __init__(self, context: Any, builder: Any, arguments: Any) -> None:
        """`arguments` starts with the type and the value of the row, and of the mask."""
        self.context, self.builder = context, builder
        self.spans = [(kind, span) for kind, span in list(arguments)[:2] if kind != types.none]
        self.size = unpack(builder, self.spans[0][1])[1]
        self.number = context.get_data_type(self.spans[0][0].dtype)

    def run(self, body: Callable[[int], Any]) -> Any:
        """Branch on the row's length, and return what `body` makes of the vector width."""
        builder, results = self.builder, []
        done = builder.append_basic_block()

        def finish(width: int, shortest: int | None) -> None:
            self.shortest = shortest
            results.append((body(width), builder.block))
            builder.branch(done)

        itemsize, dense = self.context.get_abi_sizeof(self.number), cgutils.true_bit
        for _, span in self.spans:
            dense = builder.and_(dense, builder.icmp_signed("==", unpack(builder, span)[2], INT(1)))

        def tier(fits: Any, width: int, shortest: int | None = None) -> None:
            with builder.if_then(fits if width == 1 else builder.and_(dense, fits)):
                finish(width, shortest)

        def within(shortest: int) -> Any:
            return builder.icmp_unsigned("<", builder.sub(self.size, INT(shortest)), INT(shortest))

        if on_gpu(self.context):
            # It loads only aligned vectors, of up to 16 bytes. Rows that they divide are aligned,
            # but a block of 64 may be part of any row.
            whole = builder.icmp_signed("!=", self.size, INT(64))
            for width in (2,) if itemsize == 8 else (4, 2):
                divides = cgutils.is_null(builder, builder.srem(self.size, INT(width)))
                tier(builder.and_(whole, divides), width)
        else:
            # Two actions are a case of their own: one load covers them, which saves a tenth.
            size, self.size = self.size, INT(2)
            tier(builder.icmp_signed("==", size, self.size), 1 if self.spans[0][0].spaced else 2, 2)
            self.size = size
            for shortest, widths in _TIERS.items():
                if shortest < 8 and self.spans[0][0].spaced:
                    tier(within(shortest), 1, shortest)
                else:
                    tier(within(shortest), widths[itemsize == 8], shortest)
            tier(builder.icmp_signed(">=", self.size, INT(_LONG)), _LONG_WIDTH)
        finish(1, None)
        builder.position_at_end(done)
        result = builder.phi(results[0][0].type)
        for value, block in results:
            result.add_incoming(value, block)
        return result

    def maximum(self, width: int, ceiling: Any = None) -> Any:
        """Return the greatest legal value, below the `ceiling` if there is one, as a vector."""
        builder = self.builder

        def greater(left: Any, right: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", left, right), left, right)

        def read(start: Any) -> Any:
            values, legal = self.read(start, width)
            if ceiling is not None:
                below = builder.fcmp_ordered("<", values, self.repeat(ceiling, width))
                legal = below if legal is None else builder.and_(legal, below)
            if legal is None:
                return values
            return builder.select(legal, values, self.repeat(self.number(-math.inf), width))

        best, step = self.fold(width, read, greater), width
        while step := step // 2:
            best = greater(best, shuffle(builder, best, best, [at ^ step for at in range(width)]))
        # On a GPU each element has its own instructions, so compute only the first.
        return self.repeat(self.first(best), width) if on_gpu(self.context) else best

    def reaching(self, floor: Any) -> Any:
        """Return a bit for each legal value not below `floor`. NaN counts, so some bit is set."""
        builder, width = self.builder, floor.type.count

        def read(start: Any) -> Any:
            values, legal = self.read(start, width)
            chosen = builder.fcmp_unordered(">=", values, floor)
            return self.bits(chosen if legal is None else builder.and_(chosen, legal), start)

        return self.fold(width, read, builder.or_)

    def fold(self, width: int, read: Callable[[Any], Any], join: Callable[[Any, Any], Any]) -> Any:
        """Join `read(start)` over vectors that cover the row."""
        builder = self.builder
        if self.shortest:  # as many elements from each end cover it, with no loop
            heads = [INT(start) for start in range(0, self.shortest, width)]
            excess = builder.sub(self.size, INT(self.shortest))
            tails = [builder.add(head, excess) for head in heads]
            return join(*(functools.reduce(join, map(read, starts)) for starts in (heads, tails)))
        last_start = builder.sub(self.size, INT(width))
        last = read(last_start)
        joined = cgutils.alloca_once(builder, last.type)
        builder.store(last, joined)
        with cgutils.for_range_slice(builder, INT(0), last_start, INT(width)) as (start, _):
            builder.store(join(read(start), builder.load(joined)), joined)
        return builder.load(joined)

    def read(self, start: Any, width: int) -> tuple[Any, Any]:
        """Return a vector of values, and a vector that says which are legal, or None."""
        vectors = []
        for kind, span in self.spans:
            address = element(self.context, self.builder, kind, span, start)
            item = self.context.get_data_type(kind.dtype)
            vector = self.builder.bitcast(address, ir.VectorType(item, width).as_pointer())
            align = self.context.get_abi_sizeof(item) * (width if on_gpu(self.context) else 1)
            vectors.append(self.builder.load(vector, align=align))
        if len(vectors) == 1:
            return vectors[0], None
        return vectors[0], self.builder.icmp_unsigned("!=", vectors[1], vectors[1].type(None))

    def bits(self, flags: Any, start: Any) -> Any:
        builder, positions = self.builder, range(flags.type.count)
        if on_gpu(self.context):
            each = (builder.extract_element(flags, INT(at)) for at in positions)
            bits = (builder.select(flag, INT(1 << n), INT(0)) for n, flag in enumerate(each))
            return builder.shl(functools.reduce(builder.or_, bits), start)
        return builder.shl(
            builder.zext(builder.bitcast(flags, ir.IntType(len(positions))), INT), start
        )

    def first(self, vector: Any) -> Any:
        return self.builder.extract_element(vector, INT(0))

    def repeat(self, value: Any, width: int) -> Any:
        single = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, INT(0))
        return shuffle(self.builder, single, single, [0] * width)


@intrinsic
def row_max(typing: Any, row: Any, mask: Any) -> Any:
    """Return the greatest legal value."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reader = _Row(context, builder, zip(signature.args, values, strict=True))
        return reader.run(lambda width: reader.first(reader.maximum(width)))

    return row.dtype(row, mask), emit


@intrinsic
def row_max_below(typing: Any, row: Any, mask: Any, ceiling: Any) -> Any:
    """Return the greatest legal value that is below `ceiling`, or minus infinity."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reader = _Row(context, builder, zip(signature.args, values, strict=True))
        return reader.run(lambda width: reader.first(reader.maximum(width, values[2])))

    return row.dtype(row, mask, row.dtype), emit


@intrinsic
def best_bits(typing: Any, row: Any, mask: Any) -> Any:
    """Return a bit for each of the greatest legal values, in a row of at most 64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reader = _Row(context, builder, zip(signature.args, values, strict=True))
        return reader.run(lambda width: reader.reaching(reader.maximum(width)))

    return types.int64(row, mask), emit


@intrinsic
def bits_reaching(typing: Any, row: Any, mask: Any, floor: Any) -> Any:
    """Return a bit for each legal value that is not below `floor`, in a row of at most 64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reader = _Row(context, builder, zip(signature.args, values, strict=True))
        return reader.run(lambda width: reader.reaching(reader.repeat(values[2], width)))

    return types.int64(row, mask, row.dtype), emit


@intrinsic
def nan_bits(typing: Any, row: Any, mask: Any) -> Any:
    """Return some bits if a legal value is NaN, and none otherwise."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        reader = _Row(context, builder, zip(signature.args, values, strict=True))

        def nan_flags(width: int) -> Any:
            def read(start: Any) -> Any:
                numbers, legal = reader.read(start, width)
                found = builder.fcmp_unordered("uno", numbers, numbers)
                return found if legal is None else builder.and_(found, legal)

            return reader.bits(reader.fold(width, read, builder.or_), INT(0))

        return reader.run(nan_flags)

    return types.int64(row, mask), emit


@intrinsic
def legal_bits(typing: Any, mask: Any, n_actions: Any) -> Any:
    """Return a bit for each legal action, of at most 64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if mask == types.none:
            return builder.lshr(INT(-1), builder.sub(INT(64), values[1]))
        reader = _Row(context, builder, [(mask, values[0])] * 2)

        def bits(width: int) -> Any:
            return reader.fold(
                width, lambda at: reader.bits(reader.read(at, width)[1], at), builder.or_
            )

        return reader.run(bits)

    return types.int64(mask, types.int64), emit
