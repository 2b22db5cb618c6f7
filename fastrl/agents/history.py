"""What a call of `learn` returns."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastrl.agents import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Measure = Literal["returns", "reward_rate", "errors"]


@dataclass(frozen=True, eq=False, repr=False)
class History:
    """The learning curve of one call of `learn`. Arrays are `[point]`, or `[agent, point]`.

    A point is one episode, or the episodes that ended in an equal span of the run.

    Attributes:
        returns: The mean undiscounted return; NaN where no episode ended.
        lengths: The mean number of steps in an episode, likewise.
        steps: The steps taken in this call by the end of each point.
        episodes: The episodes finished in this call by the end of each point.
        clock: "steps" or "episodes", whichever the run was measured in.
        backend: "compiled", "python" or "cuda".
        reason: Why the env was stepped in Python, or None.
        errors: For a prediction agent on a table env, the root mean square value error at the
            end of each point; otherwise None.
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    clock: str
    backend: str
    reason: str | None
    _rates: NDArray[np.float64] | None = None  # where points cut through episodes
    errors: NDArray[np.float64] | None = None

    @functools.cached_property
    def reward_rate(self) -> NDArray[np.float64]:
        """The mean reward of a step in each point, in unfinished episodes too. It is never NaN."""
        return self.returns / self.lengths if self._rates is None else self._rates

    def summary(self, confidence: float = 0.95, measure: Measure | None = None) -> dict[str, Any]:
        """Return columns for `pandas.DataFrame`, with a row for each point.

        Args:
            confidence: The level of the interval.
            measure: "returns", "reward_rate" or "errors". By default the errors if there are any,
                or else the returns, unless some agent ended no episode.

        Returns:
            The clock, the `mean` over agents, its interval from `low` to `high`, and the `runs`
            that it counts. A summary of anything but returns says so in a column `measure`.

        Raises:
            ValueError: If `confidence` is not between 0 and 1, or `measure` is unknown.
        """
        measure = self._measure(measure)
        times, values = (np.atleast_2d(getattr(self, name)) for name in (self.clock, measure))
        named = {} if measure == "returns" else {"measure": np.full(times.shape[1], measure)}
        return {self.clock: times[0], **plotting.interval(values, confidence), **named}

    def plot(
        self, ax: Axes | None = None, label: str | None = None, measure: Measure | None = None
    ) -> Axes:
        """Draw the mean of `summary`, in a 95% confidence band for a population.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.
            label: The curve's name in the legend.
            measure: As in `summary`.

        Returns:
            The Axes.

        Raises:
            ImportError: If Matplotlib is not installed.
        """
        measure = self._measure(measure)
        return plotting.draw(ax, self.summary(measure=measure), self.clock, label, measure)

    def _measure(self, asked: Measure | None) -> Measure:
        if asked is not None:
            return plotting.checked_measure(asked, self.errors)
        if self.errors is not None:
            return "errors"
        return "returns" if self.episodes[..., -1].all() else "reward_rate"

    def __repr__(self) -> str:
        reason = f", reason={self.reason!r}" if self.reason else ""
        return f"History(shape={self.returns.shape}, backend={self.backend!r}{reason})"
