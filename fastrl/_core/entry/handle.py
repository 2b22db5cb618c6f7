"""One step at a time, with every input checked: what Python, C and users' `@njit` code call."""

import math
from typing import Any

import numpy as np
from numba import types

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.choice import any_legal, is_legal
from fastrl._core.jit.compiler import function_address, rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Mask, Span, span_at, window
from fastrl._core.learner import Learner
from fastrl._core.observations import Indices, Vectors
from fastrl._core.rollout import EpisodeStats, Rollout


class MaskMemory(Part):
    def note(self, agent: AgentState, state: int, mask: Mask) -> None:
        """Remember a state's mask, if there is one and somewhere to keep it."""

    def note_choice(self, agent: AgentState, state: int, mask: Mask) -> None:
        """Likewise, but a choice under no mask shows that the state has none."""


class StateMasks(MaskMemory):
    """A row of `forbidden` is all false until its state is seen, and all true if it has no mask."""

    forbidden: Span[int]  # [table, state, action]; zeros take no memory until a mask is seen
    # whether `forbidden` has been written to, and whether a model's mask is in force
    flags: Span[int]
    table_size: int  # 0 if all agents share one
    n_actions: Const

    def row(self, agent: AgentState, state: int) -> Span[int]:
        first = agent.index * self.table_size + state * self.n_actions
        return window(self.forbidden, first, self.n_actions)

    def note(self, agent: AgentState, state: int, mask: Mask) -> None:
        if mask is not None:
            self.write(agent, state, mask)

    def note_choice(self, agent: AgentState, state: int, mask: Mask) -> None:
        if mask is not None or unlikely(self.flags[0] | self.flags[1] != 0):
            self.write(agent, state, mask)

    def write(self, agent: AgentState, state: int, mask: Mask) -> None:
        forbidden, allows_all = self.row(agent, state), True
        for action in range(self.n_actions):
            allows_all &= is_legal(mask, action)
        for action in range(self.n_actions):
            forbidden[action] = allows_all | (not is_legal(mask, action))
        if unlikely(not self.flags[0]):
            self.flags[0] = 1


class Handle(Part):
    """An agent or population as compiled code sees it. It keeps their memory alive."""

    learner: Learner
    observations: Indices | Vectors
    seen: MaskMemory
    agent_states: Span[AgentState]
    n_actions: Const

    def act(self, agent_index: int, observation: Any, mask: Mask) -> int:
        """Return an action, or a fault."""
        if unlikely(np.uint64(agent_index) >= np.uint64(len(self.agent_states))):
            return Fault.BAD_AGENT.value
        if unlikely(not self.observations.holds(observation)):
            return Fault.BAD_STATE.value
        if unlikely(not any_legal(mask)):
            return Fault.EMPTY_MASK.value
        agent = self.agent_states[agent_index]
        if unlikely(self.learner.room(agent) < 1):
            return Fault.TABLE_FULL.value
        state = self.learner.encode(agent, observation)
        if unlikely(agent.fault != 0):
            return _take_fault(agent)
        self.seen.note_choice(agent, state, mask)
        action = self.learner.act(agent, state, mask)
        agent.awaiting_observe = agent.fault == 0
        return _take_fault(agent) if unlikely(agent.fault != 0) else action

    def observe(
        self,
        agent_index: int,
        observation: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> int:
        """Return 0, or a fault."""
        if unlikely(np.uint64(agent_index) >= np.uint64(len(self.agent_states))):
            return Fault.BAD_AGENT.value
        if unlikely(not self.observations.holds(observation)):
            return Fault.BAD_STATE.value
        if unlikely(not math.isfinite(reward)):
            return Fault.BAD_REWARD.value
        if unlikely(not (terminated or any_legal(mask))):
            return Fault.EMPTY_MASK.value
        agent = self.agent_states[agent_index]
        if unlikely(not agent.awaiting_observe):
            return Fault.NO_ACTION.value
        if unlikely(self.learner.room(agent) < 1):
            return Fault.TABLE_FULL.value
        state = self.learner.encode(agent, observation)
        if unlikely(agent.fault != 0):
            return _take_fault(agent)
        if not terminated:
            self.seen.note(agent, state, mask)
        self.learner.observe(agent, state, reward, terminated, truncated, mask)
        agent.awaiting_observe = False
        return _take_fault(agent) if unlikely(agent.fault != 0) else 0


@rule
def _take_fault(agent: AgentState) -> int:
    fault, agent.fault = agent.fault, 0
    return fault


class Unmasked(Part):
    def at(self, address: int, size: int) -> Mask:
        return None


class MaskAtAddress(Unmasked):
    def at(self, address: int, size: int) -> Mask:
        return span_at(address, np.uint8, size, 1)


# The C functions below take pointers as integers. `masks` is there for its type alone.


def _act(handle: Handle, masks: Unmasked, agent: int, index: int, vector: int, mask: int) -> int:
    observation = handle.observations.read(index, vector)
    return handle.act(agent, observation, masks.at(mask, handle.n_actions))


def _observe(
    handle: Handle,
    masks: Unmasked,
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


def _interrupt(handle: Handle, agent_index: int) -> int:
    agent = handle.agent_states[agent_index]
    agent.awaiting_observe = False
    handle.learner.interrupt(agent)
    return _take_fault(agent)


class StatsHandle(Part):
    """A history that is kept from outside the fused loop."""

    stats: EpisodeStats
    rollouts: Span[Rollout]


def _record(
    stats_handle: StatsHandle, agent: int, now: int, earned: float, length: int, cut: int
) -> int:
    """Count an episode, or with a `length` of 0 only bring the history up to `now`.

    `earned` is then the reward of the episodes that are under way.
    """
    rollout = stats_handle.rollouts[agent]
    if length:
        stats_handle.stats.add_episode(agent, rollout, earned, length, now)
        rollout.cut += cut
    else:
        rollout.earned = earned
        stats_handle.stats.close_points(agent, rollout, now)
    return 0


_INT, _FLOAT = types.int64, types.float64


def masks_type(masked: bool) -> Any:
    return (MaskAtAddress if masked else Unmasked)()._numba_type_


def act_address(handle: Handle, masked: bool, seconds: float) -> int:
    return function_address(_act, (handle._numba_type_, masks_type(masked), *[_INT] * 4), seconds)


def observe_address(handle: Handle, masked: bool, seconds: float) -> int:
    rest = *[_INT] * 3, _FLOAT, *[_INT] * 3
    return function_address(_observe, (handle._numba_type_, masks_type(masked), *rest), seconds)


def interrupt_address(handle: Handle) -> int:
    return function_address(_interrupt, (handle._numba_type_, _INT))


def record_address(stats_handle: StatsHandle) -> int:
    return function_address(_record, (stats_handle._numba_type_, _INT, _INT, _FLOAT, _INT, _INT))
