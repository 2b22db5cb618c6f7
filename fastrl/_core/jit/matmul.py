"""The matrix products of the forward pass, the backward pass and the update."""

import functools
from typing import Any

from numba import int64, types

from fastrl._core.jit.calls import call_routine, routine
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import rounded_like
from fastrl._core.jit.matmul_tiles import (
    BLOCK,
    accumulate,
    add_outer,
    add_product,
    copy_block,
    no_vectorize,
    set_dots,
    strip_width,
)
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span, SpanType, window

PANEL_DEPTH = 256
PANEL_SIZE = PANEL_DEPTH * 64  # for the widest strip of any processor
_CACHED = 2**13  # numbers; a larger right-hand matrix is worth copying into panels
_MANY_ROWS, _FEW_ROWS, _FEW_COLUMNS = 24, 3, 5


def in_tiles(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_product` as a routine."""
    add_product(out, base, left, right, shape)
    return 0.0


def in_strips(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_outer` as a routine."""
    add_outer(out, base, left, right, shape)
    return 0.0


def in_dots(out: Any, left: Any, right: Any, shape: Any) -> float:
    """`set_dots` as a routine."""
    set_dots(out, left, right, shape)
    return 0.0


def in_panels(
    out: Any, base: Any, left: Any, right: Any, shape: Any, tiles: int, panel: Span[float]
) -> float:
    """`add_product` for a `right` that is transposed or large: it is copied a panel at a time."""
    n_rows, n_columns, depth = shape
    for top in range(0, depth, PANEL_DEPTH):
        for first in range(0, n_columns, strip_width()):
            height, width = min(PANEL_DEPTH, depth - top), min(strip_width(), n_columns - first)
            source = _from(right[0], top * right[1] + first * right[2])
            _fill_panel(panel, source, right[1], right[2], height, width)
            start = out if top else base
            sums = (_from(out[0], first), out[1]), (_from(start[0], first), start[1])
            factors = (_from(left[0], top * left[2]), left[1], left[2]), (panel, strip_width())
            call_routine(tiles, (*sums, *factors, (n_rows, width, height)))
    return 0.0


def in_columns(
    out: Any, base: Any, left: Any, right: Any, shape: Any, routines: Any, panel: Span[float]
) -> float:
    """`add_product` for too few columns to fill a vector, by way of the transposed product.

    With two columns this is three to four times as fast. One of `left`'s strides must be 1.
    """
    (n_rows, n_columns, depth), (tiles, dots) = shape, routines
    sums, rest = (panel, n_rows), _from(panel, n_rows * n_columns)
    flipped_shape = n_columns, n_rows, depth
    if left[2] == 1:
        for column in range(n_columns):
            for inner in range(depth):
                no_vectorize()
                rest[column * depth + inner] = right[0][inner * right[1] + column]
        call_routine(dots, (sums, (rest, depth), (left[0], left[1]), flipped_shape))
    else:
        for row in range(n_rows):
            rest[row] = 0.0
        factors = (right[0], 1, right[1]), (left[0], left[2])
        call_routine(tiles, (sums, (rest, 0), *factors, flipped_shape))
    for column in range(n_columns):
        for row in range(n_rows):
            no_vectorize()
            start = base[0][row * base[1] + column]
            out[0][row * out[1] + column] = start + panel[column * n_rows + row]
    return 0.0


class Products(Part):
    """Each product sets `out` = `base` + a product, for a `shape` of rows, columns and inner size.

    `base` may be `out`, or one row with a stride of 0. `panel` is scratch.
    """

    tiles: int
    strips: int
    dots: int
    panels: int
    columns: int

    def plain(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span[float]
    ) -> None:
        """`left` `right`, where only `left` has both strides."""
        n_rows, n_columns, depth = shape
        narrow = n_columns <= _FEW_COLUMNS and n_rows >= _MANY_ROWS and depth >= _MANY_ROWS
        if depth == 1:
            call_routine(self.strips, (out, base, left, right, shape))
        elif narrow and (n_columns + 1) * (n_rows + depth) <= PANEL_SIZE:
            routines = self.tiles, self.dots
            call_routine(self.columns, (out, base, left, right, shape, routines, panel))
        elif n_rows >= _MANY_ROWS and n_columns * depth > _CACHED:
            strided = right[0], right[1], 1
            call_routine(self.panels, (out, base, left, strided, shape, self.tiles, panel))
        else:
            call_routine(self.tiles, (out, base, left, right, shape))

    def scaled_row(
        self, out: Span[float], base: Span[float], factor: Span[float], row: Span[float]
    ) -> None:
        """`factor`[0] `row`."""
        shape = 1, len(row), 1
        call_routine(self.strips, ((out, 0), (base, 0), (factor, 0, 0), (row, 0), shape))

    def transposed(
        self, out: Any, zeros: Any, left: Any, right: Any, shape: Any, panel: Span[float]
    ) -> None:
        """`left` `right`ᵀ, where all are dense and the base is `zeros`."""
        n_rows, n_columns, depth = shape
        if n_rows <= _FEW_ROWS and n_columns >= BLOCK and depth >= BLOCK:
            call_routine(self.dots, (out, left, right, shape))
        elif n_rows == 1:
            _add_columns(out[0], zeros[0], left[0], right, n_columns, depth)
        else:
            factors = (left[0], left[1], 1), (right[0], 1, right[1])
            call_routine(self.panels, (out, zeros, *factors, shape, self.tiles, panel))


@functools.cache
def products(dtype: str) -> Products:
    """Compile or load the routines for one type of number."""
    span, shape = SpanType(getattr(types, dtype)), types.UniTuple(int64, 3)
    dense, strided = types.Tuple([span, int64]), types.Tuple([span, int64, int64])
    pair = types.UniTuple(int64, 2)
    return Products(
        tiles=routine(in_tiles, dense, dense, strided, dense, shape),
        strips=routine(in_strips, dense, dense, strided, dense, shape),
        dots=routine(in_dots, dense, dense, dense, shape),
        panels=routine(in_panels, dense, dense, strided, strided, shape, int64, span),
        columns=routine(in_columns, dense, dense, strided, dense, shape, pair, span),
    )


@rule
def sum_of_squares(values: Span[float]) -> float:
    total = rounded_like(values, 0.0)
    for index in range(len(values)):
        total = accumulate(total, values[index], values[index])
    return total


@rule
def _add_columns(
    out: Span[float], base: Span[float], shares: Span[float], matrix: Any, height: int, width: int
) -> None:
    """Add up a share of each column. Of a last layer's gradients, usually all but one are 0."""
    for row in range(height):
        out[row] = base[row]
    for column in range(width):
        share = shares[column]
        for row in range(height if share != 0 else 0):
            no_vectorize()
            out[row] += share * matrix[0][row * matrix[1] + column]


@rule
def _from(span: Span[Any], start: int) -> Span[float]:
    return window(span, start, len(span) - start)


@rule
def _fill_panel(
    panel: Span[float], source: Span[float], down: int, along: int, height: int, width: int
) -> None:
    if height < BLOCK or width < BLOCK:
        for row in range(height):
            for column in range(width):
                no_vectorize()
                panel[row * strip_width() + column] = source[row * down + column * along]
        return
    for top in range(0, height, BLOCK):
        for first in range(0, width, BLOCK):
            row, column = min(top, height - BLOCK), min(first, width - BLOCK)  # the last overlap
            corner = _from(panel, row * strip_width() + column), strip_width()
            block = _from(source, row * down + column * along)
            if along == 1:
                copy_block(corner, (block, down), False)
            else:
                copy_block(corner, (block, along), True)
