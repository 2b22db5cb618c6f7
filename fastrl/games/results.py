"""What `play` returns, and the analyses that follow from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._common import checks
from fastrl.agents import plotting
from fastrl.agents.allowed import LARGEST_SEED, Flag, Range
from fastrl.agents.base import Agent
from fastrl.games import analysis
from fastrl.games.analysis import ImpulseResponse, LongRun, Regret
from fastrl.games.game import Game
from fastrl.games.matches import Sessions
from fastrl.games.paths import Paths, Place
from fastrl.games.strategies import Strategy, strategies_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class PlayResult:
    """How each session of a game went.

    The analyses take the agents' greedy policies as they were when `play` returned, and fixed
    policies as they were given. They need a game with tables.

    Attributes:
        steps: `[session]`, the steps of the game that were played.
        episodes: `[session]`, the episodes that were finished.
        converged: `[session]`, whether `until_stable` was met.
        state: `[session]`, the last state; None for a PettingZoo env that is not compiled.
        rewards: `[session, player, point]`, the mean reward of a step in each point; NaN in the
            points after a session has stopped.
        clock: "steps" or "episodes", whichever the run was measured in.
        edges: `[point]`, that clock at the end of each point.
    """

    steps: NDArray[np.int64]
    episodes: NDArray[np.int64]
    converged: NDArray[np.bool_]
    state: NDArray[np.int64] | None
    rewards: NDArray[np.float64]
    clock: str
    edges: NDArray[np.int64]
    _game: Game = field(kw_only=True)
    _place: Place = field(kw_only=True)
    _strategies: list[Strategy] = field(kw_only=True)
    _gammas: list[Any] = field(kw_only=True)  # None for a fixed policy

    @classmethod
    def _of(cls, game: Game, sessions: Sessions) -> Self:
        records, lineup, tables = sessions.records, sessions.roles.lineup, game._tables
        ages = records["age"] * bool(tables and tables.time_limit)
        return cls(
            steps=records["steps"].copy(),
            episodes=records["episodes"].copy(),
            converged=records["converged"].copy(),
            state=records["state"].copy() if tables else None,
            rewards=sessions.rewards,
            clock=sessions.terms.length.clock,
            edges=sessions.terms.length.edges(),
            _game=game,
            _place=Place(np.arange(len(records)), records["state"].copy(), ages),
            _strategies=strategies_of(lineup, tables) if tables else [],
            _gammas=[each.gamma if isinstance(each, Agent) else None for each in lineup.players],
        )

    def long_run(self) -> LongRun:
        """Work out where greedy play from the last state leads, exactly.

        Where an episode ends, play goes on from the game's start.

        Returns:
            A `LongRun`, with `rewards[session, player]` and `period[session]`.

        Raises:
            TypeError: The game is a PettingZoo env that is not compiled.
        """
        return analysis.long_run(self._paths("long_run"), self._place, self._game.names)

    def impulse_response(
        self, player: Any = 0, action: ArrayLike | None = None, steps: int = 25, *, seed: int = 0
    ) -> ImpulseResponse:
        """Force one move on a player, and follow greedy play from there.

        The move is step 0. It is made at the player's first turn on the limit cycle, or where
        there is chance, at its first turn from the last state.

        Args:
            player: The number or name of the player who deviates.
            action: The number of its action, or one for each session. By default it is the one
                that pays most in that step, against what the others do.
            steps: The steps to follow, that of the deviation included.
            seed: For a game or a policy with chance, of which each session follows one path.

        Returns:
            An `ImpulseResponse`, with `actions` and `rewards` as `[session, step, player]`.

        Raises:
            ValueError: There is no such `player`, it never gets a turn, or `action` is illegal.
            TypeError: The game is a PettingZoo env that is not compiled.
        """
        paths = self._paths("impulse_response", checks.count("seed", seed, 0, LARGEST_SEED))
        index, count = self._game._index(player), checks.count("steps", steps)
        if action is not None:
            action = checks.indices("action", action, self._game.n_actions[index])
            if action.shape not in ((), self.steps.shape):
                raise ValueError(
                    f"action must be one action, or one for each session {self.steps.shape}, got "
                    f"shape {action.shape}"
                )
        return analysis.impulse_response(paths, self._place, self._game.names, index, action, count)

    def regret(self, gamma: float | None = None, *, one_step: bool = False) -> Regret:
        """Find what each player could gain by a best response to the others, by policy iteration.

        A player that sees less than the state is held to its observation if that tells it all
        that its history could, as with private values that are drawn afresh. Otherwise the best
        response sees the state, and the gain is an upper bound. A time limit is ignored.

        Args:
            gamma: The discount. By default it is each agent's own, and for a fixed policy that of
                the first agent.
            one_step: Allow only one move to be changed, after which the player returns to its
                policy. A best response may gain far more, by steering play off the path.

        Returns:
            A `Regret`, with `on_path` and `off_path` as `[session, player]`.

        Raises:
            ValueError: `gamma` is out of range, or is needed as no player is an agent, or is 1
                where play can earn for ever.
            TypeError: The game is a PettingZoo env that is not compiled.
            MemoryError: The result would not fit in memory.
        """
        paths, known = self._paths("regret"), [each for each in self._gammas if each is not None]
        one_step = Flag().checked("regret: one_step", one_step)
        if gamma is not None:
            gammas = [Range(0, 1).checked("regret: gamma", gamma, None)] * len(self._gammas)
        elif known:
            gammas = [known[0] if each is None else each for each in self._gammas]
        else:
            raise ValueError("regret needs gamma=, as no player is an agent with a discount")
        return analysis.regret(paths, self._place, gammas, one_step)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each player's reward a step: the mean over the sessions that were still playing.

        Args:
            ax: The Matplotlib Axes to draw on; by default those of a new figure.

        Returns:
            The Axes. Bands are 95% confidence intervals.

        Raises:
            ImportError: If Matplotlib is not installed.
        """
        ax = plotting.axes(ax)
        for player, label in enumerate(analysis.labels(self._game.names)):
            curve = {self.clock: self.edges} | plotting.interval(self.rewards[:, player], 0.95)
            plotting.draw(ax, curve, self.clock, label, "reward_rate")
        return ax

    def _paths(self, purpose: str, seed: int = 0) -> Paths:
        return Paths(self._game._require_tables(purpose), self._strategies, seed)

    def __repr__(self) -> str:
        return f"PlayResult(shape={self.rewards.shape}, converged={self.converged.sum()})"
