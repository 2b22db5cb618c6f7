"""A picture of a grid world's values and policy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._common import checks
from fastrl.agents import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UP, _RIGHT, _DOWN, _LEFT = (-1, 0), (0, 1), (1, 0), (0, -1)


def plot_grid(
    source: Any,
    world: Any,
    ax: Axes | None = None,
    moves: Sequence[tuple[int, int]] | None = None,
) -> Axes:
    """Colour each cell by its value, and point an arrow along its greedy action. Needs Matplotlib.

    Args:
        source: A lone tabular agent, or what a planner returned.
        world: A FrozenLake or CliffWalking env, or `(rows, columns)` for states in reading order.
        ax: The Matplotlib Axes to draw on; by default those of a new figure.
        moves: Each action's step as (rows down, columns right). By default they are the env's, or
            else up, right, down, left.

    Returns:
        The Axes.

    Raises:
        TypeError: If `source` has no table, or `world` is not a grid.
        ValueError: If the table or `moves` does not fit the grid.
        ImportError: If Matplotlib is not installed.
    """
    tiles, usual_moves = _layout(world)
    if not (hasattr(source, "q") and hasattr(source, "policy")):
        raise TypeError(f"source must be a tabular agent or a planner's result, got {source!r:.80}")
    q, policy = source.q, source.policy
    if q.shape[:-1] != (tiles.size,):
        raise ValueError(
            f"a grid of {tiles.shape} needs one table of {tiles.size} rows, got {q.shape}"
        )
    steps = checks.finite("moves", usual_moves if moves is None else moves)
    if steps.shape != (q.shape[1], 2):
        raise ValueError(f"moves must have shape ({q.shape[1]}, 2), got {steps.shape}")

    ends = np.isin(tiles, ["H", "C", "G"])
    values = q[np.arange(len(q)), policy].reshape(tiles.shape)
    ax = plotting.axes(ax)
    ax.set(facecolor="0.85", xticks=[], yticks=[])
    image = ax.imshow(np.ma.masked_invalid(np.where(ends, np.nan, values)), cmap="YlGnBu_r")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.02, 0, 0.03, 1)), label="Value")

    # A row of equal values has no preference to show.
    rows, columns = np.nonzero(~ends & (q.min(axis=1) < q.max(axis=1)).reshape(tiles.shape))
    down, right = 0.6 * steps[policy.reshape(tiles.shape)[rows, columns]].T
    arrows: dict[str, Any] = {
        "angles": "xy",
        "scale_units": "xy",
        "scale": 1,
        "units": "xy",
        "width": 0.07,
    }
    arrows |= {"color": "white", "edgecolor": "black", "linewidth": 0.5, "pivot": "middle"}
    if len(rows):
        ax.quiver(columns, rows, right, down, **arrows)
    if tiles.size <= 1024:
        for row, column in np.argwhere(ends):
            ax.text(column, row, tiles[row, column], ha="center", va="center")
    return ax


def _layout(world: Any) -> tuple[Any, Any]:
    """Return a letter for each cell (hole, cliff, goal or other), and the actions' moves."""
    base, clockwise = getattr(world, "unwrapped", world), (_UP, _RIGHT, _DOWN, _LEFT)
    if hasattr(base, "nrow") and hasattr(base, "desc"):
        return np.asarray(base.desc).astype(str), (_LEFT, _DOWN, _RIGHT, _UP)
    if hasattr(base, "_cliff"):
        tiles = np.where(base._cliff, "C", "")
        tiles[-1, -1] = "G"
        return tiles, clockwise
    if not (isinstance(world, tuple | list) and len(world) == 2):
        raise TypeError(
            f"world must be FrozenLake, CliffWalking or (rows, columns), got {world!r:.80}"
        )
    return np.full([checks.count("world", size, most=2**15) for size in world], ""), clockwise
