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
_FAINT: dict[str, Any] = {"color": "0.8", "linewidth": 0.5, "zorder": 0}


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
        if x is None:
            self._draw_curves(ax)
        else:
            self._draw_scores(ax, x)
        return ax

    def _draw_curves(self, ax: "Axes") -> None:
        times, leaders = getattr(self, self.clock)[0, 0], _leaders(self.summary()["mean"])
        for index, (setting, returns) in enumerate(zip(self.settings, self.returns, strict=True)):
            curve = curves.interval(returns, 0.95)
            if index in leaders:
                curves.draw(ax, {self.clock: times} | curve, self.clock, _label(setting))
            else:
                ax.plot(times, curve["mean"], **_FAINT)

    def _draw_scores(self, ax: "Axes", x: str) -> None:
        summary = self.summary()
        lines: dict[str | None, list[int]] = {}
        for index in np.argsort(summary[x]):
            lines.setdefault(_label(self.settings[index], but=x), []).append(index)
        leaders = _leaders([np.fmax.reduce(summary["mean"][rows]) for rows in lines.values()])
        for index, (label, rows) in enumerate(lines.items()):
            places, means = np.take(summary[x], rows), summary["mean"][rows]
            if index in leaders:
                ax.errorbar(places, means, summary["high"][rows] - means, marker="o", label=label)
            else:
                ax.plot(places, means, **_FAINT)
        ax.set(xlabel=x, ylabel="Mean return per episode")
        if any(lines):
            ax.legend()

    def __repr__(self) -> str:
        return f"SweepResult(shape={self.returns.shape}, clock={self.clock!r})"


def _leaders(scores: Any) -> Any:
    """Return the positions of the best few scores. NaN sorts last."""
    return np.argsort(np.negative(scores), kind="stable")[:_MOST_LABELS]


def _label(setting: dict[str, Any], but: str | None = None) -> str | None:
    shown = {name: value for name, value in setting.items() if name != but}
    parts = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
    return ", ".join(parts) or None
