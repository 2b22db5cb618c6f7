"""What a sweep returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrl.agents import curves
from fastrl.agents.running.job import Length
from fastrl.problems import checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVES = {"returns": np.float64, "lengths": np.float64, "other_clock": np.int64}
_MOST_LABELS = 10  # the colours of Matplotlib's cycle


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """The `History` of every run of a sweep. Arrays are `[setting, seed, point]`.

    A run's score is its mean return over the points in which an episode ended.
    """

    settings: list[dict[str, Any]]
    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    clock: str

    @classmethod
    def _from_curves(
        cls, settings: list[dict[str, Any]], length: Length, arrays: dict[str, Any]
    ) -> Self:
        other = arrays["other_clock"]
        own = np.broadcast_to(length.edges(), other.shape)
        steps, episodes = (own, other) if length.clock == "steps" else (other, own)
        return cls(settings, arrays["returns"], arrays["lengths"], steps, episodes, length.clock)

    @property
    def best(self) -> dict[str, Any]:
        """The setting with the highest mean score."""
        scores = self.summary()["mean"]
        if np.isnan(scores).all():
            raise ValueError("no episode ended in any run, so no setting is best")
        return dict(self.settings[int(np.nanargmax(scores))])

    def summary(self, confidence: float = 0.95, last: int | None = None) -> dict[str, Any]:
        """Return columns for `pandas.DataFrame`, a row a setting: its options, the `mean` score
        with a confidence interval from `low` to `high`, and the number of `runs` that scored.

        With `last`, only that many final points count.
        """
        returns = self.returns if last is None else self.returns[..., -checks.count("last", last) :]
        known = ~np.isnan(returns)
        with np.errstate(invalid="ignore"):
            scores = returns.sum(axis=-1, where=known) / known.sum(axis=-1)
        names = dict.fromkeys(name for setting in self.settings for name in setting)
        columns = {name: [setting.get(name) for setting in self.settings] for name in names}
        return columns | curves.interval(scores.T, confidence)

    def plot(self, ax: "Axes | None" = None, x: str | None = None) -> "Axes":
        """Draw each setting's learning curve or, against the numeric option `x`, its score.

        Bands and bars are 95% confidence intervals. Beyond the best ten, lines are grey and
        unlabelled. Needs Matplotlib.
        """
        if x is not None and not all(
            isinstance(each.get(x), int | float) for each in self.settings
        ):
            raise ValueError(f"x must name an option that is a number in every setting, got {x!r}")
        ax = curves.axes(ax)
        summary = self.summary()
        lines: dict[Any, list[int]] = {}
        for index in np.argsort(summary[x]) if x else range(len(self.settings)):
            lines.setdefault(_label(self.settings[index], but=x) if x else index, []).append(index)
        scores = np.nan_to_num(summary["mean"], nan=-np.inf)
        leaders = sorted(lines, key=lambda key: -scores[lines[key]].max())[:_MOST_LABELS]
        for key, rows in lines.items():
            label = _label(self.settings[rows[0]], but=x)
            if x is None:
                curve = curves.interval(self.returns[rows[0]], 0.95)
                curve[self.clock] = getattr(self, self.clock)[0, 0]
                places, means = curve[self.clock], curve["mean"]
            else:
                places, means = np.take(summary[x], rows), summary["mean"][rows]
            if key not in leaders:
                ax.plot(places, means, color="0.8", linewidth=0.5, zorder=0)
            elif x is None:
                curves.draw(ax, curve, self.clock, label)
            else:
                ax.errorbar(places, means, summary["high"][rows] - means, marker="o", label=label)
                ax.set(xlabel=x, ylabel="Mean return per episode")
        if x is not None and any(lines):
            ax.legend()
        return ax

    def __repr__(self) -> str:
        return f"SweepResult(shape={self.returns.shape}, clock={self.clock!r})"


def _label(setting: dict[str, Any], but: str | None = None) -> str | None:
    shown = {name: value for name, value in setting.items() if name != but}
    parts = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
    return ", ".join(parts) or None
