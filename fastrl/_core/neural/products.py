"""The matrix products of the forward pass, the backward pass and the update."""

import functools
from typing import Any

from numba import int64, types

from fastrl._core.compiler import rule
from fastrl._core.instructions import rounded_like
from fastrl._core.neural.routines import call_routine, routine
from fastrl._core.neural.vectors import (
    BLOCK,
    STRIP,
    accumulate,
    add_chosen,
    add_dots,
    add_outer,
    add_product,
    copy_block,
    one_at_a_time,
)
from fastrl._core.parts import Part
from fastrl._core.rows import bits_reaching
from fastrl._core.spans import Span, SpanType, window

PANEL_DEPTH, PANEL_WIDTH = 256, 16  # 16 KiB of float32, half of a first-level cache
_CACHED = 2**13  # numbers; a larger right-hand matrix is worth copying into panels
_MANY_ROWS, _FEW_ROWS = 24, 3
_LEAST_POSITIVE = 2.0**-149  # in float32


def in_tiles(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_product` as a routine."""
    add_product(out, base, left, right, shape)
    return 0.0


def in_strips(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_outer` as a routine."""
    add_outer(out, base, left, right, shape)
    return 0.0


def in_dots(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_dots` as a routine."""
    add_dots(out, base, left, right, shape)
    return 0.0


def in_sparse_rows(out: Any, base: Any, left: Any, right: Any, shape: Any) -> float:
    """`add_product` that passes over the zeros of a `left` with no negatives, at most 64 wide."""
    n_rows, n_columns, depth = shape
    least = rounded_like(left[0], _LEAST_POSITIVE)
    upcoming = bits_reaching(window(left[0], 0, depth), None, least)
    for row in range(n_rows):
        # Looking a row ahead lets the processor learn sooner where each loop ends.
        chosen, following = upcoming, min(row + 1, n_rows - 1) * left[1]
        upcoming = bits_reaching(window(left[0], following, depth), None, least)
        for first in range(0, n_columns, STRIP):
            sums = _from(out[0], row * out[1] + first), _from(base[0], row * base[1] + first)
            factors = (_from(left[0], row * left[1]), 0), (_from(right[0], first), right[1])
            add_chosen((sums[0], 0), (sums[1], 0), *factors, chosen)
    return 0.0


def in_panels(
    out: Any, base: Any, left: Any, right: Any, shape: Any, tiles: int, panel: Span
) -> float:
    """`add_product` for a `right` that is transposed or large: it is copied a panel at a time."""
    n_rows, n_columns, depth = shape
    for top in range(0, depth, PANEL_DEPTH):
        for first in range(0, n_columns, PANEL_WIDTH):
            height, width = min(PANEL_DEPTH, depth - top), min(PANEL_WIDTH, n_columns - first)
            source = _from(right[0], top * right[1] + first * right[2])
            _fill_panel(panel, source, right[1], right[2], height, width)
            start = out if top else base
            sums = (_from(out[0], first), out[1]), (_from(start[0], first), start[1])
            factors = (_from(left[0], top * left[2]), left[1], left[2]), (panel, PANEL_WIDTH)
            call_routine(tiles, (*sums, *factors, (n_rows, width, height)))
    return 0.0


class Products(Part):
    """Each method sets `out` = `base` + a product, for a `shape` of rows, columns and inner size.

    `base` may be `out`, or one row with a stride of 0. `panel` is scratch.
    """

    tiles: int
    strips: int
    dots: int
    sparse_rows: int  # 0 in float64, whose sums would not fit in registers
    panels: int

    def plain(self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span) -> None:
        """`left` `right`, where only `left` has both strides."""
        if shape[2] == 1:
            call_routine(self.strips, (out, base, left, right, shape))
        elif shape[0] >= _MANY_ROWS and shape[1] * shape[2] > _CACHED:
            strided = right[0], right[1], 1
            call_routine(self.panels, (out, base, left, strided, shape, self.tiles, panel))
        else:
            call_routine(self.tiles, (out, base, left, right, shape))

    def rectified(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span
    ) -> None:
        """`plain` for the outputs of ReLU, of which about half are zero: 25% less time."""
        _, n_columns, depth = shape
        suits = depth <= 64 and n_columns % STRIP == 0 and n_columns * depth <= _CACHED
        if self.sparse_rows and suits:
            call_routine(self.sparse_rows, (out, base, (left[0], left[1]), right, shape))
        else:
            self.plain(out, base, left, right, shape, panel)

    def transposed(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span
    ) -> None:
        """`left` `right`ᵀ, where all are dense."""
        n_rows, n_columns, depth = shape
        if n_rows <= _FEW_ROWS and n_columns % BLOCK == 0 and depth % BLOCK == 0:
            call_routine(self.dots, (out, base, left, right, shape))
        elif n_rows == 1 and depth < BLOCK:
            _add_columns(out[0], base[0], left[0], right, n_columns, depth)
        elif n_rows == 1:  # a row is also a column, so this is `right` `left`ᵀ
            swapped = (right[0], right[1], 1), (left[0], 1)
            call_routine(self.tiles, ((out[0], 1), (base[0], 1), *swapped, (n_columns, 1, depth)))
        else:
            factors = (left[0], left[1], 1), (right[0], 1, right[1])
            call_routine(self.panels, (out, base, *factors, shape, self.tiles, panel))


@functools.cache
def products(dtype: str) -> Products:
    """Compile or load the routines for one type of number."""
    span, shape = SpanType(getattr(types, dtype)), types.UniTuple(int64, 3)
    dense, strided = types.Tuple([span, int64]), types.Tuple([span, int64, int64])
    return Products(
        routine(in_tiles, dense, dense, strided, dense, shape),
        routine(in_strips, dense, dense, strided, dense, shape),
        routine(in_dots, dense, dense, dense, dense, shape),
        routine(in_sparse_rows, dense, dense, dense, dense, shape) if dtype == "float32" else 0,
        routine(in_panels, dense, dense, strided, strided, shape, int64, span),
    )


@rule
def sum_of_squares(values: Span) -> float:
    total = rounded_like(values, 0.0)
    for index in range(len(values)):
        total = accumulate(total, values[index], values[index])
    return total


@rule
def _add_columns(out: Span, base: Span, shares: Span, matrix: Any, height: int, width: int) -> None:
    """Add up a share of each column. Of a last layer's slopes, usually one alone is not zero."""
    for row in range(height):
        out[row] = base[row]
    for column in range(width):
        share = shares[column]
        for row in range(height if share != 0 else 0):
            one_at_a_time()
            out[row] += share * matrix[0][row * matrix[1] + column]


@rule
def _from(span: Span, start: int) -> Span:
    return window(span, start, len(span) - start)


@rule
def _fill_panel(panel: Span, source: Span, down: int, along: int, height: int, width: int) -> None:
    done = 0
    if width == PANEL_WIDTH:
        done = height - height % BLOCK
        for row in range(0, done, BLOCK):
            for column in range(0, PANEL_WIDTH, BLOCK):
                corner = _from(panel, row * PANEL_WIDTH + column), PANEL_WIDTH
                block = _from(source, row * down + column * along)
                if along == 1:
                    copy_block(corner, (block, down), False)
                else:
                    copy_block(corner, (block, along), True)
    for row in range(done, height):
        for column in range(width):
            panel[row * PANEL_WIDTH + column] = source[row * down + column * along]
