"""What a sweep returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.agents import plotting
from fastrl.agents.history import Measure
from fastrl.backends.job import Length

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVES = {"returns": float, "lengths": float, "reward_rate": float, "other_clock": np.int64}
_MOST_LABELS = 10  # the colours of Matplotlib's cycle
_FAINT: dict[str, Any] = {"color": "0.8", "linewidth": 0.5, "zorder": 0}


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """The `History` of every run of a sweep, as arrays `[setting, seed, point]`.

    A run's score is its mean return while it learned. But if some run ended no episode in the
    points that count, or none in its second half, all are scored by their reward a step.

    Attributes:
        settings: The options of each setting, in the order of the first axis.
        returns: The mean undiscounted return in each point; NaN where no episode ended.
        lengths: The mean number of steps in an episode, likewise.
        steps: The steps taken by the end of each point.
        episodes: The episodes finished by the end of each point.
        clock: "steps" or "episodes", whichever the runs were measured in.
        reward_rate: The mean reward of a step in each point, in unfinished episodes too.
        greedy: `[setting, seed]`, the mean return of each run's final greedy policy.
        agents: With `keep_agents=True`, each run's lone agent as `agents[setting][seed]`.
    """

    settings: list[dict[str, Any]]
    returns: NDArray[np.float64]
    lengths: NDArray[np.float64]
    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    clock: str
    reward_rate: NDArray[np.float64]
    greedy: NDArray[np.float64]
    agents: list[list[Any]] | None

    @classmethod
    def _from_arrays(
        cls,
        settings: list[dict[str, Any]],
        length: Length,
        arrays: dict[str, Any],
        agents: list[list[Any]] | None = None,
    ) -> Self:
        named = dict(arrays)
        other = named.pop("other_clock")
        own = np.broadcast_to(length.edges(), other.shape)
        named["steps"], named["episodes"] = (
            (own, other) if length.clock == "steps" else (other, own)
        )
        return cls(settings, clock=length.clock, agents=agents, **named)

    @property
    def best(self) -> dict[str, Any]:
        """The setting with the highest mean score while it learned."""
        scores = self._scores(self._measure(None), None)
        return dict(self.settings[int(np.argmax(scores.mean(axis=1)))])

    @property
    def best_greedy(self) -> dict[str, Any]:
        """The setting whose final greedy policies have the highest mean return.

        Raises:
            ValueError: If a setting's runs all come from a checkpoint of format 1.
        """
        if np.isnan(self.greedy).all(axis=1).any():
            raise ValueError(
                "runs from a checkpoint of format 1 have no greedy score; to do them again, "
                "repeat the sweep with keep_agents=True or another path"
            )
        return dict(self.settings[int(np.argmax(np.nanmean(self.greedy, axis=1)))])

    def summary(
        self, confidence: float = 0.95, last: int | None = None, measure: Measure | None = None
    ) -> dict[str, Any]:
        """Return columns for `pandas.DataFrame`, a row a setting.

        Args:
            confidence: The level of the intervals.
            last: Count only this many final points.
            measure: Score by "returns" or by "reward_rate", whatever the runs did.

        Returns:
            The options; the `mean` score, its interval from `low` to `high`, and the `runs` that it
            counts; the mean `reward_rate`; and the mean `greedy` score, from `greedy_low` to
            `greedy_high`. A summary that scores by reward rates says so in a column `measure`.

        Raises:
            ValueError: If `confidence` is not between 0 and 1, `last` is not a positive whole
                number, or `measure` is unknown.
        """
        measure = self._measure(measure, last)
        named = {} if measure == "returns" else {"measure": [measure] * len(self.settings)}
        names = dict.fromkeys(name for setting in self.settings for name in setting)
        columns = {name: [setting.get(name) for setting in self.settings] for name in names}
        greedy = plotting.interval(self.greedy.T, confidence)
        return {
            **columns,
            **plotting.interval(self._scores(measure, last).T, confidence),
            "reward_rate": plotting.interval(self._rates(last).T, confidence)["mean"],
            "greedy": greedy["mean"],
            "greedy_low": greedy["low"],
            "greedy_high": greedy["high"],
            **named,
        }

    def _is_endless(self, last: int | None = None) -> bool:
        """Say whether some run ended no episode in its second half, or in its `last` points."""
        second_half = self.returns[..., self.returns.shape[2] // 2 :]
        return bool(np.isnan(second_half[..., _final(last)]).all(axis=2).any())

    def _measure(self, asked: Measure | None, last: int | None = None) -> Measure:
        if asked is not None:
            checks.one_of("measure", asked, tuple(plotting.MEASURES))
            return asked
        known = not np.isnan(self.reward_rate).any()  # a checkpoint of format 1 may lack the rates
        return "reward_rate" if self._is_endless(last) and known else "returns"

    def _scores(self, measure: Measure, last: int | None) -> Any:
        if measure == "reward_rate":
            return self._rates(last)
        returns = self.returns[..., _final(last)]
        known = ~np.isnan(returns)
        with np.errstate(invalid="ignore"):
            return returns.sum(axis=-1, where=known) / known.sum(axis=-1)

    def _rates(self, last: int | None) -> Any:
        spans = np.diff(self.steps, prepend=0)[..., _final(last)]
        return np.average(self.reward_rate[..., _final(last)], axis=2, weights=spans)

    def plot(
        self, ax: Axes | None = None, x: str | None = None, measure: Measure | None = None
    ) -> Axes:
        """Draw each setting's learning curve, or its score against one option.

        Bands and bars are 95% confidence intervals. Beyond the best ten, lines are grey and
        unlabelled.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.
            x: The name of a numeric option, to draw scores against it.
            measure: As in `summary`.

        Returns:
            The Axes.

        Raises:
            ValueError: If `x` is not a number in every setting.
            ImportError: If Matplotlib is not installed.
        """
        if x is not None and not all(
            isinstance(each.get(x), int | float) for each in self.settings
        ):
            raise ValueError(f"x must name an option that is a number in every setting, got {x!r}")
        measure = self._measure(measure)
        ax = plotting.axes(ax)
        if x is None:
            self._draw_curves(ax, measure)
        else:
            self._draw_scores(ax, x, measure)
        return ax

    def _draw_curves(self, ax: Axes, measure: Measure) -> None:
        times = getattr(self, self.clock)[0, 0]
        leaders = _leaders(self.summary(measure=measure)["mean"])
        for index, setting in enumerate(self.settings):
            curve = plotting.interval(getattr(self, measure)[index], 0.95)
            if index in leaders:
                plotting.draw(ax, {self.clock: times} | curve, self.clock, _label(setting), measure)
            else:
                ax.plot(times, curve["mean"], **_FAINT)

    def _draw_scores(self, ax: Axes, x: str, measure: Measure) -> None:
        summary = self.summary(measure=measure)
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
        ax.set(xlabel=x, ylabel=f"Mean {plotting.MEASURES[measure].lower()}")
        if any(lines):
            ax.legend()

    def __repr__(self) -> str:
        return f"SweepResult(shape={self.returns.shape}, clock={self.clock!r})"


def _final(last: int | None) -> slice:
    return slice(None if last is None else -checks.count("last", last), None)


def _leaders(scores: Any) -> Any:
    """Return the positions of the best few scores. NaN sorts last."""
    return np.argsort(np.negative(scores), kind="stable")[:_MOST_LABELS]


def _label(setting: dict[str, Any], but: str | None = None) -> str | None:
    shown = {name: value for name, value in setting.items() if name != but}
    parts = (f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in shown.items())
    return ", ".join(parts) or None
