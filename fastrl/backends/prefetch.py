"""Deciding, chunk by chunk, whether a lone agent runs with `_core.tabular.prefetch`."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64

from fastrl._core.agent_state import AGENT_STATE, aligned_zeros
from fastrl._core.jit.compiler import Code, is_prebuilt, python_entry
from fastrl._core.loop import Run
from fastrl._core.rollout import ROLLOUT, EpisodeStats
from fastrl._core.tabular.prefetch import (
    N_ROLLOUTS,
    RECORDED_STEP,
    TRAJECTORY_SIZE,
    PrefetchingEnv,
    RecordingEnv,
    advance_with_prefetch,
)
from fastrl.backends.job import Job

_LEAST_STEPS = 100_000  # a shorter run has too few episodes to play ahead
_TRIAL_EVERY, _TRIAL_STEPS = 8, 30_000


class PrefetchRunner:
    """Prefetch rollouts help only if steps really miss the cache, so both ways are timed.

    The results are the same either way.
    """

    def __init__(self, job: Job, run: Run, plain: Code) -> None:
        self._job, self._run, self._plain = job, run, plain
        self._advance: Code | None = None
        self._runs: tuple[Run, ...] = ()
        self._speeds, self._used = {False: 0.0, True: np.inf}, False
        self._chunks, self._steps_after_trial = 0, 0

    def is_due(self, steps_taken: int) -> bool:
        """Say whether the next chunk is to go through `advance`."""
        faster = self._speeds[True] > self._speeds[False]
        self._used = steps_taken >= _LEAST_STEPS and faster != bool(self._steps_after_trial)
        if self._used and self._advance is None:
            self._runs = self._runs or self._prepared()
            signature = *(each._numba_type_ for each in self._runs), int64, int64
            # A job that is too short to specialise the plain loop is too short to compile this.
            if self._plain.general is None or is_prebuilt(advance_with_prefetch, signature):
                self._advance = python_entry(advance_with_prefetch, signature)
        self._used &= self._advance is not None
        return self._used

    def expect(self, seconds: float) -> None:
        """See `Code.expect`."""
        for code in filter(None, (self._plain, self._advance)):
            code.expect(seconds)

    def advance(self, steps: int, episodes: int) -> int:
        assert self._advance
        return self._advance(*self._runs, steps, episodes)

    def record_speed(self, steps: int, seconds: float, planned: int) -> int:
        """Note the speed of the last chunk, and return the steps of the next.

        Now and then that is a short trial of the way that was slower.
        """
        self._speeds[self._used], self._chunks = steps / seconds, self._chunks + 1
        if self._steps_after_trial:
            planned, self._steps_after_trial = self._steps_after_trial, 0
        elif self._advance and self._chunks % _TRIAL_EVERY == 0:
            planned, self._steps_after_trial = _TRIAL_STEPS, planned
        return planned

    def _prepared(self) -> tuple[Run, Run]:
        run: Any = self._run
        prefetcher: Any = self._job.prefetcher
        trajectories = aligned_zeros((N_ROLLOUTS, TRAJECTORY_SIZE), RECORDED_STEP)
        no_points, no_values = np.zeros(0, np.int64), np.zeros(0)
        prefetch_run = replace(
            run,
            learner=prefetcher,
            env=RecordingEnv(env=run.env, trajectories=trajectories),
            stats=EpisodeStats(
                by_episodes=1,
                edges=no_points,
                returns=no_values,
                lengths=no_values,
                other_clock=no_points,
                rates=no_values,
            ),
            agent_states=aligned_zeros((N_ROLLOUTS,), AGENT_STATE),
            rollouts=aligned_zeros((N_ROLLOUTS,), ROLLOUT),
            group_size=0,
            on_copies=False,
        )
        return (
            replace(
                run,
                env=PrefetchingEnv(
                    env=run.env,
                    trajectories=trajectories,
                    features=prefetcher.features,
                    table=prefetcher.table,
                    alpha=run.learner.alpha,
                ),
            ),
            prefetch_run,
        )
