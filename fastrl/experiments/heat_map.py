"""A sweep's scores over two options, as a picture."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl.agents import plotting
from fastrl.agents.schedules import Schedule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 10


def draw(
    ax: "Axes | None", settings: list[dict[str, Any]], scores: Any, x: Any, y: str, label: str
) -> "Axes":
    """Draw a cell for each pair of values, with the best score among the settings that have it."""
    if x == y:
        raise ValueError(f"x and y must name two options, got {x!r} twice")
    along, down = places(settings, "x", x), places(settings, "y", y)
    columns, rows = along[0], down[0]
    grid = np.full((rows.max() + 1, columns.max() + 1), np.nan)
    np.fmax.at(grid, (rows, columns), scores)
    ax = plotting.axes(ax)
    ax.figure.colorbar(ax.imshow(grid, origin="lower", aspect="auto"), ax=ax, label=label)
    for axis, (_, title, ticks) in (ax.xaxis, along), (ax.yaxis, down):
        every = -(-len(ticks) // _MOST_TICKS)
        axis.set_ticks(range(0, len(ticks), every), ticks[::every])
        axis.set_label_text(title)
    return ax


def places(settings: list[dict[str, Any]], argument: str, name: Any) -> tuple[Any, str, list[str]]:
    """Return each setting's position on the axis of an option, the axis's title, and its ticks.

    Numbers are sorted. Schedules that differ in one number stand for that number.
    """
    if not all(isinstance(name, str) and name in setting for setting in settings):
        raise ValueError(f"{argument} must name an option of every setting, got {name!r}")
    values = [setting[name] for setting in settings]
    if isinstance(values[0], Schedule) and len(set(map(type, values))) == 1:
        fields = [key for key in vars(values[0]) if len({repr(vars(v)[key]) for v in values}) > 1]
        if len(fields) == 1:
            name, values = f"{name}.{fields[0]}", [vars(value)[fields[0]] for value in values]
    if all(isinstance(value, numbers.Real) for value in values):
        distinct, positions = np.unique(values, return_inverse=True)
        for digits in range(3, 18):
            ticks = [f"{value:.{digits}g}" for value in distinct]
            if len(set(ticks)) == len(ticks):
                break
        return positions, name, ticks
    order = {text: index for index, text in enumerate(dict.fromkeys(map(str, values)))}
    return np.array([order[str(value)] for value in values]), name, list(order)
