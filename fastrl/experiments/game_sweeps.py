"""Settings × seeds of a game, played a batch of sessions at a time."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl._common import checks
from fastrl._common.progress import progress_bar
from fastrl._core.errors import DivergenceError
from fastrl.agents import populations
from fastrl.agents.base import Agent
from fastrl.agents.populations import Snapshot
from fastrl.backends.job import Length
from fastrl.experiments.checkpoint import Checkpoint
from fastrl.experiments.executors import Workers
from fastrl.experiments.game_results import GameSweepResult
from fastrl.experiments.tasks import Outcome, Task, largest_agent, tasks_for
from fastrl.games.game import Game
from fastrl.games.lineup import flags_for_each
from fastrl.games.playing import play

_SESSIONS_A_THREAD = 128  # at most; enough that few lanes stand idle as the last ones finish
_TASK_BYTES, _TASKS = 2**28, 32


@dataclass(frozen=True)
class GameWork:
    """What all the tasks of a sweep over a game have in common."""

    agent: type[Agent]
    game: Game
    length: Length
    until_stable: int | None
    counterfactual: Any
    seed: int
    threads: int
    keep_agents: bool

    def __call__(self, task: Task) -> Outcome:
        clock, total, points = self.length
        terms: dict[str, Any] = {clock: total, "points": points, "threads": self.threads}
        terms |= {"until_stable": self.until_stable, "counterfactual": self.counterfactual}
        players = self._players(task)
        try:
            result = play(self.game, players, **terms)
        except DivergenceError:
            # It stops the whole batch. Halving that bounds the work that is done twice.
            if len(task.seeds) > 1:
                halves = np.array_split(np.arange(len(task.seeds)), 2)
                return _joined(*(self(task.part(rows)) for rows in halves))
            arrays, players = self.blank_results(1), self._players(task)
            arrays["diverged"][:] = True
        else:
            long_run = result.long_run()
            arrays = {"rewards": long_run.rewards, "period": long_run.period, "steps": result.steps}
            arrays |= {"converged": result.converged, "reward_rate": result.rewards}
            arrays["diverged"] = np.zeros(len(task.seeds), bool)
        return Outcome(arrays, _together(players) if self.keep_agents else None)

    def blank_results(self, *runs: int) -> dict[str, Any]:
        return {
            "rewards": np.full((*runs, self.game.n_players), np.nan),
            "period": np.zeros(runs, np.int64),
            "steps": np.zeros(runs, np.int64),
            "converged": np.zeros(runs, bool),
            "diverged": np.zeros(runs, bool),
            "reward_rate": np.full((*runs, self.game.n_players, self.length.points), np.nan),
        }

    def _players(self, task: Task) -> list[Agent]:
        given = self.seed, task.seeds, task.options, task.varied
        return [populations.build(self.agent, self.game.player(n), *given) for n in self.game.names]


def sweep_game(
    work: GameWork,
    listed: list[dict[str, Any]],
    options: dict[str, Any],
    n_seeds: int,
    executor: Executor | None,
    path: str | os.PathLike[str] | None,
    progress: bool,
) -> GameSweepResult:
    """Do the runs of `sweep` that `path` does not have. The other arguments are checked."""
    game, cls, runs = work.game, work.agent, (len(listed), n_seeds)
    game._require_tables("sweep")
    trials = [largest_agent(cls, game.player(name), listed, options) for name in game.names]
    size, count = sum(populations.cost_of(trial).nbytes for trial in trials), len(listed) * n_seeds
    kept = 18 + 8 * game.n_players * (1 + work.length.points) + 2 * size * work.keep_agents
    advice = "; drop keep_agents=" if work.keep_agents else "; use fewer points="
    checks.fits_in_memory(f"The results of {count:,} sessions", count * kept, advice)
    arrays = work.blank_results(*runs)
    identity = {"agent": cls.__name__, "settings": listed, "options": options, "seed": work.seed}
    identity |= {"seeds": n_seeds, **work.length._asdict(), "until_stable": work.until_stable}
    identity["counterfactual"] = flags_for_each(
        "counterfactual", work.counterfactual, game.n_players
    )

    size += 8 * game.n_players * work.length.points
    batch = int(np.clip(count // _TASKS, 16 * work.threads, _SESSIONS_A_THREAD * work.threads))
    batch = max(1, min(batch, _TASK_BYTES // size))
    with (
        Checkpoint(path, identity, game, arrays) as checkpoint,
        progress_bar(progress, count, "sessions") as report,
    ):
        wanted = ~(checkpoint.with_agents() if work.keep_agents else checkpoint.done)
        done, tasks = count - wanted.sum(), tasks_for(cls, wanted, listed, options, batch)
        for task, outcome in Workers(work, executor).run(tasks):
            checkpoint.add(task, outcome)
            done += len(task.seeds)
            if report:
                report(done)
    agents = _lone_agents(work, listed, options, checkpoint) if work.keep_agents else None
    return GameSweepResult(listed, **arrays, agents=agents)


def _joined(first: Outcome, second: Outcome) -> Outcome:
    def joined(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
        return {name: np.concatenate([one[name], other[name]]) for name in one}

    agents = None
    if first.agents and second.agents:
        common = first.agents.common | second.agents.common
        agents = Snapshot(joined(first.agents.own, second.agents.own), common)
    return Outcome(joined(first.arrays, second.arrays), agents)


def _together(players: list[Agent]) -> Snapshot:
    """Return the arrays of several populations, each name after its player's number."""
    whole = Snapshot({}, {})
    for seat, player in enumerate(players):
        for named, part in zip(whole, populations.snapshot(player), strict=True):
            named |= {f"{seat}.{name}": array for name, array in part.items()}
    return whole


def _lone_agents(
    work: GameWork, listed: list[Any], options: dict[str, Any], checkpoint: Checkpoint
) -> list[list[list[Any]]]:
    for_env: Callable[..., Agent] = work.agent.for_env
    agents = np.empty((*checkpoint.done.shape, work.game.n_players), object)
    for settings, seeds, whole in checkpoint.agents:
        for seat, name in enumerate(work.game.names):
            prefix = f"{seat}."
            state = Snapshot._make(
                {key.removeprefix(prefix): part[key] for key in part if key.startswith(prefix)}
                for part in whole
            )
            for index, (setting, seed) in enumerate(zip(settings, seeds, strict=True)):
                agent = for_env(work.game.player(name), seed=work.seed, **options | listed[setting])
                populations.restore_member(agent, state, index)
                agents[setting, seed, seat] = agent
    return agents.tolist()
