"""`play`: training the players of a game."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._common import checks
from fastrl._common.gym_audit import NotCompilable
from fastrl._common.progress import progress_bar
from fastrl.agents.allowed import LARGEST_SEED
from fastrl.agents.base import Backend
from fastrl.backends.job import length_of
from fastrl.backends.select import BACKENDS, thread_count
from fastrl.games.game import Game
from fastrl.games.lineup import Lineup
from fastrl.games.matches import OnTables, Sessions, Terms
from fastrl.games.results import PlayResult
from fastrl.games.seating import Roles
from fastrl.games.stepped import OnEnvs


def play(
    game: Game,
    players: Any,
    steps: float | None = None,
    *,
    episodes: float | None = None,
    until_stable: float | None = None,
    counterfactual: ArrayLike = False,
    learn: ArrayLike = True,
    start: ArrayLike | None = None,
    seed: int | None = None,
    points: int | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> PlayResult:
    """Let agents learn by playing one another, in one session for each agent of their populations.

    A player's transition runs from one of its moves to its next, or to the end of the episode.
    It earns r₁ + γ r₂ + … over those k steps of the game, and discounts the next value by γᵏ. A
    player's schedules count its own moves.

    Session j depends on agent j of each population alone. Players never share a random stream,
    even with equal seeds. After Ctrl-C the agents keep what they have learned.

    Args:
        game: A `Game`.
        players: One for each player, as a list or as a dict by name. Each is an agent or a
            population, or a fixed policy: actions `[observation]` or probabilities
            `[observation, action]`, which may have a first axis for the sessions. An agent may
            have several seats, and one agent in place of the list has them all.
        steps: The most steps of the game in each session, such as `1e8`.
        episodes: The most episodes, in place of `steps`.
        until_stable: Stop a session once no learner's greedy policy has changed for this many
            steps of the game.
        counterfactual: Update all of a player's actions at each step, from the values before it,
            with what each would have earned. One flag, or one for each player.
        learn: One flag, or one for each player. An agent that does not learn plays greedily, and
            is left as it was.
        start: The first state, or one for each session, in place of the game's own.
        seed: For the chance of the game and of fixed policies. Without it, that depends on the
            agents' states alone, or is drawn afresh if there is no agent.
        points: The length of the history: by default 100 for `steps`, else one an episode.
        backend: "auto" runs tables compiled, and steps a PettingZoo env in Python. "compiled"
            compiles such an env first. Games do not run on "cuda".
        threads: By default, the cores that this process may use.
        progress: Show a progress bar if the run lasts.

    Returns:
        A `PlayResult`, whose arrays have a first axis for the sessions.

    Raises:
        TypeError: Unless exactly one of `steps` and `episodes` is given; or if a player cannot
            do what `until_stable` or `counterfactual` asks.
        ValueError: If a player does not fit the game, or the populations differ in size.
        NotCompilable: If `backend` is "cuda", or is "compiled" and cannot run the game.
        DivergenceError: If an update is not finite. The last finite values are kept.
        RuntimeError: If an agent is already learning.
        MemoryError: If the history would not fit in memory.
    """
    game = checked_game(game, backend)
    length, cores = length_of(steps, episodes, points), thread_count(threads)
    stable = None if until_stable is None else checks.count("until_stable", until_stable)
    seed = None if seed is None else checks.count("seed", seed, 0, LARGEST_SEED)
    lineup, tables = Lineup(players, game._spaces, game.names), game._tables
    roles = Roles(lineup, learn, counterfactual, stable is not None)
    if tables and length.clock == "episodes" and not tables.has_episodes:
        raise ValueError(
            "episodes= would never be reached, as this game has no terminal state and no time "
            "limit; use steps="
        )
    if any(roles.counterfactual):
        game._require_tables("counterfactual=")
    terms = Terms(length, stable, _checked_start(game, start, lineup.n_sessions), seed)

    with contextlib.ExitStack() as stack:
        for agent in roles.agents:
            stack.enter_context(agent._exclusively())
            stack.callback(_end_episodes, agent._agent_states)
        sessions = Sessions(roles, terms)
        runner = OnTables(sessions, tables, cores) if tables else OnEnvs(sessions, game._source)
        bar = stack.enter_context(progress_bar(progress, length.total, length.clock))

        def report() -> None:
            if bar:
                bar(sessions.mean_clock())

        runner.run(report)
        report()
    return PlayResult._of(game, sessions)


def checked_game(game: Any, backend: str) -> Game:
    """Return the game in the form that a backend runs."""
    if not isinstance(game, Game):
        advice = ": use fastrl.Game.from_env(env)" if hasattr(game, "possible_agents") else ""
        raise TypeError(f"game must be a fastrl.Game, got {game!r:.80}{advice}")
    if checks.one_of("backend", backend, BACKENDS) == "cuda":
        raise NotCompilable('backend="cuda" cannot run games, which run on the CPU alone')
    if backend == "python" and game._tables:
        raise ValueError('backend="python" steps a PettingZoo env, but this game is made of tables')
    return game._as_tables() if backend == "compiled" else game


def _checked_start(game: Game, start: Any, n_sessions: int) -> Any:
    if start is None:
        return None
    tables = game._require_tables("start=")
    states = checks.indices("start", start, tables.n_states)
    if states.shape not in ((), (n_sessions,)):
        raise ValueError(
            f"start must be one state, or one for each session {(n_sessions,)}, got {states.shape}"
        )
    checks.require(
        "start", states, ~np.asarray(tables.over[states]), "a state that is not terminal"
    )
    return states


def _end_episodes(agent_states: Any) -> None:
    agent_states["fault"], agent_states["awaiting_observe"] = 0, False
