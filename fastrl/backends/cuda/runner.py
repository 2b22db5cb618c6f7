"""Running the fused loop on a GPU, in launches short enough for Ctrl-C and a progress bar."""

import itertools
import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrl._core.jit.interrupts import interrupts_deferred
from fastrl._core.jit.parts import Part, layout
from fastrl._core.tabular.greedy import Greedy
from fastrl._core.tabular.one_step import Tabular
from fastrl.backends.cpu import Pace, build_run
from fastrl.backends.cuda import device
from fastrl.backends.cuda.transfers import Mirror
from fastrl.backends.job import NO_LIMIT, Job, Placement
from fastrl.envs.native import NativeEnv

_LAUNCH_SECONDS = 0.05


class OnGpu:
    """The arrays go to the device at the start of `run_until`, and come back at its end."""

    def __init__(self, job: Job, env: NativeEnv) -> None:
        self._job, self._run = job, build_run(job, env, Placement(), 1, True)
        if not env.is_table:
            raise ValueError('backend="cuda" runs only table MDPs, and this env is not one')
        if not isinstance(self._run.learner, Tabular | Greedy):
            raise ValueError(f'backend="cuda" runs only tabular agents, not {job.name}')
        if job.in_order:
            raise ValueError('backend="cuda" cannot update one shared table in order')
        with interrupts_deferred():  # these load Numba's CUDA compiler
            device.require_cuda()
            from fastrl._core.cuda import gather, kernel_for

        kind, stats, n_agents = self._run._numba_type_, job.stats, len(job.agent_states)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Grid size")
            grid = device.grid(n_agents)
            self._kernel, self._gather = kernel_for(kind)[grid], gather[grid]
        self._status, self._column = np.zeros(2, np.int64), np.empty(n_agents, np.int64)
        arrays = list(_arrays(self._run))
        self._mirror = Mirror([*arrays, self._status, self._column], job.threads, n_agents)
        self._words = tuple(self._layout(self._run))

        self._history = [stats.returns, stats.lengths, stats.other_clock]
        self._history += [] if job.by_episodes else [stats.rates]
        self._stale = [array for array in arrays if id(array) not in map(id, self._history)]
        changed = [job.rollouts] if job.evaluating else _arrays(self._run.learner)
        self._lasting = [job.agent_states, *(array for array in changed if array.flags.writeable)]
        self._pace = Pace(2**10 if job.light else 1, _LAUNCH_SECONDS)
        self._steps, self._points = 0, 0

    def _layout(self, part: Part) -> list[int]:
        return layout(part, self._mirror.address, self._layout)

    def run_until(self, stop: int) -> None:
        mirror = self._mirror
        with mirror.with_threads():
            mirror.upload(self._stale)
            self._stale = self._lasting  # a callback may change these
            try:
                if not self._points:
                    mirror.prepare([*self._lasting, *self._history])
                self._advance(stop)
            finally:
                self._fetch_agents()
            self._fetch_points(int(np.searchsorted(self._job.stats.edges, stop, "right")))

    def close(self) -> None:
        pass

    def _advance(self, stop: int) -> None:
        job, playing = self._job, True
        while playing and (job.by_episodes or self._steps < stop):
            steps = min(self._pace.steps, NO_LIMIT if job.by_episodes else stop - self._steps)
            start = time.perf_counter()
            playing = self._launch(steps, stop if job.by_episodes else NO_LIMIT)
            self._steps += steps
            if steps == self._pace.steps:
                self._pace.adapt(steps, time.perf_counter() - start)
            if job.report:
                sample = np.empty_like(job.rollouts[:1000])
                device.read(self._mirror.address(job.rollouts), sample)
                job.report(job.mean_clock(sample))

    def _fetch_agents(self) -> None:
        try:
            self._mirror.download(self._lasting)
        except KeyboardInterrupt:  # which must not leave some arrays old and some new
            self._fetch_agents()
            raise
        self._job.agent_states["fault"] = 0

    def _fetch_points(self, stop: int) -> None:
        """Bring back the new points alone, or a callback would cost the square of their number."""
        mirror, column, points = self._mirror, self._column, range(self._points, stop)
        self._points = stop
        if len(points) == len(self._job.stats.edges):
            return mirror.download(self._history)
        for array, point in itertools.product(self._history, points):
            first = mirror.address(array) + point * array.itemsize
            with interrupts_deferred():
                self._gather(mirror.address(column), first, len(column), array.strides[0])
            mirror.download([column])
            array[:, point] = column.view(array.dtype)

    def _launch(self, steps: int, episodes: int) -> bool:
        """Run the kernel, and say whether any agent may not have its episodes yet."""
        status, address = self._status, self._mirror.address(self._status)
        device.clear(address, status.nbytes)
        with interrupts_deferred():  # a kernel is compiled at its first launch
            self._kernel(self._words, len(self._job.agent_states), steps, episodes, address)
        device.read(address, status)
        if status[0]:
            self._mirror.download([self._job.agent_states])
            raise self._job.failure(status[0])
        return bool(status[1])


def _arrays(part: Part) -> Iterator[Any]:
    for name in part._fields:
        value = getattr(part, name)
        if isinstance(value, Part):
            yield from _arrays(value)
        elif isinstance(value, np.ndarray):
            yield value
