"""What a call of `learn` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastrl.agents import curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    clock: str
    backend: str
    reason: str | None

    def summary(self, confidence: float = 0.95) -> dict[str, Any]:
        """Return columns for `pandas.DataFrame`: each point's clock and mean return over agents,
        with a confidence interval from `low` to `high`.
        """
        times = np.atleast_2d(getattr(self, self.clock))[0]
        return {self.clock: times, **curves.interval(np.atleast_2d(self.returns), confidence)}

    def plot(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw the mean return, in a 95% confidence band for a population. Needs Matplotlib."""
        return curves.draw(ax, self.summary(), self.clock, label)

    def __repr__(self) -> str:
        reason = f", reason={self.reason!r}" if self.reason else ""
        return f"History(shape={self.returns.shape}, backend={self.backend!r}{reason})"
