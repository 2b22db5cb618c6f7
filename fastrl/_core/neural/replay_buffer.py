"""Each agent's latest transitions, in a ring."""

from fastrl._core.choice import is_legal
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.matmul_tiles import no_vectorize
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Mask, Span, prefetch, window
from fastrl._core.neural.network import COUNTER_STRIDE


class ReplayBuffer(Part):
    """A `slot` counts from the start of the first agent's ring."""

    counts: Span[int]  # [agent, `COUNTER_STRIDE`]: the transitions that have ever been added
    states: Span[float]  # [agent, slot, before or after, number]
    actions: Span[int]  # [agent, slot, before or after]
    rewards: Span[float]  # [agent, slot]
    terminated: Span[int]  # [agent, slot]
    masks: Span[int]  # [agent, slot, action], of whichever state the algorithm needs them for
    # [agent, slot]: how many slots on is the next transition of its episode; 0 for none. It is
    # empty if the algorithm looks only one step ahead.
    successors: Span[int]
    capacity: int
    n_numbers: int
    n_actions: int

    def count(self, agent: int) -> int:
        return self.counts[agent * COUNTER_STRIDE]

    def slot(self, agent: int, position: int) -> int:
        return agent * self.capacity + position % self.capacity

    def state(self, slot: int, after: int) -> Span[float]:
        return window(self.states, (2 * slot + after) * self.n_numbers, self.n_numbers)

    def mask(self, slot: int) -> Span[int]:
        return window(self.masks, slot * self.n_actions, self.n_actions)

    def prefetch(self, slot: int) -> None:
        """Start loading a transition, so that a batch's waits for memory overlap."""
        prefetch(self.states, 2 * slot * self.n_numbers)
        prefetch(self.actions, 2 * slot)
        prefetch(self.states, 2 * (slot + 2) * self.n_numbers)
        prefetch(self.successors, slot)
        prefetch(self.rewards, slot)
        prefetch(self.terminated, slot)
        prefetch(self.masks, slot * self.n_actions)

    def write_next(
        self,
        agent: int,
        state: Span[float],
        action: int,
        reward: float,
        after: Span[float],
        terminated: bool,
    ) -> int:
        """Write a transition over the oldest, and return its slot. It counts once `add` is run."""
        slot = self.slot(agent, self.count(agent))
        for index in range(self.n_numbers):
            no_vectorize()
            self.state(slot, 0)[index], self.state(slot, 1)[index] = state[index], after[index]
        self.actions[2 * slot], self.rewards[slot] = action, reward
        self.terminated[slot] = terminated
        return slot

    def link(self, agent: int, slot: int, previous: int, on_policy: bool) -> None:
        """Make a new transition the successor of number `previous`, from 1, if it goes on from it.

        It does if it starts in the state, and `on_policy` with the action, that the other led to.
        """
        self.successors[slot], gap = 0, self.count(agent) + 1 - previous
        if previous and 0 < gap < self.capacity:
            earlier = self.slot(agent, previous - 1)
            follows = not on_policy or self.actions[2 * earlier + 1] == self.actions[2 * slot]
            for index in range(self.n_numbers):
                no_vectorize()
                follows &= self.state(earlier, 1)[index] == self.state(slot, 0)[index]
            self.successors[earlier] = gap if follows else 0

    def add(self, agent: int) -> int:
        self.counts[agent * COUNTER_STRIDE] += 1
        return self.count(agent)


@rule
def copy_mask(mask: Mask, out: Span[int]) -> None:
    for action in range(len(out)):
        no_vectorize()
        out[action] = is_legal(mask, action)
