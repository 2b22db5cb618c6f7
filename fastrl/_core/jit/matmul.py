"""The matrix products of the forward pass, the backward pass and the update."""

import functools
from typing import Any

from numba import int64, types

from fastrl._core.jit.calls import call_routine, routine
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import rounded_like
from fastrl._core.jit.matmul_tiles import (
    BLOCK,
    STRIP,
    accumulate,
    add_chosen,
    add_dots,
    add_outer,
    add_product,
    copy_block,
    no_vectorize,
)
from fastrl._core.jit.parts import Part
from fastrl._core.jit.row_scan import bits_reaching
from fastrl._core.jit.spans import Span, SpanType, window

PANEL_DEPTH, PANEL_WIDTH = 256, 16  # 16 KiB of float32, half of a first-level cache
PANEL_SIZE = PANEL_DEPTH * PANEL_WIDTH
_CACHED = 2**13  # numbers; a larger right-hand matrix is worth copying into panels
MANY_ROWS, _FEW_ROWS = 24, 3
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


def in_sparse_rows(
    out: Any, base: Any, left: Any, right: Any, shape: Any, gates: Span[float]
) -> float:
    """`add_product` that passes over `left` wherever `gates`, of the same shape, is zero."""
    n_rows, n_columns, depth = shape
    least = rounded_like(gates, _LEAST_POSITIVE)
    upcoming = bits_reaching(window(gates, 0, depth), None, least)
    for row in range(n_rows):
        # Looking a row ahead lets the processor learn sooner where each loop ends.
        chosen, following = upcoming, min(row + 1, n_rows - 1) * left[1]
        upcoming = bits_reaching(window(gates, following, depth), None, least)
        for first in range(0, n_columns, STRIP):
            sums = _from(out[0], row * out[1] + first), _from(base[0], row * base[1] + first)
            factors = (_from(left[0], row * left[1]), 0), (_from(right[0], first), right[1])
            add_chosen((sums[0], 0), (sums[1], 0), *factors, chosen)
    return 0.0


def transpose(out: Span[float], source: Span[float], height: int, width: int) -> float:
    for row in range(0, height, BLOCK):
        for column in range(0, width, BLOCK):
            corner = _from(out, column * height + row), height
            copy_block(corner, (_from(source, row * width + column), width), True)
    return 0.0


def in_panels(
    out: Any, base: Any, left: Any, right: Any, shape: Any, tiles: int, panel: Span[float]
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
    """Each product sets `out` = `base` + a product, for a `shape` of rows, columns and inner size.

    `base` may be `out`, or one row with a stride of 0. `panel` is scratch.
    """

    tiles: int
    strips: int
    dots: int
    sparse_rows: int  # 0 in float64, whose sums would not fit in registers
    transpose: int
    panels: int

    def plain(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span[float]
    ) -> None:
        """`left` `right`, where only `left` has both strides."""
        if shape[2] == 1:
            call_routine(self.strips, (out, base, left, right, shape))
        elif shape[0] >= MANY_ROWS and shape[1] * shape[2] > _CACHED:
            strided = right[0], right[1], 1
            call_routine(self.panels, (out, base, left, strided, shape, self.tiles, panel))
        else:
            call_routine(self.tiles, (out, base, left, right, shape))

    def can_gate(self, shape: Any) -> bool:
        _, n_columns, depth = shape
        suits = depth <= 64 and n_columns % STRIP == 0 and n_columns * depth <= _CACHED
        return self.sparse_rows != 0 and suits

    def gated(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, gates: Span[float]
    ) -> None:
        """`left` `right`, all dense, where `left` is zero wherever ReLU's outputs `gates` are.

        About half of them are, and those terms are skipped. It needs `can_gate`. DQN on CartPole
        runs 1.15, 1.3 and 1.4 times as fast with two, three and four hidden layers of 64.
        """
        call_routine(self.sparse_rows, (out, base, left, right, shape, gates))

    def can_flip(self, height: int, width: int) -> bool:
        return height % BLOCK == 0 and width % BLOCK == 0 and height * width <= PANEL_SIZE

    def flip(
        self, matrix: Span[float], height: int, width: int, panel: Span[float]
    ) -> tuple[Span[float], int]:
        """Return a matrix transposed, in the panel. It needs `can_flip`."""
        call_routine(self.transpose, (panel, matrix, height, width))
        return panel, height

    def transposed(
        self, out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span[float]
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
    single = dtype == "float32"
    return Products(
        tiles=routine(in_tiles, dense, dense, strided, dense, shape),
        strips=routine(in_strips, dense, dense, strided, dense, shape),
        dots=routine(in_dots, dense, dense, dense, dense, shape),
        sparse_rows=routine(in_sparse_rows, dense, dense, dense, dense, shape, span)
        if single
        else 0,
        transpose=routine(transpose, span, span, int64, int64) if single else 0,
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
