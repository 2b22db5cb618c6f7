"""The vector instructions behind a matrix product, which LLVM does not find by itself.

A matrix is a span and the strides of its rows and columns; "dense" ones have no column stride.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.polynomials import emit_multiply_add
from fastrl._core.spans import INT, unpack

VECTOR_BYTES = 32
BLOCK = 8  # numbers on the side of a square that is transposed in registers

# For each height of tile, its widths in vectors. The widest keeps 8 to 12 sums in registers, enough
# to hide the wait for each multiply-add. Tiles of part of a vector follow, so nothing is padded.
_TILES = {6: (2, 1), 4: (2, 1), 2: (4, 1), 1: (8, 2, 1)}


class _Matrix:
    """Emits reads and writes of one matrix."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        span, self.row_stride, *rest = cgutils.unpack_tuple(builder, value)
        self.builder, self.column_stride = builder, rest[0] if rest else INT(1)
        self.number = context.get_data_type(kind[0].dtype)
        self.itemsize = context.get_abi_sizeof(self.number)
        self.data = builder.bitcast(unpack(builder, span)[0], self.number.as_pointer())

    def at(self, row: Any, column: Any, lanes: int) -> Any:
        builder = self.builder
        down, along = builder.mul(row, self.row_stride), builder.mul(column, self.column_stride)
        address = builder.gep(builder.gep(self.data, [down]), [along])
        return builder.bitcast(address, ir.VectorType(self.number, lanes).as_pointer())

    def load(self, row: Any, column: Any, lanes: int) -> Any:
        return self.builder.load(self.at(row, column, lanes), align=self.itemsize)

    def store(self, row: Any, column: Any, vector: Any) -> None:
        self.builder.store(vector, self.at(row, column, vector.type.count), align=self.itemsize)


def _matrices(context: Any, builder: Any, signature: Any, values: Any) -> list[_Matrix]:
    return [_Matrix(context, builder, *each) for each in zip(signature.args, values, strict=False)]


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    order = ir.VectorType(cgutils.int32_t, len(lanes))(list(map(cgutils.int32_t, lanes)))
    return builder.shuffle_vector(first, second, order)


def _exchange(builder: Any, first: Any, second: Any, bit: int) -> tuple[Any, Any]:
    """Swap the lanes of `first` whose number has this bit for those of `second` that lack it."""
    low = [BLOCK + lane - bit if lane & bit else lane for lane in range(BLOCK)]
    high = [lane + bit for lane in low]
    return _shuffle(builder, first, second, low), _shuffle(builder, first, second, high)


def _cover(builder: Any, start: Any, stop: Any, step: int, body: Callable[[Any], None]) -> Any:
    """Emit `body` for each whole `step` that fits, and return where the rest starts."""
    end = builder.sub(stop, builder.urem(builder.sub(stop, start), INT(step)))
    with cgutils.for_range_slice(builder, start, end, INT(step)) as (index, _):
        body(index)
    return end


def _sums(
    builder: Any, starts: list[Any], stop: Any, step: int, terms: Callable[[Any], list[Any]]
) -> list[Any]:
    """Emit a loop, of one round at least, that adds the product of a pair to each running sum."""
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index, sums = builder.phi(INT), [builder.phi(start.type) for start in starts]
    totals = [
        emit_multiply_add(builder, *pair, so_far)
        for pair, so_far in zip(terms(index), sums, strict=True)
    ]
    following = builder.add(index, INT(step))
    builder.cbranch(builder.icmp_signed("<", following, stop), loop, after)
    for phi, first, later in zip(
        [index, *sums], [INT(0), *starts], [following, *totals], strict=True
    ):
        phi.add_incoming(first, before)
        phi.add_incoming(later, loop)
    builder.position_at_end(after)
    return totals


@intrinsic
def add_product(typing: Any, out: Any, base: Any, left: Any, right: Any, shape: Any) -> Any:
    """Set `out` = `base` + `left` `right`, for a `shape` of rows, columns and an inner size over 0.

    All but `left` are dense. Each sum runs in the order of the inner index, whatever the tile.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        n_rows, n_columns, depth = cgutils.unpack_tuple(builder, values[4])
        full = VECTOR_BYTES // out.itemsize
        parts = [(1, lanes) for lanes in (4, 2, 1) if lanes < full]

        def tile(top: Any, first: Any, height: int, width: int, lanes: int) -> None:
            rows = [builder.add(top, INT(n)) for n in range(height)]
            columns = [builder.add(first, INT(n * lanes)) for n in range(width)]
            cells = [(row, column) for row in rows for column in columns]

            def terms(inner: Any) -> list[Any]:
                factors = [right.load(inner, column, lanes) for column in columns]
                singles = [left.load(row, inner, 1) for row in rows]
                spreads = [_shuffle(builder, each, each, [0] * lanes) for each in singles]
                return [(spread, factor) for spread in spreads for factor in factors]

            totals = _sums(builder, [base.load(*cell, lanes) for cell in cells], depth, 1, terms)
            for cell, total in zip(cells, totals, strict=True):
                out.store(*cell, total)

        def band(top: Any, height: int) -> None:
            column = INT(0)
            for width, lanes in [(width, full) for width in _TILES[height]] + parts:
                body = partial(tile, top, height=height, width=width, lanes=lanes)
                column = _cover(builder, column, n_columns, width * lanes, body)

        row = INT(0)
        for height in _TILES:
            row = _cover(builder, row, n_rows, height, partial(band, height=height))
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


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
                columns = [builder.add(first, INT(n)) for n in range(BLOCK)]
                return [(factor, right.load(column, inner, BLOCK)) for column in columns]

            sums = _sums(builder, [zero] * BLOCK, depth, BLOCK, terms)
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
        rows = [source.load(INT(row), INT(0), BLOCK) for row in range(BLOCK)]
        for bit in (1, 2, 4) if transposed.literal_value else ():
            for row in (row for row in range(BLOCK) if not row & bit):
                rows[row], rows[row + bit] = _exchange(builder, rows[row], rows[row + bit], bit)
        for row, vector in enumerate(rows):
            out.store(INT(row), INT(0), vector)
        return context.get_dummy_value()

    return types.none(out, source, transposed), emit


@intrinsic
def accumulate(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """Return `total + left * right`, in a sum whose terms LLVM may reorder to vectorise it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = "reassoc", "contract", "nsz"
        return builder.fadd(values[0], builder.fmul(*values[1:], flags=flags), flags=flags)

    return left(left, left, left), emit
