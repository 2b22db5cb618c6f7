"""Running the sessions of a game with tables, in chunks short enough for Ctrl-C."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.errors import error_for
from fastrl._core.games.dynamics import Dynamics
from fastrl._core.games.loop import Match, advance
from fastrl._core.games.records import GROUP, SEAT_STATE, SESSION, WORKER, GameFault, Status
from fastrl._core.jit.lanes import N_LANES
from fastrl.agents.base import Agent
from fastrl.backends.cpu import Pace
from fastrl.backends.job import NO_LIMIT, Length
from fastrl.envs.native import CACHE_BYTES
from fastrl.games import seating
from fastrl.games.lineup import FixedPolicy
from fastrl.games.seating import Outlook, Roles, Stage
from fastrl.games.strategies import fixed_by_view, read_views
from fastrl.games.tables import Tables

_GROUP_SIZE, _LOCKSTEP_SIZE = 8, 16
_FAR_BYTES = 2**21  # of a session's agents; below this, loading ahead gains nothing
_LARGEST_BLOCK = 256
_LEAST_STEPS_A_THREAD = 50_000  # fewer take less time than starting one


class Terms(NamedTuple):
    """How long the sessions of a call of `play` last, and how they start."""

    length: Length
    until_stable: int | None
    start: Any  # [session], or None to draw
    seed: int | None


class Sessions:
    """The records of one call of `play`, and the `Match` that works on them."""

    def __init__(self, roles: Roles, terms: Terms) -> None:
        self.roles, self.terms = roles, terms
        count, n_players = roles.lineup.n_sessions, len(roles.learns)
        points = terms.length.points
        each = SESSION.itemsize + n_players * (SEAT_STATE.itemsize + 8 * points)
        unwritten = [agent for agent in roles.agents if not agent._agent_states["steps"][0]]
        unpaged = sum(a._nbytes for a in unwritten if a._options.get("initial_q") is None)
        checks.fits_in_memory(
            f"A game of {count:,} sessions with a history of {points:,} points",
            count * each + 16 * points + unpaged,
            "; ask for fewer with points=",
        )
        self.records = aligned_zeros((count,), SESSION)
        self.records["state"] = -1 if terms.start is None else terms.start
        self.records["index"] = np.arange(count)
        self.rewards = np.full((count, n_players, points), np.nan)

    def build(
        self,
        dynamics: Dynamics,
        rewards: Any,
        outlooks: list[Outlook],
        threads: int = 1,
        group_size: int = 1,
        in_halves: bool = False,
        stepped: bool = False,
    ) -> Match:
        """Seat the players. This is the first thing to change an agent."""
        roles, (length, until_stable, _, seed) = self.roles, self.terms
        seating.seed_sessions(roles, self.records, seed)
        seat_states = aligned_zeros(self.rewards.shape[:2], SEAT_STATE)
        stage = Stage(
            dynamics=dynamics,
            rewards=rewards,
            sessions=self.records,
            seat_states=seat_states,
            groups=aligned_zeros((threads,), GROUP),
            worker_slots=threads * group_size,
            steps=length.total if length.clock == "steps" else 16 * length.total,
            watched=until_stable is not None,
            stepped=stepped,
        )
        self._seats = seating.seat_all(roles, stage, outlooks)  # which the match does not hold
        slots = aligned_zeros((threads, N_LANES), np.int64)
        slots[:, :group_size] = np.arange(stage.worker_slots).reshape(threads, group_size)
        return Match(
            dynamics=dynamics,
            routines=np.array(list(map(seating.routine_of, self._seats))),
            seats=np.array([seat.address for seat in self._seats]),
            sessions=self.records,
            seat_states=seat_states,
            workers=aligned_zeros((threads,), WORKER),
            groups=stage.groups,
            members=aligned_zeros((threads, N_LANES), np.int64),
            worker_slots=slots,
            group_size=group_size,
            overlaps=int(roles.independent),
            in_halves=int(in_halves),
            until_stable=until_stable or NO_LIMIT,
            by_episodes=int(length.clock == "episodes"),
            edges=length.edges(),
            rewards=self.rewards,
        )

    def mean_clock(self) -> float:
        """Return how far the sessions have come. One that has stopped counts as complete."""
        clock, total, _ = self.terms.length
        sample = self.records[:: 1 + len(self.records) // 1000]
        return float(np.where(sample["finished"], total, sample[clock]).mean())

    def failure(self) -> Exception:
        """Return the error for the first session's fault, with that session as its `agent`."""
        session = int(np.argmax(self.records["fault"] != 0))
        fault, seat = (int(self.records[name][session]) for name in ("fault", "faulty_player"))
        player, name = self.roles.lineup.players[seat], self.roles.lineup.names[seat]
        error: Exception
        if fault == GameFault.UNEVEN_TURNS:
            error = self.roles.uneven_turns(seat)
        elif fault == GameFault.ILLEGAL_POLICY:
            error = ValueError(f"players[{name!r}] had only illegal actions at an observation")
        else:
            error = error_for(fault, f"{type(player).__name__} (player {name}, session {session})")
        vars(error)["agent"] = session
        return error


class OnTables:
    """Each thread plays a few sessions at a time, and starts another as one finishes."""

    def __init__(self, sessions: Sessions, tables: Tables, threads: int) -> None:
        roles, length = sessions.roles, sessions.terms.length
        count, outlooks = len(sessions.records), _outlooks(roles, tables)
        agents = [each for each in roles.lineup.players if isinstance(each, Agent)]
        light = all(agent._light for agent in agents)
        threads = min(threads, count)
        if light and length.clock == "steps":
            threads = max(1, min(threads, count * length.total // _LEAST_STEPS_A_THREAD))
        dynamics, group_size = tables.dynamics(any(roles.counterfactual)), 1
        in_halves = False
        size = sum(agent._nbytes for agent in agents) // count
        if dynamics.is_repeated and any(
            seating.suits_lockstep(roles, n) for n in range(len(outlooks))
        ):
            in_halves = size > _FAR_BYTES
            group_size = N_LANES if N_LANES * size <= CACHE_BYTES else _LOCKSTEP_SIZE
        elif light:
            group_size = int(np.clip(2 * CACHE_BYTES // max(size, 1), 2, _GROUP_SIZE))
        group_size = min(group_size, -(-count // threads))
        self._match = sessions.build(
            dynamics, tables.rewards, outlooks, threads, group_size, in_halves
        )
        self._sessions, self._threads = sessions, threads
        self._block = int(np.clip(count // (64 * threads), 1, _LARGEST_BLOCK))
        self._first_pace = 2**10 if light else 2
        self._longest_chunk = min((agent._longest_chunk for agent in agents), default=NO_LIMIT)
        self._next, self._taking, self._stopped = 0, threading.Lock(), threading.Event()
        advance(self._match, 0, 0)  # so that no thread has to compile

    def run(self, report: Callable[[], None]) -> None:
        # A pool of our own at each call leaves no thread running, which keeps `fork` safe.
        with ThreadPoolExecutor(max(1, self._threads - 1)) as pool:
            try:
                others = [pool.submit(self._work, n) for n in range(1, self._threads)]
                self._work(0, report)
                while wait(others, timeout=0.1).not_done:
                    report()
            except BaseException:
                self._stopped.set()
                raise
        for other in others:
            other.result()

    def _work(self, index: int, report: Callable[[], None] = lambda: None) -> None:
        worker: Any = self._match.workers[index]
        pace = Pace(self._first_pace)
        try:
            while not self._stopped.is_set():
                if worker["next"] == worker["last"]:
                    self._supply(worker)
                    if worker["next"] == worker["last"] and not worker["count"]:
                        break
                steps, start = min(pace.steps, self._longest_chunk), time.perf_counter()
                left = advance(self._match, index, steps)
                if left < 0:
                    raise self._sessions.failure()
                if left < steps:
                    pace.adapt(steps - left, time.perf_counter() - start)
                report()
        except BaseException:
            self._stopped.set()
            raise
        finally:
            advance(self._match, index, -1)

    def _supply(self, worker: Any) -> None:
        """Give a worker more sessions, if it has room for one."""
        count, room = len(self._sessions.records), self._match.group_size - worker["count"]
        with self._taking:
            worker["next"] = self._next
            self._next = min(count, self._next + (max(room, self._block) if room else 0))
            worker["last"], worker["more"] = self._next, self._next < count


def _outlooks(roles: Roles, tables: Tables) -> list[Outlook]:
    """Return what each seat reads, or raise if a player cannot play this game."""
    outlooks, lineup = [], roles.lineup
    for seat, (player, views) in enumerate(zip(lineup.players, tables.views, strict=True)):
        gap = 0
        if isinstance(player, FixedPolicy) and views.masks is not None:
            fixed_by_view(f"players[{lineup.names[seat]!r}]", player, views)
        if roles.needs_even_turns(seat):
            gap = tables.gap(seat) or 0
            if not gap and np.any(np.not_equal(player.gamma, 1)):
                raise roles.uneven_turns(seat)
        waits = (Status.WAITS, Status.ABANDONED)
        if roles.counterfactual[seat] and np.isin(tables.statuses[seat], waits).any():
            raise ValueError(
                f"counterfactual updates need a player that moves at every step, as what another "
                f"action would have earned otherwise depends on the replies to it, but "
                f"players[{lineup.names[seat]!r}] does not"
            )
        rows, vectors = read_views(lineup.readers[seat], views)
        statuses, strides = tables.statuses[seat], tables.strides[seat]
        outlooks.append(Outlook(statuses, strides, views.of_state, rows, vectors, views.masks, gap))
    return outlooks
