"""The vector instructions behind a matrix product, which LLVM does not find by itself.

A matrix is a span and the strides of its rows and columns; "dense" ones have no column stride.
"""

import copy
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.fast_math import emit_multiply_add
from fastrl._core.jit.spans import INT, shuffle, unpack

VECTOR_BYTES = 32
STRIP = 64  # columns
BLOCK = 8  # numbers on the side of a square that is transposed in registers

# For each height of tile, its widths in vectors. The widest keeps 8 to 12 sums in registers, enough
# to hide the wait for each multiply-add. Tiles of part of a vector follow, so nothing is padded.
_TILES = {6: (2, 1), 4: (2, 1), 2: (4, 1), 1: (8, 4, 1)}


class _Matrix:
    """Emits reads and writes of one matrix."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        span, self.row_stride, *rest = cgutils.unpack_tuple(builder, value)
        self.builder, self.column_stride = builder, rest[0] if rest else INT(1)
        self.number = context.get_data_type(kind[0].dtype)
        self.itemsize = context.get_abi_sizeof(self.number)
        self.data = builder.bitcast(unpack(builder, span)[0], self.number.as_pointer())

    def moved(self, row: Any, column: Any) -> "_Matrix":
        """Return the matrix that starts at a cell. Small offsets from that need no product."""
        builder, rest = self.builder, copy.copy(self)
        row, column = (INT(each) if isinstance(each, int) else each for each in (row, column))
        down, along = builder.mul(row, self.row_stride), builder.mul(column, self.column_stride)
        rest.data = builder.gep(builder.gep(self.data, [along]), [down])
        return rest

    def load(self, row: Any, column: Any, size: int) -> Any:
        return self.builder.load(self._vector(row, column, size), align=self.itemsize)

    def broadcast(self, row: Any, column: Any, size: int) -> Any:
        """Return one number in every element of a vector."""
        single = self.load(row, column, 1)
        return shuffle(self.builder, single, single, [0] * size)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        self.builder.store(vector, self._vector(row, column, vector.type.count), self.itemsize)

    def _vector(self, row: Any, column: Any, size: int) -> Any:
        kind = ir.VectorType(self.number, size).as_pointer()
        return self.builder.bitcast(self.moved(row, column).data, kind)


def _matrices(context: Any, builder: Any, signature: Any, values: Any) -> list[_Matrix]:
    return [_Matrix(context, builder, *each) for each in zip(signature.args, values, strict=False)]


def _exchange(builder: Any, first: Any, second: Any, bit: int) -> tuple[Any, Any]:
    """Swap `first`'s elements whose position has this bit for `second`'s that lack it."""
    low = [BLOCK + at - bit if at & bit else at for at in range(BLOCK)]
    high = [at + bit for at in low]
    return shuffle(builder, first, second, low), shuffle(builder, first, second, high)


def _covered(builder: Any, start: Any, stop: Any, step: int) -> Any:
    """Return where the last whole `step` from `start` ends."""
    return builder.sub(stop, builder.urem(builder.sub(stop, start), INT(step)))


def _strips(
    out: _Matrix, n_columns: Any, widths: tuple[int, ...], strip: Callable[[Any, range], None]
) -> None:
    """Cover the columns with strips, widest first. `strip` gets the first, and where vectors start.

    No loop runs over several widths, or LLVM would hoist the set-up of them all: 50 ns a product.
    """
    builder, full, first = out.builder, VECTOR_BYTES // out.itemsize, INT(0)
    for width in [full * each for each in widths] + [each for each in (4, 3, 2, 1) if each < full]:
        last = _covered(builder, first, n_columns, width)
        with cgutils.for_range_slice(builder, first, last, INT(width)) as (column, _):
            strip(column, range(0, width, min(width, full)))
        first = last


def _sums(
    builder: Any, starts: list[Any], bounds: tuple[Any, Any, int], terms: Callable[[Any], list[Any]]
) -> list[Any]:
    """Emit a loop over a range's `bounds` that adds the product of a pair to each running sum."""
    sums = [cgutils.alloca_once_value(builder, start) for start in starts]
    with cgutils.for_range_slice(builder, *bounds[:2], INT(bounds[2])) as (index, _):
        for (left, right), total in zip(terms(index), sums, strict=True):
            builder.store(emit_multiply_add(builder, left, right, builder.load(total)), total)
    return [builder.load(total) for total in sums]


@intrinsic
def add_product(typing: Any, out: Any, base: Any, left: Any, right: Any, shape: Any) -> Any:
    """Set `out` = `base` + `left` `right`, for a `shape` of rows, columns and inner size.

    All but `left` are dense.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        n_rows, n_columns, depth = cgutils.unpack_tuple(builder, values[4])

        def tile(top: Any, first: Any, rows: range, columns: range) -> None:
            size, cells = columns.step, [(row, column) for row in rows for column in columns]

            def terms(inner: Any) -> list[Any]:
                across, down = right.moved(inner, first), left.moved(top, inner)
                factors = [across.load(0, column, size) for column in columns]
                broadcasts = [down.broadcast(row, 0, size) for row in rows]
                return [(broadcast, factor) for broadcast in broadcasts for factor in factors]

            def four_terms(inner: Any) -> list[Any]:
                return [pair for n in range(4) for pair in terms(builder.add(inner, INT(n)))]

            sums, done = [base.moved(top, first).load(*cell, size) for cell in cells], INT(0)
            if len(cells) <= 2:  # too few to hide the wait, so each is split in four
                done, count = _covered(builder, done, depth, 4), len(cells)
                parts = sums + [sums[0].type(None)] * 3 * count
                parts = _sums(builder, parts, (INT(0), done, 4), four_terms)
                sums = [reduce(builder.fadd, parts[cell::count]) for cell in range(count)]
            for cell, total in zip(
                cells, _sums(builder, sums, (done, depth, 1), terms), strict=True
            ):
                out.moved(top, first).store(*cell, total)

        def strip(top: Any, bottom: Any, height: int, first: Any, columns: range) -> None:
            with cgutils.for_range_slice(builder, top, bottom, INT(height)) as (row, _):
                tile(row, first, range(height), columns)

        top = INT(0)
        for height, widths in _TILES.items():
            bottom = _covered(builder, top, n_rows, height)
            with builder.if_then(builder.icmp_signed("<", top, bottom)):
                _strips(out, n_columns, widths, partial(strip, top, bottom, height))
            top = bottom
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


@intrinsic
def add_outer(typing: Any, out: Any, base: Any, left: Any, right: Any, shape: Any) -> Any:
    """`add_product` for an inner size of 1, where the row of `right` can stay in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        n_rows, n_columns, _ = cgutils.unpack_tuple(builder, values[4])

        def strip(first: Any, columns: range) -> None:
            factors = [right.moved(0, first).load(0, column, columns.step) for column in columns]
            with cgutils.for_range(builder, n_rows) as row:
                broadcast = left.broadcast(row.index, 0, columns.step)
                for column, factor in zip(columns, factors, strict=True):
                    start = base.moved(row.index, first).load(0, column, columns.step)
                    total = emit_multiply_add(builder, broadcast, factor, start)
                    out.moved(row.index, first).store(0, column, total)

        _strips(out, n_columns, _TILES[1], strip)
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


@intrinsic
def add_chosen(typing: Any, out: Any, base: Any, left: Any, right: Any, chosen: Any) -> Any:
    """`add_product` for one row of `STRIP` columns, over the inner indices set in `chosen`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        size = VECTOR_BYTES // out.itemsize
        columns = range(0, STRIP, size)
        sums = [cgutils.alloca_once_value(builder, base.load(0, each, size)) for each in columns]
        rest = cgutils.alloca_once_value(builder, values[4])
        with cgutils.for_range(builder, builder.ctpop(values[4])):
            bits = builder.load(rest)
            inner = builder.cttz(bits, cgutils.true_bit)
            builder.store(builder.and_(bits, builder.sub(bits, INT(1))), rest)
            broadcast, across = left.broadcast(0, inner, size), right.moved(inner, 0)
            for column, total in zip(columns, sums, strict=True):
                factor = across.load(0, column, size)
                builder.store(
                    emit_multiply_add(builder, broadcast, factor, builder.load(total)), total
                )
        for column, total in zip(columns, sums, strict=True):
            out.store(0, column, builder.load(total))
        return context.get_dummy_value()

    return types.none(out, base, left, right, types.int64), emit


@intrinsic
def add_dots(typing: Any, out: Any, base: Any, left: Any, right: Any, shape: Any) -> Any:
    """Set `out` = `base` + `left` `right`ᵀ, all dense. With few rows this beats transposing.

    The columns and the inner size come in whole `BLOCK`s.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        n_rows, n_columns, depth = cgutils.unpack_tuple(builder, values[4])
        zero = ir.VectorType(out.number, BLOCK)(None)
        with (
            cgutils.for_range(builder, n_rows) as row,
            cgutils.for_range_slice(builder, INT(0), n_columns, INT(BLOCK)) as (first, _),
        ):

            def terms(inner: Any) -> list[Any]:
                factor = left.load(row.index, inner, BLOCK)
                block = right.moved(first, inner)
                return [(factor, block.load(column, 0, BLOCK)) for column in range(BLOCK)]

            sums = _sums(builder, [zero] * BLOCK, (INT(0), depth, BLOCK), terms)
            for bit in 1, 2, 4:
                pairs = zip(sums[::2], sums[1::2], strict=True)
                sums = [builder.fadd(*_exchange(builder, *pair, bit)) for pair in pairs]
            out.store(row.index, first, builder.fadd(base.load(row.index, first, BLOCK), *sums))
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


@intrinsic(prefer_literal=True)
def copy_block(typing: Any, out: Any, source: Any, transposed: Any) -> Any:
    """Copy the first `BLOCK` rows and columns of one dense matrix to another, or transpose them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, source = _matrices(context, builder, signature, values[:2])
        rows = [source.load(row, 0, BLOCK) for row in range(BLOCK)]
        for bit in (1, 2, 4) if transposed.literal_value else ():
            for row in (row for row in range(BLOCK) if not row & bit):
                rows[row], rows[row + bit] = _exchange(builder, rows[row], rows[row + bit], bit)
        for row, vector in enumerate(rows):
            out.store(row, 0, vector)
        return context.get_dummy_value()

    return types.none(out, source, transposed), emit


@intrinsic
def accumulate(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """Return `total + left * right`, in a sum whose terms LLVM may reorder to vectorise it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = "reassoc", "contract", "nsz"
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=flags), flags=flags)

    return left(left, left, left), emit


@intrinsic
def no_vectorize(typing: Any) -> Any:
    """Keep the loop around this from being vectorised. On a few numbers, LLVM's masked stores take
    several times as long as plain ones.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.none(), emit
