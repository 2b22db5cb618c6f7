"""One step at a time, with every input checked: what Python, C and users' `@njit` code call."""

import math
from typing import Any

import numpy as np
from numba import types

from fastrl._core.agent_state import Fault, Mind
from fastrl._core.choice import any_legal, is_legal
from fastrl._core.jit.compiler import function_address, rule
from fastrl._core.jit.intrinsics import rarely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, span_at, window
from fastrl._core.learner import Learner
from fastrl._core.rollout import Tally


class Indices(Part):
    """Observations that are rows of a table."""

    n_states: int

    def read(self, index: int, address: int) -> Any:
        return index

    def holds(self, observation: Any) -> bool:
        return bool(np.uint64(observation) < np.uint64(self.n_states))


class Vectors(Part):
    """Observations that are spans of float64."""

    n_inputs: Const

    def read(self, index: int, address: int) -> Any:
        return span_at(address, np.float64, self.n_inputs, 1)

    def holds(self, observation: Any) -> bool:
        finite = True
        for index in range(self.n_inputs):
            finite &= math.isfinite(observation[index])
        return finite


class NoMasks(Part):
    def note(self, mind: Mind, state: int, mask: Span) -> None:
        """Remember a state's mask, if there is one and somewhere to keep it."""

    def note_choice(self, mind: Mind, state: int, mask: Span) -> None:
        """Likewise, but a choice under no mask shows that the state has none."""


class SeenMasks(NoMasks):
    """A row of `forbidden` is all false until its state is seen, and all true if it has no mask."""

    forbidden: Span  # [table, state, action]; zeros take no memory until a mask is seen
    flags: Span  # whether `forbidden` has been written to, and whether a model's mask is in force
    table_size: int  # 0 if all agents share one
    n_actions: Const

    def row(self, mind: Mind, state: int) -> Span:
        first = mind.agent * self.table_size + state * self.n_actions
        return window(self.forbidden, first, self.n_actions)

    def note(self, mind: Mind, state: int, mask: Span) -> None:
        if mask is not None:
            self.write(mind, state, mask)

    def note_choice(self, mind: Mind, state: int, mask: Span) -> None:
        if mask is not None or rarely(self.flags[0] | self.flags[1] != 0):
            self.write(mind, state, mask)

    def write(self, mind: Mind, state: int, mask: Span) -> None:
        forbidden, allows_all = self.row(mind, state), True
        for action in range(self.n_actions):
            allows_all &= is_legal(mask, action)
        for action in range(self.n_actions):
            forbidden[action] = allows_all | (not is_legal(mask, action))
        if rarely(not self.flags[0]):
            self.flags[0] = 1


class Handle(Part):
    """An agent or population as compiled code sees it. It keeps their memory alive."""

    learner: Learner
    observations: Indices | Vectors
    seen: NoMasks
    minds: Span
    n_actions: Const

    def act(self, agent: int, observation: Any, mask: Span) -> int:
        """Return an action, or a fault."""
        if rarely(np.uint64(agent) >= np.uint64(len(self.minds))):
            return Fault.BAD_AGENT.value
        if rarely(not self.observations.holds(observation)):
            return Fault.BAD_STATE.value
        if rarely(not any_legal(mask)):
            return Fault.EMPTY_MASK.value
        mind = self.minds[agent]
        state = self.learner.perceive(mind, observation)
        self.seen.note_choice(mind, state, mask)
        action = self.learner.act(mind, state, mask)
        mind.waiting = True
        return _take_fault(mind) if rarely(mind.fault != 0) else action

    def observe(
        self,
        agent: int,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Span,
    ) -> int:
        """Return 0, or a fault."""
        if rarely(np.uint64(agent) >= np.uint64(len(self.minds))):
            return Fault.BAD_AGENT.value
        if rarely(not self.observations.holds(observation)):
            return Fault.BAD_STATE.value
        if rarely(not math.isfinite(reward)):
            return Fault.BAD_REWARD.value
        if rarely(not (terminated or any_legal(mask))):
            return Fault.EMPTY_MASK.value
        mind = self.minds[agent]
        if rarely(not mind.waiting):
            return Fault.NO_ACTION.value
        state = self.learner.perceive(mind, observation)
        if not terminated:
            self.seen.note(mind, state, mask)
        self.learner.observe(mind, state, reward, terminated, truncated, mask)
        mind.waiting = False
        return _take_fault(mind) if rarely(mind.fault != 0) else 0


@rule
def _take_fault(mind: Mind) -> int:
    fault, mind.fault = mind.fault, 0
    return fault


class NoMask(Part):
    def at(self, address: int, size: int) -> Span:
        return None


class ByteMask(NoMask):
    def at(self, address: int, size: int) -> Span:
        return span_at(address, np.uint8, size, 1)


# The C functions below take pointers as integers. `masks` is there for its type alone.


def _act(handle: Handle, masks: NoMask, agent: int, index: int, vector: int, mask: int) -> int:
    observation = handle.observations.read(index, vector)
    return handle.act(agent, observation, masks.at(mask, handle.n_actions))


def _observe(
    handle: Handle,
    masks: NoMask,
    agent: int,
    index: int,
    vector: int,
    reward: float,
    terminated: int,
    truncated: int,
    mask: int,
) -> int:
    observation, legal = handle.observations.read(index, vector), masks.at(mask, handle.n_actions)
    return handle.observe(agent, observation, reward, terminated != 0, truncated != 0, legal)


def _interrupt(handle: Handle, agent: int) -> int:
    mind = handle.minds[agent]
    mind.waiting = False
    handle.learner.interrupt(mind)
    return _take_fault(mind)


class Ledger(Part):
    """A history that is kept from outside the fused loop."""

    tally: Tally
    walkers: Span


def _record(ledger: Ledger, agent: int, now: int, earned: float, length: int, cut: int) -> int:
    """Count an episode, or with a `length` of 0 only bring the history up to `now`.

    `earned` is then the reward of the episodes that are under way.
    """
    walker = ledger.walkers[agent]
    if length:
        ledger.tally.add_episode(agent, walker, earned, length, now)
        walker.cut += cut
    else:
        walker.earned = earned
        ledger.tally.close_points(agent, walker, now)
    return 0


_INT, _FLOAT = types.int64, types.float64


def masks_type(masked: bool) -> Any:
    return (ByteMask if masked else NoMask)()._numba_type_


def act_address(handle: Handle, masked: bool) -> int:
    return function_address(_act, (handle._numba_type_, masks_type(masked), *[_INT] * 4))


def observe_address(handle: Handle, masked: bool) -> int:
    rest = *[_INT] * 3, _FLOAT, *[_INT] * 3
    return function_address(_observe, (handle._numba_type_, masks_type(masked), *rest))


def interrupt_address(handle: Handle) -> int:
    return function_address(_interrupt, (handle._numba_type_, _INT))


def record_address(ledger: Ledger) -> int:
    return function_address(_record, (ledger._numba_type_, _INT, _INT, _FLOAT, _INT, _INT))
