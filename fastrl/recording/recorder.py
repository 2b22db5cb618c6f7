"""Keeping a recording of an env up to date: calibrating it, and starting over when it is wrong."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

from numba import int64, uint64

from fastrl._common.gym_audit import NotCompilable
from fastrl._core.envs import recorded
from fastrl._core.jit.compiler import function_address
from fastrl.recording import calibration, patches
from fastrl.recording._codec import Codec, Role
from fastrl.recording._session import Usage
from fastrl.recording._trace import trace
from fastrl.recording.errors import Outdated, WrongRole, refusal
from fastrl.recording.plan import SIMPLEST, Plan
from fastrl.recording.recording import Recording, require_repeatable
from fastrl.recording.surroundings import Surroundings
from fastrl.recording.workspace import Workspace

MOST_BYTES = 2**28
_MOST_LATE_FINDS = 8

lock = threading.RLock()  # of the one trace, and so of every working copy
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


class Recorder:
    """With `hides_numbers`, totals are left out even if they could be kept in registers."""

    def __init__(
        self,
        env: Any,
        surroundings: Surroundings,
        masked: bool,
        hides_numbers: bool = False,
        most_bytes: int | None = None,
    ) -> None:
        self.surroundings, self.masked, self.usage = surroundings, masked, Usage()
        self.plan = Plan(surroundings.write_only, hides_numbers)
        self.recording: Recording | None = None
        self._most_bytes = most_bytes or MOST_BYTES
        self._new_workspace = functools.partial(
            Workspace, env, surroundings, self.plan, Codec(), masked
        )
        self._workspace: Workspace | None = None
        self._sample: calibration.Sample | None = None
        self._is_improvable = False

    @property
    def sample(self) -> calibration.Sample:
        assert self._sample is not None
        return self._sample

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Give this thread the working copy, and act on what is found out meanwhile."""
        if trace.is_running():
            raise refusal("its own step trains an agent on a compiled env")
        trace.bind(function_address(recorded.bits_at, (uint64, int64)))
        with lock, patches.applied(self.surroundings.patches):
            try:
                yield
            except (WrongRole, NotCompilable) as error:
                raise self.discard(error) from None

    def discard(self, error: BaseException) -> NotCompilable:
        """Drop the recording that an error has discredited, and return the error for the caller."""
        self.recording = None
        if not isinstance(error, WrongRole):
            return error  # type: ignore[return-value]
        try:
            finding = self.plan.correct(error)
        except NotCompilable as refused:
            return refused
        if error.finding == "opaque":
            self._workspace = None
        return Outdated(finding)

    def ready(self) -> Recording:
        """Return the recording, calibrating first if there is none."""
        while (recording := self.recording) is None or self._is_improvable:
            self.recording, self._is_improvable = None, False
            with contextlib.suppress(Outdated), self.playing():
                try:
                    self.recording = self._calibrate()
                except (Exception, WrongRole):
                    self.surroundings.require_unchanged()  # the likelier cause
                    raise
                self.surroundings.require_unchanged()
        return recording

    def note_varying(self) -> bool:
        """Say whether something has begun to vary that a new recording might leave out."""
        varying = self.recording.player.snapshots.newly_varying  # type: ignore[union-attr]
        new = self.plan.adopt(varying) if len(self.plan.found_late) < _MOST_LATE_FINDS else []
        varying.clear()
        self.plan.found_late |= {slot.key for slot in new}
        self._is_improvable |= bool(new)
        return bool(new)

    def _calibrate(self) -> Recording | None:
        """Try the plan on the sample. Return its recording, or else amend it and return None."""
        workspace = self._workspace = self._workspace or self._new_workspace()
        player, snapshots = workspace.player, workspace.snapshots
        start = workspace.start_over()
        if self._sample is None:
            self._leave_baseline_alone(start)
            self._sample = calibration.play_through(player, workspace.time_limit)
        is_amended = bool(self.plan.adopt(snapshots.newly_varying))
        snapshots.newly_varying.clear()
        if is_amended:
            return None
        recording = Recording(player, self.plan, start, self._most_bytes)
        stands = calibration.Trial(recording).run(self._sample)
        snapshots.check_constants()
        if stands is None:
            self._account_for_mismatch(workspace, start)
        return recording if stands and not self.plan.adopt(snapshots.newly_varying) else None

    def _leave_baseline_alone(self, start: tuple[bytes, list[float]]) -> None:
        """What is kept by value has no other record of how it began, so play on a copy of it."""
        if Role.VALUE in self.plan.roles.values():
            self._workspace.snapshots.restore(*start, False, True)  # type: ignore[union-attr]

    def _account_for_mismatch(self, workspace: Workspace, start: tuple[bytes, list[float]]) -> None:
        plan, player = self.plan, workspace.player
        before, plan.simplifications = plan.simplifications, SIMPLEST
        try:
            state, registers = start = workspace.start_over()
            restored = calibration.play_restored(player, start, self.sample)
            if restored.steps != self.sample.steps:
                for action, position, _ in restored.steps:
                    state, registers, *_ = require_repeatable(
                        player, (state, registers, action, position)
                    )
        finally:
            plan.simplifications = before
        if restored.steps == self.sample.steps and plan.simplify():
            return
        kinds = (each if type(each) is type else type(each) for each in player.snapshots.constants)
        if plan.rebuilds_sets or {set, frozenset}.isdisjoint(kinds):
            raise refusal(
                "it plays differently once its state has been saved and restored, so it depends on "
                "something else, such as the identity of an object or a compiled library's state"
            )
        plan.rebuilds_sets, self._sample = True, restored
