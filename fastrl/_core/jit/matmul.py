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
_MANY_ROWS, _FEW_ROWS = 24, 3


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


class Products(Part):
    """Each product sets `out` = `base` + a product, for a `shape` of rows, columns and inner size.

    `base` may be `out`, or one row with a stride of 0. `panel` is scratch.
    """

    tiles: int
    strips: int
    dots: int
    panels: int

    def plain(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span[float]
    ) -> None:
        """`left` `right`, where only `left` has both strides."""
        if shape[2] == 1:
            call_routine(self.strips, (out, base, left, right, shape))
        elif shape[0] >= _MANY_ROWS and shape[1] * shape[2] > _CACHED:
            strided = right[0], right[1], 1
            call_routine(self.panels, (out, base, left, strided, shape, self.tiles, panel))
        else:
            call_routine(self.tiles, (out, base, left, right, shape))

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
    return Products(
        tiles=routine(in_tiles, dense, dense, strided, dense, shape),
        strips=routine(in_strips, dense, dense, strided, dense, shape),
        dots=routine(in_dots, dense, dense, dense, shape),
        panels=routine(in_panels, dense, dense, strided, strided, shape, int64, span),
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
