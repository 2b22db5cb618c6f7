"""Learning from logged transitions, by taking their actions."""

from fastrl._core.agent_state import AgentState
from fastrl._core.entry.handle import Handle
from fastrl._core.jit.compiler import kernel
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Mask, Span, address_of, on_stack, prefetch, prefetch_all, window
from fastrl._core.policies import Policy
from fastrl._core.values.tables import Table


class Logged(Policy):
    """Takes the log's action where there is one, so that SARSA bootstraps from that.

    The action, or -1, is in `agent.summary`, which only the fused loop otherwise uses.
    """

    own: Policy
    looks_ahead: Const  # or else the choice is about to be overwritten

    def choose(self, agent: AgentState, table: Table, state: int, mask: Mask) -> int:
        if not self.looks_ahead:
            return 0
        if unlikely(agent.summary < 0):
            return self.own.choose(agent, table, state, mask)
        table.row(agent, state)  # for `value_in_last_row`
        return agent.summary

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
    width: Const
    actions: Span[int]
    rewards: Span[float]
    terminated: Span[bool]
    truncated: Span[bool]
    next_masks: Mask  # [transition, action], or None
    looks_ahead: Const  # the learner chooses the next action as it learns
    far: Const  # the observations are the rows of `table`, which is too large for the cache
    table: Span[float]

    def prefetch(self, agent: AgentState, index: int, n_actions: int) -> None:
        """Start loading what a later transition will read: about 4 KB ahead, or 24 cells."""
        distance = 24 if self.looks_ahead else min(16, 2 + 256 // n_actions)
        later = min(index + distance, len(self.actions) - 1)
        prefetch(self.table, agent.table + self.states[later] * n_actions + self.actions[later])
        if not self.looks_ahead:
            prefetch_all(
                self.table, agent.table + self.next_states[later] * n_actions, n_actions, 8
            )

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
        if log.far:
            log.prefetch(agent, index, n_actions)
        offset = 8 * index * log.width
        observation = handle.observations.read(log.states[index], address_of(log.vectors) + offset)
        agent.summary = action = log.actions[index]
        learner.act(agent, learner.encode(agent, observation), None)
        agent.action = action
        if unlikely((agent.fault != 0) | (learner.room(agent) < 1)):
            break

        if log.looks_ahead:
            agent.summary = log.actions[index + 1] if log.goes_on(index) else -1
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
