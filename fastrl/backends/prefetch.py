"""Deciding, chunk by chunk, whether a lone agent runs with `_core.tabular.prefetch`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64

from fastrl._core.agent_state import AGENT_STATE, aligned_zeros
from fastrl._core.jit.compiler import compiled
from fastrl._core.loop import Run
from fastrl._core.rollout import ROLLOUT, EpisodeStats
from fastrl._core.tabular.prefetch import SCOUTS, TRAILS, Followed, Marked, advance_behind
from fastrl.backends.job import Job

_LEAST_STEPS = 100_000  # a shorter run has too few episodes to scout
_TRIAL_EVERY, _TRIAL_STEPS = 8, 30_000


class Scouting:
    """Scouts help only if steps really miss the cache, so both ways are timed.

    The results are the same either way.
    """

    def __init__(self, job: Job, run: Run) -> None:
        self._job, self._run = job, run
        self._runs: tuple[Run, ...] = ()
        self._speeds, self._used = {False: 0.0, True: np.inf}, False
        self._chunks, self._steps_after_trial = 0, 0

    def are_due(self, steps_taken: int) -> bool:
        """Say whether the next chunk is to go through `advance`."""
        faster = self._speeds[True] > self._speeds[False]
        self._used = steps_taken >= _LEAST_STEPS and faster != bool(self._steps_after_trial)
        if self._used and not self._runs:
            self._prepare()
        return self._used

    def advance(self, steps: int, episodes: int) -> int:
        return self._advance(*self._runs, steps, episodes)

    def judge(self, steps: int, seconds: float, planned: int) -> int:
        """Note the speed of the last chunk, and return the steps of the next.

        Now and then that is a short trial of the way that was slower.
        """
        self._speeds[self._used], self._chunks = steps / seconds, self._chunks + 1
        if self._steps_after_trial:
            planned, self._steps_after_trial = self._steps_after_trial, 0
        elif self._runs and self._chunks % _TRIAL_EVERY == 0:
            planned, self._steps_after_trial = _TRIAL_STEPS, planned
        return planned

    def _prepare(self) -> None:
        run: Any = self._run
        scout: Any = self._job.prefetcher
        trails, no_points = aligned_zeros(*TRAILS), np.zeros(0, np.int64)
        scouts = replace(
            run,
            learner=scout,
            env=Marked(run.env, trails),
            stats=EpisodeStats(1, no_points, np.zeros(0), np.zeros(0), no_points, np.zeros(0)),
            agent_states=aligned_zeros((SCOUTS,), AGENT_STATE),
            rollouts=aligned_zeros((SCOUTS,), ROLLOUT),
            lanes=0,
            on_copies=False,
        )
        self._runs = (
            replace(run, env=Followed(run.env, trails, scout.table, run.learner.alpha)),
            scouts,
        )
        signature = *(each._numba_type_ for each in self._runs), int64, int64
        self._advance = compiled(advance_behind, signature).entry_point
