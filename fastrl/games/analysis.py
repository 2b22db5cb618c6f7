"""The analyses of learned play: its long run, its answer to a deviation, and its regret."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from fastrl._common import checks
from fastrl.agents import plotting
from fastrl.games import best_response
from fastrl.games.paths import Paths, Place
from fastrl.games.strategies import all_but, steps_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_WAIT = 10_000  # steps, for a player's turn, beyond the number of states


@dataclass(frozen=True, eq=False, repr=False)
class LongRun:
    """Where greedy play leads in each session.

    Attributes:
        rewards: `[session, player]`, the mean reward of a step of the game.
        period: `[session]`, the steps of the game in the limit cycle; 0 where chance allows none.
            If two players alternate, constant actions have period 2.
        frequencies: `[session, player, action]`, the share of each action among a player's moves.
    """

    rewards: NDArray[np.float64]
    period: NDArray[np.int64]
    frequencies: NDArray[np.float64]
    _paths: Paths = field(kw_only=True)
    _on_cycle: Place = field(kw_only=True)
    _names: tuple[Any, ...] = field(kw_only=True)

    def cycle(self, session: int = 0) -> NDArray[np.int64]:
        """Return the actions of one limit cycle.

        Args:
            session: The session, whose `period` must not be 0.

        Returns:
            `[step, player]`. A player that does not move has its standing action if the game is
            an alternating one, and otherwise -1.

        Raises:
            ValueError: There is no such session, or it has no cycle.
        """
        index = checks.count("session", session, 0, len(self.period) - 1)
        if not self.period[index]:
            raise ValueError(f"session {index} has no cycle, as chance affects its play")
        paths = Paths(self._paths.tables, self._paths.strategies)
        return _follow(paths, self._on_cycle.where([index]), int(self.period[index]))[0][0]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of each player's long-run reward, over the sessions.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.

        Returns:
            The Axes.

        Raises:
            ImportError: If Matplotlib is not installed.
        """
        ax = plotting.axes(ax)
        ax.hist(list(self.rewards.T), bins=_bins(self.rewards), label=labels(self._names))
        ax.set(xlabel="Long-run reward per step", ylabel="Sessions")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        return f"LongRun(sessions={len(self.period)}, mean_rewards={self.rewards.mean(axis=0)})"


@dataclass(frozen=True, eq=False, repr=False)
class ImpulseResponse:
    """Greedy play after one forced move, which is step 0.

    Attributes:
        actions: `[session, step, player]`. A player that does not move has its standing action if
            the game is an alternating one, and otherwise -1.
        rewards: `[session, step, player]`.
        baseline_actions: Like `actions`, had no move been forced.
        baseline_rewards: Like `rewards`, had no move been forced.
    """

    actions: NDArray[np.int64]
    rewards: NDArray[np.float64]
    baseline_actions: NDArray[np.int64]
    baseline_rewards: NDArray[np.float64]
    _names: tuple[Any, ...] = field(kw_only=True)

    def plot(
        self,
        ax: Axes | None = None,
        measure: Literal["actions", "rewards"] = "actions",
        values: Any = None,
    ) -> Axes:
        """Draw each player's mean path over the sessions, and dotted, its path with no deviation.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.
            measure: "actions" or "rewards".
            values: `[action]`, what each action stands for, such as a price; by default its number.

        Returns:
            The Axes. Bands are 95% confidence intervals.

        Raises:
            ValueError: `measure` is unknown, or `values` has too few entries.
            ImportError: If Matplotlib is not installed.
        """
        checks.one_of("measure", measure, ("actions", "rewards"))
        both: Any = np.stack([getattr(self, measure), getattr(self, f"baseline_{measure}")])
        if measure == "actions":
            scale = np.arange(both.max() + 1) if values is None else checks.finite("values", values)
            if scale.ndim != 1 or len(scale) <= both.max():
                raise ValueError(f"values must have a number for each action, got {scale.shape}")
            both = np.where(both < 0, np.nan, scale[both])
        ax, steps = plotting.axes(ax), np.arange(both.shape[2])
        for player, label in enumerate(labels(self._names)):
            forced, free = (plotting.interval(each[..., player], 0.95) for each in both)
            line = plotting.draw(ax, {"steps": steps} | forced, "steps", label).lines[-1]
            shown = free["runs"] > 0
            ax.plot(steps[shown], free["mean"][shown], ":", color=line.get_color())
        ax.set(xlabel="Steps since the deviation", ylabel=f"Mean {measure[:-1]}")
        return ax

    def __repr__(self) -> str:
        return f"ImpulseResponse(shape={self.actions.shape})"


@dataclass(frozen=True, eq=False, repr=False)
class Regret:
    """What each player could gain in discounted value, by a best response to the others.

    A session's play is a Nash equilibrium where `on_path` is 0 for all, up to rounding, and
    subgame perfect where `off_path` is too. With `one_step`, only the second still holds.

    Attributes:
        on_path: `[session, player]`, the largest gain among the states of the long run.
        off_path: `[session, player]`, the largest among the other states; 0 if there are none.
        gains: `[session, player, state]`, the gain from each state.
        values: `[session, player, state]`, the value of the player's own policy.
    """

    on_path: NDArray[np.float64]
    off_path: NDArray[np.float64]
    gains: NDArray[np.float64]
    values: NDArray[np.float64]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of the largest gain of any player, on and off the path.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.

        Returns:
            The Axes.

        Raises:
            ImportError: If Matplotlib is not installed.
        """
        ax, gains = plotting.axes(ax), [self.on_path.max(axis=1), self.off_path.max(axis=1)]
        ax.hist(gains, bins=_bins(np.array(gains)), label=["On the path", "Off the path"])
        ax.set(xlabel="Gain from a best response", ylabel="Sessions")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        means = f"on_path={self.on_path.mean():.3g}, off_path={self.off_path.mean():.3g}"
        return f"Regret(sessions={len(self.on_path)}, mean {means})"


def labels(names: tuple[Any, ...]) -> list[str]:
    return [name if isinstance(name, str) else f"Player {name}" for name in names]


def long_run(paths: Paths, start: Place, names: tuple[Any, ...]) -> LongRun:
    tables, count = paths.tables, len(start.states)
    rewards, periods = np.zeros((count, len(names))), np.zeros(count, np.int64)
    moves, on_cycle = np.zeros((*rewards.shape, max(tables.n_actions))), paths.settled(start)
    for sessions, states, shares in paths.visits(on_cycle, periods):
        if not paths.is_certain:
            on_cycle.states[sessions[0]] = states[0]
        steps = steps_from(tables, paths.strategies, sessions, states)
        weights = shares[steps.row] * steps.probability
        np.add.at(rewards, sessions[steps.row], weights[:, None] * tables.rewards[steps.outcome])
        for player, (strategy, views) in enumerate(
            zip(paths.strategies, tables.views, strict=True)
        ):
            chosen = strategy.table[sessions, views.of_state[states]]
            weights = shares * (tables.strides[player, states] > 0)
            if strategy.is_pure:
                np.add.at(moves[:, player], (sessions, chosen), weights)
            else:
                np.add.at(moves[:, player, : chosen.shape[1]], sessions, weights[:, None] * chosen)
    totals = moves.sum(axis=-1, keepdims=True)
    frequencies = moves / np.where(totals, totals, 1)
    return LongRun(rewards, periods, frequencies, _paths=paths, _on_cycle=on_cycle, _names=names)


def impulse_response(
    paths: Paths, start: Place, names: tuple[Any, ...], player: int, action: Any, steps: int
) -> ImpulseResponse:
    tables, count = paths.tables, len(start.states)
    checks.fits_in_memory(f"A response of {steps:,} steps", 32 * count * steps * len(names))
    place = paths.settled(start)
    waited = 0
    while (waiting := tables.strides[player, place.states] == 0).any():
        if (waited := waited + 1) > tables.n_states + _LONGEST_WAIT:
            raise ValueError(f"player {names[player]} gets no turn in session {waiting.argmax()}")
        paths.advance(place, waiting)

    views, legal = tables.views[player], np.ones((count, tables.n_actions[player]), bool)
    legal = legal if views.masks is None else views.masks[views.of_state[place.states]]
    if action is None:
        sessions, actions = np.nonzero(legal)
        states, others = place.states[sessions], all_but(player, paths.strategies)
        ways = steps_from(
            tables, others, sessions, states, actions * tables.strides[player, states]
        )
        paid = np.full(legal.shape, -np.inf)
        paid[legal] = np.bincount(ways.row, ways.probability * tables.rewards[ways.outcome, player])
        action = paid.argmax(axis=1)
    if not (allowed := legal[place.sessions, action]).all():
        session = allowed.argmin()
        raise ValueError(
            f"action is illegal in session {session}, in state {place.states[session]}"
        )
    baseline = _follow(paths.with_same_chance(), place, steps)
    return ImpulseResponse(*_follow(paths, place, steps, (player, action)), *baseline, _names=names)


def regret(paths: Paths, start: Place, gammas: list[Any], one_step: bool) -> Regret:
    tables, count = paths.tables, len(start.states)
    shape = count, len(gammas), tables.n_states
    checks.fits_in_memory(f"The regret of {count:,} sessions", 32 * math.prod(shape))
    values, gains = np.empty(shape), np.empty(shape)
    for player, gamma in enumerate(gammas):
        own, best = best_response.values(
            player, tables, paths.strategies, np.full(count, gamma), one_step
        )
        values[:, player] = own
        gains[:, player] = np.subtract(best, own, out=np.zeros_like(own), where=best != own)
    visited = np.zeros((count, 1, tables.n_states), bool)
    for sessions, states, _ in paths.visits(start, np.zeros(count, np.int64)):
        visited[sessions, 0, states] = True
    on_path, off_path = (gains.max(axis=2, where=each, initial=0) for each in (visited, ~visited))
    return Regret(on_path, off_path, gains, values)


def _follow(
    paths: Paths, place: Place, steps: int, forced: tuple[int, Any] | None = None
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return actions and rewards `[session, step, player]`. One first move may be `forced`."""
    tables = paths.tables
    shape = len(place.states), steps, len(tables.n_actions)
    shown, rewards = np.empty(shape, np.int64), np.empty(shape)
    for step in range(steps):
        actions = paths.actions(place)
        if forced and step == 0:
            actions[:, forced[0]] = forced[1]
        resting = -1 if tables.standing is None else tables.standing[:, place.states].T
        shown[:, step] = np.where(tables.strides[:, place.states].T, actions, resting)
        place, outcomes = paths.step(place, actions)
        rewards[:, step] = tables.rewards[outcomes]
    return shown, rewards


def _bins(values: Any) -> Any:
    """Return the edges of a histogram, even of values that only rounding tells apart."""
    low, high = values.min(), values.max()
    margin = 0.5 * (high - low < 1e-9 * max(1, abs(high))) * max(1, abs(high))
    return np.linspace(low - margin, high + margin, 21)
