"""Running the fused loop on the CPU, in chunks short enough for Ctrl-C and a progress bar."""

import itertools
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np
from numba import int64

from fastrl._core.agent_state import Fault
from fastrl._core.entry.handle import MaskMemory
from fastrl._core.jit.compiler import python_entry
from fastrl._core.loop import Run, advance
from fastrl._core.values.max_cache import MaxCache
from fastrl.backends.global_random import Generators, key_of, spaces_in
from fastrl.backends.growth import GrowthLock
from fastrl.backends.job import NO_LIMIT, Job, Placement, steps_taken
from fastrl.backends.prefetch import PrefetchRunner
from fastrl.envs.native import NativeEnv

CHUNK_SECONDS = 0.025
_GROUP_SIZE = 8
_LARGEST_BLOCK = 256
_NO_MASKS = MaskMemory()
_INTEGERS = (int64,) * 5
_LEAST_STEPS_A_THREAD = 50_000  # fewer take less time than starting one


class Pace:
    """How many steps to do in a chunk, going by how long the last took."""

    def __init__(self, steps: int, seconds: float = CHUNK_SECONDS) -> None:
        self.steps, self._seconds = steps, seconds

    def adapt(self, steps: int, seconds: float) -> None:
        self.steps = int(min(8 * self.steps, steps * self._seconds / max(seconds, 1e-7))) + 1


def build_run(
    job: Job, env: NativeEnv, placement: Placement, group_size: int, on_copies: bool
) -> Run:
    """Put the loop together."""
    return Run(
        learner=job.learner(placement),
        env=env.build(len(job.agent_states)),
        seen=job.seen_masks if env.gives_masks else _NO_MASKS,
        stats=job.stats,
        agent_states=job.agent_states,
        rollouts=job.rollouts,
        time_limit=min(job.time_limit, env.time_limit or NO_LIMIT),
        total_steps=-1 if job.by_episodes else job.total,
        group_size=group_size,
        on_copies=on_copies,
    )


class OnCpu:
    """Threads take blocks of agents from a queue, and put each back after a chunk of steps."""

    def __init__(self, job: Job, env: NativeEnv) -> None:
        self._job, n_agents = job, len(job.agent_states)
        quick = job.light and not env.users_code
        threads = 1 if job.in_order or job.python_policy else min(job.threads, n_agents)
        if quick and not job.by_episodes:
            threads = max(1, min(threads, n_agents * job.total // _LEAST_STEPS_A_THREAD))
        share = -(-n_agents // threads)
        if job.in_order:
            group_size, block = 0, n_agents
        elif job.python_policy:
            group_size, block = 1, 1
        else:
            group_size = _GROUP_SIZE if quick and env.interleaves and share >= 4 else 1
            block = min(
                share,
                max(1, share // (8 * group_size)) * group_size,
                _LARGEST_BLOCK if quick else 8,
            )
        self._blocks = [
            (first, min(first + block, n_agents)) for first in range(0, n_agents, block)
        ]
        self._threads = min(threads, len(self._blocks))

        steps = NO_LIMIT if job.by_episodes else job.total
        slots = self._threads if group_size == 1 and not env.gives_masks else 0
        placement = Placement(None, slots, steps, env.action_mask)
        self._paces = [Pace(2**13 if quick else 8) for _ in range(self._threads)]
        self._stopped = threading.Event()
        self._seconds = self._clock = 0.0  # see `_plan_ahead`
        self._placement, self._growth = placement, GrowthLock() if job.make_room else None
        self._generators = _generators_of(job) if job.python_policy else None
        self._may_prefetch = env.per_episode_rng and n_agents == 1 and job.prefetcher is not None
        # An exception from a user's code would skip the copying back.
        self._use(build_run(job, env, placement, group_size, group_size > 0 and not env.users_code))

    def _use(self, run: Run) -> None:
        self._run, self._code = run, python_entry(advance, (run._numba_type_, *_INTEGERS))
        # A table that is small enough for summaries gains less than playing ahead costs.
        small = isinstance(getattr(run.learner, "table", None), MaxCache)
        prefetches = self._may_prefetch and not small
        self._prefetch = PrefetchRunner(self._job, run, self._code) if prefetches else None

    def run_until(self, stop: int) -> None:
        queue = deque(self._blocks)
        if self._threads == 1:
            return self._work(0, queue, stop)
        # A pool of our own at each call leaves no thread running, which keeps `fork` safe.
        with ThreadPoolExecutor(self._threads - 1) as pool:
            try:
                workers = [pool.submit(self._work, n, queue, stop) for n in range(1, self._threads)]
                self._work(0, queue, stop)
                while wait(workers, timeout=0.1).not_done:
                    self._report()
            except BaseException:
                self._stopped.set()
                raise
        for worker in workers:
            worker.result()

    def close(self) -> None:
        pass

    def _work(self, worker: int, queue: deque[tuple[int, int]], stop: int) -> None:
        try:
            while not self._stopped.is_set() and (block := _take(queue)):
                if self._advance_block(worker, *block, stop):
                    queue.append(block)
                if worker == 0:
                    self._report()
        except BaseException:
            self._stopped.set()
            self._job.agent_states["fault"] = 0
            raise

    def _advance_block(self, worker: int, first: int, last: int, stop: int) -> bool:
        """Do one chunk, and say whether the block needs more."""
        job, pace, size = self._job, self._paces[worker], last - first
        steps, left = max(1, min(pace.steps, job.longest_chunk) // size), NO_LIMIT
        before = steps_taken(job.rollouts[first:last])
        if not job.by_episodes:
            left = stop - before // size
        episodes, steps = stop if job.by_episodes else NO_LIMIT, min(steps, left)
        take_steps = self._take_steps_growing if self._growth else self._take_steps
        start = time.perf_counter()
        playing = take_steps(worker, first, last, steps, episodes)
        seconds = time.perf_counter() - start
        if playing < 0:
            raise job.failure(playing)
        more = playing > 0 and steps < left
        if more or size < len(job.agent_states):
            taken = steps_taken(job.rollouts[first:last]) - before
            pace.adapt(taken, seconds)
            if self._prefetch:
                pace.steps = self._prefetch.record_speed(taken, seconds, pace.steps)
        if worker == 0:
            self._plan_ahead(seconds)
        return more

    def _take_steps(self, worker: int, first: int, last: int, steps: int, episodes: int) -> int:
        if self._prefetch and self._prefetch.is_due(steps_taken(self._job.rollouts)):
            return self._prefetch.advance(steps, episodes)
        if self._generators is None:
            return self._code(self._run, worker, first, last, steps, episodes)
        with self._generators[first]:
            return self._code(self._run, worker, first, last, steps, episodes)

    def _take_steps_growing(
        self, worker: int, first: int, last: int, steps: int, episodes: int
    ) -> int:
        """Likewise for a sparse table, which may fill up with some of the agents part way."""
        job, rollouts = self._job, self._job.rollouts[first:last]
        assert self._growth
        assert job.make_room
        end = steps_taken(rollouts[:1]) + steps
        with self._growth.stepping():
            run, playing = self._run, self._take_steps(worker, first, last, steps, episodes)
        if playing != Fault.TABLE_FULL:
            return playing
        with self._growth.growing():
            if run is self._run:  # or else another thread has just done it
                job.make_room(job)
                seen = run.seen if type(run.seen) is MaskMemory else job.seen_masks
                self._use(replace(run, learner=job.learner(self._placement), seen=seen))
        if job.by_episodes:
            return 1
        clocks = rollouts["steps"] + rollouts["age"]
        edges = [0, *(np.flatnonzero(np.diff(clocks)) + 1).tolist(), len(clocks)]
        for low, high in itertools.pairwise(edges):
            if (left := end - int(clocks[low])) > 0:
                playing = self._take_steps_growing(
                    worker, first + low, first + high, left, episodes
                )
                if playing < 0:
                    return playing
        return 1

    def _plan_ahead(self, seconds: float) -> None:
        """Tell the loop how long the rest of the job will take, going by its latest speed."""
        self._seconds += seconds
        if self._seconds < CHUNK_SECONDS or (clock := self._mean_clock()) >= self._job.total:
            return
        gained, left = clock - self._clock, self._job.total - clock
        (self._prefetch or self._code).expect(self._seconds * left / gained if gained > 0 else 0.0)
        self._seconds, self._clock = 0.0, clock

    def _mean_clock(self) -> float:
        return self._job.mean_clock(self._job.rollouts[:: 1 + len(self._job.rollouts) // 1000])

    def _report(self) -> None:
        if self._job.report:
            self._job.report(self._mean_clock())


def _generators_of(job: Job) -> list[Generators]:
    spaces = spaces_in(job.envs.first)
    return [Generators(key_of(agent), spaces) for agent in job.agent_states]


def _take(queue: deque[tuple[int, int]]) -> tuple[int, int] | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
