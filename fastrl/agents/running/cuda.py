"""Running the fused loop on a GPU, in launches short enough for Ctrl-C and a progress bar."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrl._core.parts import Part, layout
from fastrl._core.tabular.greedy import Greedy
from fastrl._core.tabular.one_step import Tabular
from fastrl.agents.faults import error_for
from fastrl.agents.running import gpu
from fastrl.agents.running.fused import Pace, build_run
from fastrl.agents.running.job import NO_LIMIT, Job, Setting
from fastrl.problems.compiled import Compiled

_LAUNCH_SECONDS = 0.05


class OnGpu:
    """The arrays go to the device at the start of `run_until`, and come back at its end."""

    def __init__(self, job: Job, env: Compiled) -> None:
        self._job, self._run = job, build_run(job, env, Setting(), 1, True)
        if not env.is_table:
            raise ValueError('backend="cuda" runs only table MDPs, and this env is not one')
        if not isinstance(self._run.learner, Tabular | Greedy):
            raise ValueError(f'backend="cuda" runs only tabular agents, not {job.name}')
        if job.in_order:
            raise ValueError('backend="cuda" cannot update one shared table in order')
        self._cuda = gpu.require_cuda()
        from fastrl._core.cuda import kernel_for

        self._kernel = kernel_for(self._run._numba_type_)
        arrays = {id(array): array for array in _arrays(self._run)}
        gpu.require_room(sum(array.nbytes for array in arrays.values()), len(job.minds))
        self._copies = {key: gpu.Mirror(array) for key, array in arrays.items()}
        tally = job.tally
        self._history = [
            self._copies[id(a)] for a in (tally.returns, tally.lengths, tally.other_clock)
        ]
        self._walkers = self._copies[id(job.walkers)]
        lasting = [job.minds] if job.evaluating else [job.minds, *_arrays(self._run.learner)]
        self._lasting = [self._copies[key] for key in dict.fromkeys(map(id, lasting))]
        self._words = gpu.Mirror(np.array(self._layout(self._run), np.int64))
        self._stale = [copy for copy in self._copies.values() if copy not in self._history]
        self._stale.append(self._words)
        self._pace, self._steps, self._on_device = (
            Pace(2**8 if job.light else 1, _LAUNCH_SECONDS),
            0,
            False,
        )

    def _layout(self, part: Part) -> list[int]:
        return layout(part, lambda array: self._copies[id(array)].address, self._layout)

    def run_until(self, stop: int) -> None:
        job = self._job
        for copy in self._stale:
            copy.upload()
        self._stale, self._on_device = self._lasting, True  # a callback may change these
        playing = True
        while playing and (job.by_episodes or self._steps < stop):
            steps = min(self._pace.steps, NO_LIMIT if job.by_episodes else stop - self._steps)
            start = time.perf_counter()
            fault, playing = self._launch(steps, stop if job.by_episodes else NO_LIMIT)
            if fault:
                raise error_for(fault, job.name)
            self._steps += steps
            if steps == self._pace.steps:
                self._pace.adapt(steps, time.perf_counter() - start)
            if job.report:
                job.report(
                    self._walkers.head()["episodes"].mean() if job.by_episodes else self._steps
                )
        self.close()
        for copy in [*self._history, self._walkers] if job.evaluating else self._history:
            copy.download()

    def close(self) -> None:
        if self._on_device:
            gpu.download_whole(self._lasting)
            self._job.minds["fault"], self._on_device = 0, False

    def _launch(self, steps: int, episodes: int) -> Any:
        n_agents, status = len(self._job.minds), self._cuda.to_device(np.zeros(2, np.int64))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Grid size")
            kernel = self._kernel[gpu.grid(n_agents)]
            kernel(self._words.address, n_agents, steps, episodes, status)
        return status.copy_to_host().tolist()


def _arrays(part: Part) -> Iterator[Any]:
    for name in part._fields:
        value = getattr(part, name)
        if isinstance(value, Part):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value
