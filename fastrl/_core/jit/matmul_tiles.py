"""The vector instructions behind a matrix product, which LLVM does not find by itself.

A matrix is a span and the strides of its rows and columns; "dense" ones have no column stride.
The order in which a sum's terms are added depends on the shapes alone. So vectors of any width give
the same bits, on all processors that have a fused multiply-add.
"""

import copy
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.fast_math import emit_multiply_add
from fastrl._core.jit.spans import INT, call, shuffle, unpack

BLOCK = 8  # numbers on the side of a square that is transposed in registers

# For each height of tile, its widths in vectors. The widest keeps enough sums in registers to hide
# the wait for each multiply-add. A lone row has `_SPLIT` partial sums for each of its numbers.
_TILES = {6: (2, 1), 4: (2, 1), 2: (4, 1), 1: (2, 1)}
_AVX512_TILES = dict.fromkeys(_TILES, (4, 3, 2, 1))
_SPLIT = 4


def _has_avx512(context: Any) -> bool:
    return "+avx512f" in context.codegen().magic_tuple()[2]


class _Matrix:
    """Emits reads and writes of one matrix."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        span, self.row_stride, *rest = cgutils.unpack_tuple(builder, value)
        self.builder, self.column_stride = builder, rest[0] if rest else INT(1)
        self.number = context.get_data_type(kind[0].dtype)
        self.itemsize = context.get_abi_sizeof(self.number)
        self.avx512 = _has_avx512(context)
        self.data = builder.bitcast(unpack(builder, span)[0], self.number.as_pointer())

    def moved(self, row: Any, column: Any) -> "_Matrix":
        """Return the matrix that starts at a cell. Small offsets from that need no product."""
        builder, rest = self.builder, copy.copy(self)
        row, column = (INT(each) if isinstance(each, int) else each for each in (row, column))
        down, along = builder.mul(row, self.row_stride), builder.mul(column, self.column_stride)
        rest.data = builder.gep(builder.gep(self.data, [along]), [down])
        return rest

    def load(self, row: Any, column: Any, size: int, mask: Any = None) -> Any:
        """Return a vector, with zeros and no access to memory where a `mask` is false."""
        address = self._vector(row, column, size)
        if mask is None:
            return self.builder.load(address, align=self.itemsize)
        kind = ir.VectorType(self.number, size)
        return self._masked("load", size, kind, address, mask, kind(None))

    def broadcast(self, row: Any, column: Any, size: int) -> Any:
        """Return one number in every element of a vector."""
        single = self.load(row, column, 1)
        return shuffle(self.builder, single, single, [0] * size)

    def store(self, row: Any, column: Any, vector: Any, mask: Any = None) -> None:
        address = self._vector(row, column, vector.type.count)
        if mask is None:
            self.builder.store(vector, address, self.itemsize)
        else:
            self._masked("store", vector.type.count, ir.VoidType(), vector, address, mask)

    def _masked(self, verb: str, size: int, result: Any, *arguments: Any) -> Any:
        name = f"llvm.masked.{verb}.v{size}{self.number.intrinsic_name}.p0"
        at, alignment = 1 if verb == "load" else 2, cgutils.int32_t(self.itemsize)
        return call(self.builder, name, result, *arguments[:at], alignment, *arguments[at:])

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


class _Strip(NamedTuple):
    """Neighbouring columns, which a tile holds as vectors of one `size`."""

    first: Any
    size: int
    masks: list[Any]  # for each vector; None if it is whole

    def load(self, matrix: _Matrix, row: Any) -> list[Any]:
        start = matrix.moved(row, self.first)
        return [start.load(0, n * self.size, self.size, mask) for n, mask in enumerate(self.masks)]

    def store(self, matrix: _Matrix, row: Any, vectors: list[Any]) -> None:
        start = matrix.moved(row, self.first)
        for n, (vector, mask) in enumerate(zip(vectors, self.masks, strict=True)):
            start.store(0, n * self.size, vector, mask)


def _strips(out: _Matrix, n_columns: Any, height: int, emit: Callable[[_Strip], None]) -> None:
    """Cover the columns with strips, widest first, so that nothing needs padding.

    AVX-512 masks the last vector of a strip. Elsewhere masks are slow, and short vectors follow.
    No loop runs over several widths, or LLVM would hoist the set-up of them all: 50 ns a product.
    """
    builder, first = out.builder, INT(0)
    if out.avx512:
        size = 64 // out.itemsize
        positions = ir.VectorType(cgutils.int32_t, size)(list(range(size)))
        for count in _AVX512_TILES[height]:
            stop = builder.sub(n_columns, INT((count - 1) * size))
            following = cgutils.alloca_once_value(builder, first)
            with cgutils.for_range_slice(builder, first, stop, INT(count * size)) as (column, _):
                left = builder.trunc(builder.sub(stop, column), cgutils.int32_t)
                left = builder.insert_element(positions, left, cgutils.int32_t(0))
                mask = builder.icmp_signed("<", positions, shuffle(builder, left, left, [0] * size))
                emit(_Strip(column, size, [None] * (count - 1) + [mask]))
                builder.store(builder.add(column, INT(count * size)), following)
            first = builder.load(following)
        return
    full = 32 // out.itemsize
    short = [(size, 1) for size in (4, 3, 2, 1) if size < full]
    for size, count in [(full, count) for count in _TILES[height]] + short:
        last = _covered(builder, first, n_columns, size * count)
        with cgutils.for_range_slice(builder, first, last, INT(size * count)) as (column, _):
            emit(_Strip(column, size, [None] * count))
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

        def tile(top: Any, height: int, strip: _Strip) -> None:
            rows, count = [builder.add(top, INT(row)) for row in range(height)], len(strip.masks)

            def terms(inner: Any) -> list[Any]:
                factors, down = strip.load(right, inner), left.moved(top, inner)
                broadcasts = [down.broadcast(row, 0, strip.size) for row in range(height)]
                return [(broadcast, factor) for broadcast in broadcasts for factor in factors]

            def split_terms(inner: Any) -> list[Any]:
                return [pair for n in range(_SPLIT) for pair in terms(builder.add(inner, INT(n)))]

            sums, done = [vector for row in rows for vector in strip.load(base, row)], INT(0)
            if height == 1:
                done = _covered(builder, done, depth, _SPLIT)
                parts = sums + [sums[0].type(None)] * (_SPLIT - 1) * count
                parts = _sums(builder, parts, (INT(0), done, _SPLIT), split_terms)
                sums = [reduce(builder.fadd, parts[cell::count]) for cell in range(count)]
            sums = _sums(builder, sums, (done, depth, 1), terms)
            for n, row in enumerate(rows):
                strip.store(out, row, sums[n * count : (n + 1) * count])

        def tiles(top: Any, bottom: Any, height: int, strip: _Strip) -> None:
            with cgutils.for_range_slice(builder, top, bottom, INT(height)) as (row, _):
                tile(row, height, strip)

        top = INT(0)
        for height in _TILES:
            bottom = _covered(builder, top, n_rows, height)
            with builder.if_then(builder.icmp_signed("<", top, bottom)):
                _strips(out, n_columns, height, partial(tiles, top, bottom, height))
            top = bottom
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


@intrinsic
def add_outer(typing: Any, out: Any, base: Any, left: Any, right: Any, shape: Any) -> Any:
    """`add_product` for an inner size of 1, where the row of `right` can stay in registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, base, left, right = _matrices(context, builder, signature, values[:4])
        n_rows, n_columns, _ = cgutils.unpack_tuple(builder, values[4])

        def rows(strip: _Strip) -> None:
            factors = strip.load(right, 0)
            with cgutils.for_range(builder, n_rows) as row:
                broadcast = left.broadcast(row.index, 0, strip.size)
                pairs = zip(factors, strip.load(base, row.index), strict=True)
                sums = [emit_multiply_add(builder, broadcast, *pair) for pair in pairs]
                strip.store(out, row.index, sums)

        _strips(out, n_columns, 2, rows)
        return context.get_dummy_value()

    return types.none(out, base, left, right, shape), emit


@intrinsic
def set_dots(typing: Any, out: Any, left: Any, right: Any, shape: Any) -> Any:
    """Set `out` = `left` `right`ᵀ, all dense. With few rows this beats transposing.

    The columns and the inner size are at least a `BLOCK`, and the last block of each may overlap.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        out, left, right = _matrices(context, builder, signature, values[:3])
        n_rows, n_columns, depth = cgutils.unpack_tuple(builder, values[3])
        zero, whole = (
            ir.VectorType(out.number, BLOCK)(None),
            _covered(builder, INT(0), depth, BLOCK),
        )
        last_column, last_inner = (builder.sub(each, INT(BLOCK)) for each in (n_columns, depth))
        positions = ir.VectorType(INT, BLOCK)(list(range(BLOCK)))
        overlap = builder.insert_element(positions, builder.sub(whole, last_inner), INT(0))
        is_new = builder.icmp_signed(
            ">=", positions, shuffle(builder, overlap, overlap, [0] * BLOCK)
        )
        with (
            cgutils.for_range_slice(builder, INT(0), n_columns, INT(BLOCK)) as (column, _),
            cgutils.for_range(builder, n_rows) as row,
        ):
            first = builder.select(
                builder.icmp_signed("<", column, last_column), column, last_column
            )

            def terms(inner: Any) -> list[Any]:
                factor = left.load(row.index, inner, BLOCK)
                block = right.moved(first, inner)
                return [(factor, block.load(column, 0, BLOCK)) for column in range(BLOCK)]

            def last_terms(_: Any) -> list[Any]:
                return [(builder.select(is_new, a, zero), b) for a, b in terms(last_inner)]

            sums = _sums(builder, [zero] * BLOCK, (INT(0), whole, BLOCK), terms)
            sums = _sums(builder, sums, (whole, depth, BLOCK), last_terms)
            for bit in 1, 2, 4:
                pairs = zip(sums[::2], sums[1::2], strict=True)
                sums = [builder.fadd(*_exchange(builder, *pair, bit)) for pair in pairs]
            out.store(row.index, first, *sums)
        return context.get_dummy_value()

    return types.none(out, left, right, shape), emit


@intrinsic
def dot(typing: Any, left: Any, right: Any) -> Any:
    """Return the inner product of two spans, as 16 partial sums on any processor."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = [types.Tuple([span, types.int64]) for span in signature.args]
        rows = [
            _Matrix(context, builder, kind, context.make_tuple(builder, kind, [span, INT(0)]))
            for kind, span in zip(kinds, values, strict=True)
        ]
        length, size = unpack(builder, values[0])[1], 16
        whole = _covered(builder, INT(0), length, size)

        def terms(size: int, index: Any) -> list[Any]:
            return [[row.load(0, index, size) for row in rows]]

        zero = ir.VectorType(rows[0].number, size)(None)
        (total,) = _sums(builder, [zero], (INT(0), whole, size), partial(terms, size))
        while size := size // 2:
            halves = (list(range(start, start + size)) for start in (0, size))
            total = builder.fadd(*(shuffle(builder, total, total, half) for half in halves))
        (total,) = _sums(builder, [total], (whole, length, 1), partial(terms, 1))
        return builder.extract_element(total, cgutils.int32_t(0))

    return left.dtype(left, right), emit


@intrinsic
def strip_width(typing: Any) -> Any:
    """Return the columns of float32 in the widest tile of many rows."""
    return types.int64(), lambda context, *_: INT(64 if _has_avx512(context) else 16)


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
