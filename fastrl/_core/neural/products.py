"""The one matrix product that the forward pass, the backward pass and the update all use."""

from typing import Any

from fastrl._core.compiler import rule
from fastrl._core.instructions import rounded_like
from fastrl._core.neural.vectors import BLOCK, accumulate, add_dots, add_product, copy_block
from fastrl._core.spans import Span, window

PANEL_DEPTH, PANEL_WIDTH = 256, 16  # 16 KiB of float32, half of a first-level cache
_CACHED = 2**13  # numbers; a larger right-hand matrix is worth copying into panels
_MANY_ROWS, _FEW_ROWS = 24, 3


def multiply(out: Any, base: Any, left: Any, right: Any, shape: Any, panel: Span) -> float:
    """Set `out` = `base` + `left` `right`. The arguments are those of `add_product`, but `right`
    has both strides. It or `left`, not both, may be transposed.

    `base` may be `out`, or one row with a stride of 0.
    """
    n_rows, n_columns, depth = shape
    transposed = right[2] != 1
    if transposed and n_rows <= _FEW_ROWS and n_columns % BLOCK == 0 == depth % BLOCK:
        add_dots(out, base, (left[0], left[1]), (right[0], right[2]), shape)
        return 0.0
    in_panels = transposed or (n_rows >= _MANY_ROWS and n_columns * depth > _CACHED)
    top = 0
    while top < depth:
        height = min(PANEL_DEPTH, depth - top) if in_panels else depth
        first = 0
        while first < n_columns:
            width = min(PANEL_WIDTH, n_columns - first) if in_panels else n_columns
            factor = _from(right[0], top * right[1] + first * right[2]), right[1]
            if in_panels:
                _fill_panel(panel, factor[0], right[1], right[2], height, width)
                factor = panel, PANEL_WIDTH
            start = out if top else base
            add_product(
                (_from(out[0], first), out[1]),
                (_from(start[0], first), start[1]),
                (_from(left[0], top * left[2]), left[1], left[2]),
                factor,
                (n_rows, width, height),
            )
            first += width
        top += height
    return 0.0


@rule
def sum_of_squares(values: Span) -> float:
    total = rounded_like(values, 0.0)
    for index in range(len(values)):
        total = accumulate(total, values[index], values[index])
    return total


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
