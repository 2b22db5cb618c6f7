"""The SARSA critic, the actor-critic and DQN. All three fit action values by `Neural.fit`.

Sections are those of Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd edition.
"""

import dataclasses
import math
from typing import Any

import numba

from fastrl._core.agent_state import MIND, Fault, Mind
from fastrl._core.choice import epsilon_greedy, explores, greedy, is_legal
from fastrl._core.jit.calls import call_routine, routine
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import rarely
from fastrl._core.jit.matmul_tiles import one_at_a_time
from fastrl._core.jit.row_scan import row_max
from fastrl._core.jit.spans import Span, address_of, window
from fastrl._core.learner import Learner
from fastrl._core.neural.inputs import LARGEST_NUMBER, Inputs, ScaledInputs
from fastrl._core.neural.network import Network
from fastrl._core.neural.replay_buffer import Experience, copy_mask
from fastrl._core.random import below, draw, uniform
from fastrl._core.schedules import Constant

_MIND = numba.from_dtype(MIND)


class Viewer(Learner):
    """Holds two observations for each lane. A `state` says which; the other may be overwritten."""

    inputs: Inputs
    sights: Span  # [lane, state, `sight_stride`]
    sight_stride: int

    def lane(self, mind: Mind) -> int:
        return mind.lane

    def sight(self, mind: Mind, state: int) -> Span:
        start = (2 * self.lane(mind) + state) * self.sight_stride
        return window(self.sights, start, self.inputs.n_numbers())

    def perceive(self, mind: Mind, observation: Any) -> int:
        if rarely(not self.inputs.observations.holds(observation)):
            mind.fault = Fault.BAD_STATE.value
        else:
            self.inputs.observations.spell(observation, self.sight(mind, 1 - mind.state))
        return 1 - mind.state

    def outputs(self, mind: Mind, network: Network, state: int) -> Span:
        """Return a network's outputs for a state, or zeros and a fault if they are not finite."""
        self.inputs.present(mind.agent, self.sight(mind, state), network.input(mind.agent, 0))
        network.forward(mind.agent, 1)
        outputs = network.output(mind.agent, 0)
        for action in range(len(outputs)):
            if rarely(not math.isfinite(outputs[action])):
                mind.fault, outputs[action] = Fault.NOT_FINITE.value, 0.0
        return outputs


class Greedy(Viewer):
    """Takes the action with the largest output, for `predict` and `evaluate`."""

    network: Network

    def lane(self, mind: Mind) -> int:
        return mind.agent  # it acts on each observation at once, so lanes can share

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        return greedy(self.outputs(mind, self.network, state), mask)


class Neural(Viewer):
    """An algorithm says how to `choose`, what to `look_ahead` to, and when to `fit` what."""

    experience: Experience
    critic: Network
    alpha: Constant
    exploration: Constant
    batch: Span  # [agent, `batch_stride`]: the slots to fit
    batch_size: int
    batch_stride: int

    def choose(self, mind: Mind, state: int, mask: Span) -> int:
        """Draw a legal action: ε-greedily, unless an algorithm has its own policy."""
        epsilon, bits = self.exploration.value(mind, mind.exploration, 0, 0), draw(mind)
        values = self.critic.output(mind.agent, 0)  # stale, which exploring does not mind
        if not explores(epsilon, bits):
            values = self.outputs(mind, self.critic, state)
        return epsilon_greedy(values, mask, epsilon, bits)

    def look_ahead(self, mind: Mind, slot: int, state: int, terminated: bool, mask: Span) -> None:
        """Add to a new transition what its target will need."""
        raise NotImplementedError

    def next_value(self, slot: int, values: Span) -> float:
        """Return the estimate that the target bootstraps from, given the next state's values."""
        raise NotImplementedError

    def learn(self, mind: Mind, count: int) -> None:
        """Do the updates that are due after `count` transitions."""
        raise NotImplementedError

    def train(self, mind: Mind, count: int) -> None:
        """Make a round of updates, for `learn` to call as the routine of `with_trainer`."""
        raise NotImplementedError

    def slots(self, mind: Mind) -> Span:
        return window(self.batch, mind.agent * self.batch_stride, self.batch_size)

    def fit(self, mind: Mind) -> None:
        """Take a semi-gradient step (section 10.1) on the transitions in `slots`."""
        agent, slots, size = mind.agent, self.slots(mind), self.batch_size
        critic, experience = self.critic, self.experience
        for after in range(2):
            for row in range(size):
                numbers = experience.state(slots[row], after)
                self.inputs.present(agent, numbers, critic.input(agent, after * size + row))
        critic.forward_pairs(agent, size)
        for row in range(size):
            slot, next_value = slots[row], 0.0
            if not experience.terminated[slot]:
                next_value = self.next_value(slot, critic.output(agent, size + row))
            reward = experience.rewards[slot] * self.inputs.reward_scale(agent)
            critic.aim(agent, row, experience.actions[2 * slot], reward, mind.gamma, next_value)
        if not critic.improve(agent, size, self.alpha.value(mind, mind.alpha, 0, 0)):
            mind.fault = Fault.NOT_FINITE.value

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        mind.state, mind.action = state, self.choose(mind, state, mask)
        return mind.action

    def observe(
        self, mind: Mind, state: int, reward: float, terminated: bool, truncated: bool, mask: Span
    ) -> None:
        if rarely(abs(reward) > LARGEST_NUMBER):
            mind.fault = Fault.NOT_FINITE.value
        if rarely(mind.fault != 0):
            return
        before, after = self.sight(mind, mind.state), self.sight(mind, state)
        slot = self.experience.draft(mind.agent, before, mind.action, reward, after, terminated)
        self.look_ahead(mind, slot, state, terminated, mask)
        if rarely(mind.fault != 0):
            return
        count = self.experience.add(mind.agent)
        self.inputs.note(mind, count, before, reward, terminated | truncated)
        self.learn(mind, count)
        mind.steps += 1
        mind.episodes += terminated | truncated
        self.tick(mind, terminated | truncated)

    def tick(self, mind: Mind, episode_ended: bool) -> None:
        self.alpha.tick(mind.alpha, episode_ended)
        self.exploration.tick(mind.exploration, episode_ended)


class DQN(Neural):
    """Mnih et al. (2015): the best next value, on transitions replayed at random."""

    warmup: int
    update_every: int
    trainer: int = 0

    def look_ahead(self, mind: Mind, slot: int, state: int, terminated: bool, mask: Span) -> None:
        copy_mask(mask, self.experience.mask(slot))

    def next_value(self, slot: int, values: Span) -> float:
        return row_max(values, self.experience.mask(slot))

    def learn(self, mind: Mind, count: int) -> None:
        if count >= self.warmup and count % self.update_every == 0:
            call_routine(self.trainer, (self, mind, count))

    def train(self, mind: Mind, count: int) -> None:
        slots, held = self.slots(mind), min(count, self.experience.capacity)
        for row in range(len(slots)):
            slots[row] = mind.agent * self.experience.capacity + below(mind, held)
            self.experience.fetch(slots[row])
        self.fit(mind)


class Sarsa(Neural):
    """Section 10.1: the value of the action that is taken next, on fresh transitions only."""

    def look_ahead(self, mind: Mind, slot: int, state: int, terminated: bool, mask: Span) -> None:
        self.commit(mind, slot, state, terminated, mask)

    def commit(self, mind: Mind, slot: int, state: int, terminated: bool, mask: Span) -> None:
        """Draw the next action now, for the target. `act` will return it."""
        mind.committed = not terminated
        if not terminated:
            mind.state, mind.action = state, self.choose(mind, state, mask)
            mind.committed = not mind.fault
            self.experience.actions[2 * slot + 1] = mind.action

    def act(self, mind: Mind, state: int, mask: Span) -> int:
        kept = mind.committed and is_legal(mask, mind.action)
        if kept and state != mind.state:
            for index in range(self.inputs.n_numbers()):
                kept &= self.sight(mind, 0)[index] == self.sight(mind, 1)[index]
        if not kept:
            mind.committed = False
            mind.state, mind.action = state, self.choose(mind, state, mask)
        return mind.action

    def next_value(self, slot: int, values: Span) -> float:
        return values[self.experience.actions[2 * slot + 1]]

    def learn(self, mind: Mind, count: int) -> None:
        if count % self.batch_size == 0:
            self.criticise(mind, count)

    def criticise(self, mind: Mind, count: int) -> None:
        slots, first = self.slots(mind), self.experience.slot(mind.agent, count - self.batch_size)
        for row in range(len(slots)):
            slots[row] = first + row  # the ring holds a whole number of batches
        self.fit(mind)


class SarsaOfPolicy(Sarsa):
    """Evaluates a user's policy: a routine of `context` and the address of the numbers."""

    policy: int
    context: int
    refused: Span  # a flag, then the action that was not legal

    def choose(self, mind: Mind, state: int, mask: Span) -> int:
        if not mind.fault:
            answer = call_routine(self.policy, (self.context, address_of(self.sight(mind, state))))
            whole = 0 <= answer < self.experience.n_actions and answer == int(answer)
            if whole and is_legal(mask, int(answer)):
                return int(answer)
            mind.fault, self.refused[0], self.refused[1] = Fault.NO_ACTION.value, 1.0, answer
        action = 0
        while not is_legal(mask, action):  # the fused loop plays on until it notices the fault
            action += 1
        return action


class ActorCritic(Sarsa):
    """A softmax policy that climbs Σ π(a | s) Q(s, a) + β · entropy, over all actions at once
    (section 13.3, equation 13.6). `mind.exploration` holds β.
    """

    inputs: ScaledInputs
    actor: Network
    actor_alpha: Constant
    actor_settings: Span  # [agent], for `actor_alpha`
    masks: Span  # [lane, `mask_stride`], of the state in which the last action was chosen
    mask_stride: int
    trainer: int = 0

    def last_mask(self, mind: Mind) -> Span:
        return window(self.masks, mind.lane * self.mask_stride, self.experience.n_actions)

    def choose(self, mind: Mind, state: int, mask: Span) -> int:
        legal, chances = self.last_mask(mind), self.actor.slope(mind.agent, 0)
        copy_mask(mask, legal)
        _softmax(self.outputs(mind, self.actor, state), legal, chances)
        mark, action = uniform(mind), 0
        for index in range(len(chances)):
            one_at_a_time()
            if mark >= 0.0 and chances[index] > 0.0:
                action = index
            mark -= chances[index]
        return action

    def look_ahead(self, mind: Mind, slot: int, state: int, terminated: bool, mask: Span) -> None:
        copy_mask(self.last_mask(mind), self.experience.mask(slot))
        self.commit(mind, slot, state, terminated, mask)

    def learn(self, mind: Mind, count: int) -> None:
        if count % self.batch_size == 0:
            call_routine(self.trainer, (self, mind, count))

    def train(self, mind: Mind, count: int) -> None:
        self.criticise(mind, count)
        if count % self.experience.capacity == 0 and not mind.fault:
            self.improve_actor(mind)

    def improve_actor(self, mind: Mind) -> None:
        agent, actor, critic, size = mind.agent, self.actor, self.critic, self.experience.capacity
        for row in range(size):
            numbers = self.experience.state(agent * size + row, 0)
            self.inputs.present(agent, numbers, actor.input(agent, row))
        inputs, copy = actor.inputs(agent, 0, size), critic.inputs(agent, 0, size)
        for index in range(len(inputs)):
            copy[index] = inputs[index]
        actor.forward(agent, size)
        critic.forward(agent, size)
        entropy = self.exploration.value(mind, mind.exploration, 0, 0)
        entropy *= self.inputs.typical_reward(agent)
        for row in range(size):
            logits, slope = actor.output(agent, row), actor.slope(agent, row)
            _softmax(logits, self.experience.mask(agent * size + row), slope)
            # log π differs from the logits by a constant, which the mean takes out.
            values, mean = critic.output(agent, row), 0.0
            for action in range(len(slope)):
                one_at_a_time()
                mean += slope[action] * (values[action] - entropy * logits[action])
            for action in range(len(slope)):
                one_at_a_time()
                slope[action] *= mean - (values[action] - entropy * logits[action])
        rate = self.actor_alpha.value(mind, self.actor_settings[agent], 0, 0)
        if not actor.improve(agent, size, rate):
            mind.fault = Fault.NOT_FINITE.value

    def tick(self, mind: Mind, episode_ended: bool) -> None:
        self.alpha.tick(mind.alpha, episode_ended)
        self.exploration.tick(mind.exploration, episode_ended)
        self.actor_alpha.tick(self.actor_settings[mind.agent], episode_ended)


def with_trainer(learner: DQN | ActorCritic) -> Learner:
    """Compile a learner's updates apart, once for every env and interface."""
    address = routine(_train, learner._numba_type_, _MIND, numba.int64)
    return dataclasses.replace(learner, trainer=address)


def _train(learner: Neural, mind: Mind, count: int) -> float:
    learner.train(mind, count)
    return 0.0


@rule
def _softmax(logits: Span, mask: Span, chances: Span) -> None:
    best, total = row_max(logits, mask), 0.0
    for action in range(len(logits)):
        one_at_a_time()
        chances[action] = math.exp(logits[action] - best) if mask[action] else 0.0
        total += chances[action]
    for action in range(len(logits)):
        one_at_a_time()
        chances[action] /= total
