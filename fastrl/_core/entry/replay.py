"""Learning from logged transitions, by taking their actions."""

from fastrl._core.agent_state import AgentState
from fastrl._core.entry.handle import Handle
from fastrl._core.jit.compiler import kernel
from fastrl._core.jit.intrinsics import select, unlikely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Mask, Span, address_of, on_stack, prefetch, prefetch_all, window
from fastrl._core.policies import Policy
from fastrl._core.values.tables import Table

_AHEAD = 12  # transitions whose rows are being loaded


class Logged(Policy):
    """Takes the log's action where there is one, so that SARSA bootstraps from that."""

    own: Policy
    action: Span[int]  # [1], or -1
    looks_ahead: Const  # or else the choice is about to be overwritten

    def choose(self, agent: AgentState, table: Table, state: int, mask: Mask) -> int:
        if not self.looks_ahead:
            return 0
        if self.action[0] < 0:
            return self.own.choose(agent, table, state, mask)
        table.row(agent, state)  # for `value_in_last_row`
        return self.action[0]

    def expectation(self, agent: AgentState, table: Table, state: int, mask: Mask) -> float:
        return self.own.expectation(agent, table, state, mask)

    def count(self, agent: AgentState, state: int, action: int) -> None:
        self.own.count(agent, state, action)


class Log(Part):
    """Checked columns. An observation is a row, or else `width` numbers."""

    states: Span[int]
    next_states: Span[int]
    vectors: Span[float]
    next_vectors: Span[float]
    width: int
    actions: Span[int]
    rewards: Span[float]
    terminated: Span[bool]
    truncated: Span[bool]
    next_masks: Mask  # [transition, action], or None
    action: Span[int]  # that of `Logged`
    looks_ahead: Const  # the learner chooses the next action as it learns
    far_table: Span[float]  # if its rows are the observations, and it is too large for the cache

    def goes_on(self, index: int) -> bool:
        """Say whether the next transition starts where this one ends."""
        if index + 1 == len(self.actions):
            return False
        same = self.next_states[index] == self.states[index + 1]
        for at in range(index * self.width, (index + 1) * self.width):
            same &= self.next_vectors[at] == self.vectors[at + self.width]
        return same & (not self.truncated[index])


@kernel
def replay(handle: Handle, log: Log, agent_index: int, first: int, stop: int) -> int:
    """Have one agent learn from these transitions. Return a fault, or how far it had room to go."""
    own = on_stack(handle.agent_states, 1)  # which no write to a table can alias
    own[0] = handle.agent_states[agent_index]
    agent, learner, n_actions, index = own[0], handle.learner, handle.n_actions, first
    while index < stop and not unlikely((agent.fault != 0) | (learner.room(agent) < 1)):
        if len(log.far_table) and index + _AHEAD < len(log.actions):
            cell = log.states[index + _AHEAD] * n_actions + log.actions[index + _AHEAD]
            prefetch(log.far_table, agent.table + cell)
            row = agent.table + log.next_states[index + _AHEAD] * n_actions
            prefetch_all(log.far_table, row, n_actions, 8)
        offset = 8 * index * log.width
        observation = handle.observations.read(log.states[index], address_of(log.vectors) + offset)
        action = log.actions[index]
        if log.looks_ahead:
            log.action[0] = action
        learner.act(agent, learner.encode(agent, observation), None)
        agent.action = action
        if unlikely((agent.fault != 0) | (learner.room(agent) < 1)):
            break

        if log.looks_ahead:
            following = log.actions[min(index + 1, len(log.actions) - 1)]
            log.action[0] = select(log.goes_on(index), following, -1)
        address, terminated = address_of(log.next_vectors) + offset, log.terminated[index]
        state = learner.encode(agent, handle.observations.read(log.next_states[index], address))
        mask = window(log.next_masks, index * n_actions, n_actions)
        if not terminated:
            handle.seen.note(agent, state, mask)
        learner.observe(agent, state, log.rewards[index], terminated, log.truncated[index], mask)
        index += 1
    fault, agent.fault, agent.awaiting_observe = agent.fault, 0, False
    handle.agent_states[agent_index] = own[0]
    return fault if fault else index
