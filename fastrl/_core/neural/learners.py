"""The SARSA critic, the actor-critic and DQN. All three fit action values by `Neural.fit`.

Sections are those of Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd edition.
"""

import dataclasses
import math
from typing import Any

import numba

from fastrl._core.agent_state import AGENT_STATE, AgentState, Fault, ScheduleState
from fastrl._core.choice import epsilon_greedy, explores, greedy, is_legal
from fastrl._core.jit.calls import call_routine, routine
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.matmul_tiles import no_vectorize
from fastrl._core.jit.row_scan import row_max
from fastrl._core.jit.spans import Mask, Span, address_of, window
from fastrl._core.learner import Learner
from fastrl._core.neural.inputs import LARGEST_NUMBER, Inputs, ScaledInputs
from fastrl._core.neural.network import Network
from fastrl._core.neural.replay_buffer import ReplayBuffer, copy_mask
from fastrl._core.random import below, draw, uniform
from fastrl._core.schedules import Schedule

_AGENT_STATE = numba.from_dtype(AGENT_STATE)


class ObservationBuffer(Learner):
    """Holds two observations for each lane. A `state` says which; the other may be overwritten."""

    inputs: Inputs
    obs_buffer: Span[float]  # [lane, state, `buffer_stride`]
    buffer_stride: int

    def lane(self, agent: AgentState) -> int:
        return agent.lane

    def observation(self, agent: AgentState, state: int) -> Span[float]:
        start = (2 * self.lane(agent) + state) * self.buffer_stride
        return window(self.obs_buffer, start, self.inputs.n_numbers())

    def encode(self, agent: AgentState, observation: Any) -> int:
        if unlikely(not self.inputs.observations.holds(observation)):
            agent.fault = Fault.BAD_STATE.value
        else:
            self.inputs.observations.unpack(observation, self.observation(agent, 1 - agent.state))
        return 1 - agent.state

    def outputs(self, agent: AgentState, network: Network, state: int) -> Span[float]:
        """Return a network's outputs for a state, or zeros and a fault if they are not finite."""
        self.inputs.write_inputs(agent.index, self.observation(agent, state), network, 0)
        network.forward(agent.index, 1)
        outputs = network.output(agent.index, 0)
        for action in range(len(outputs)):
            if unlikely(not math.isfinite(outputs[action])):
                agent.fault, outputs[action] = Fault.NOT_FINITE.value, 0.0
        return outputs


class GreedyOnNetwork(ObservationBuffer):
    """Takes the action with the largest output, for `predict` and `evaluate`."""

    network: Network

    def lane(self, agent: AgentState) -> int:
        return agent.index  # it acts on each observation at once, so lanes can share

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        return greedy(self.outputs(agent, self.network, state), mask)


class Neural(ObservationBuffer):
    """An algorithm says how to `choose`, how to `complete_transition`, and when to `fit`."""

    experience: ReplayBuffer
    critic: Network
    alpha: Schedule
    exploration: Schedule
    batch: Span[int]  # [agent, `batch_stride`]: the slots to fit
    batch_size: int
    batch_stride: int

    def choose(self, agent: AgentState, state: int, mask: Mask) -> int:
        """Draw a legal action: ε-greedily, unless an algorithm has its own policy."""
        epsilon, bits = self.exploration.value(agent, agent.exploration, 0, 0), draw(agent)
        values = self.critic.output(agent.index, 0)  # stale, but exploring ignores the values
        if not explores(epsilon, bits):
            values = self.outputs(agent, self.critic, state)
        return epsilon_greedy(values, mask, epsilon, bits)

    def complete_transition(
        self, agent: AgentState, slot: int, state: int, terminated: bool, mask: Mask
    ) -> None:
        """Add to a new transition what its target will need."""
        raise NotImplementedError

    def next_value(self, slot: int, values: Span[float]) -> float:
        """Return the estimate that the target bootstraps from, given the next state's values."""
        raise NotImplementedError

    def learn(self, agent: AgentState, count: int) -> None:
        """Do the updates that are due after `count` transitions."""
        raise NotImplementedError

    def train(self, agent: AgentState, count: int) -> None:
        """Make a round of updates, for `learn` to call as the routine of `with_trainer`."""
        raise NotImplementedError

    def slots(self, agent: AgentState) -> Span[int]:
        return window(self.batch, agent.index * self.batch_stride, self.batch_size)

    def fit(self, agent: AgentState) -> None:
        """Take a semi-gradient step (section 10.1) on the transitions in `slots`."""
        agent_index, slots, size = agent.index, self.slots(agent), self.batch_size
        critic, experience = self.critic, self.experience
        for after in range(2):
            for row in range(size):
                numbers = experience.state(slots[row], after)
                self.inputs.write_inputs(agent_index, numbers, critic, after * size + row)
        critic.forward_pairs(agent_index, size)
        for row in range(size):
            slot, next_value = slots[row], 0.0
            if not experience.terminated[slot]:
                next_value = self.next_value(slot, critic.output(agent_index, size + row))
            reward = experience.rewards[slot] * self.inputs.reward_scale(agent_index)
            critic.set_td_gradient(
                agent_index, row, experience.actions[2 * slot], reward, agent.gamma, next_value
            )
        if not critic.improve(agent_index, size, self.alpha.value(agent, agent.alpha, 0, 0)):
            agent.fault = Fault.NOT_FINITE.value

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        agent.state, agent.action = state, self.choose(agent, state, mask)
        return agent.action

    def observe(
        self,
        agent: AgentState,
        state: int,
        reward: float,
        terminated: bool,
        truncated: bool,
        mask: Mask,
    ) -> None:
        if unlikely(abs(reward) > LARGEST_NUMBER):
            agent.fault = Fault.NOT_FINITE.value
        if unlikely(agent.fault != 0):
            return
        before, after = self.observation(agent, agent.state), self.observation(agent, state)
        slot = self.experience.write_next(
            agent.index, before, agent.action, reward, after, terminated
        )
        self.complete_transition(agent, slot, state, terminated, mask)
        if unlikely(agent.fault != 0):
            return
        count = self.experience.add(agent.index)
        self.inputs.update_moments(agent, count, before, reward, terminated | truncated)
        self.learn(agent, count)
        agent.steps += 1
        agent.episodes += terminated | truncated
        self.tick(agent, terminated | truncated)

    def tick(self, agent: AgentState, episode_ended: bool) -> None:
        self.alpha.tick(agent.alpha, episode_ended)
        self.exploration.tick(agent.exploration, episode_ended)


class DQN(Neural):
    """Mnih et al. (2015): the best next value, on transitions replayed at random."""

    warmup: int
    update_every: int
    trainer: int = 0

    def complete_transition(
        self, agent: AgentState, slot: int, state: int, terminated: bool, mask: Mask
    ) -> None:
        copy_mask(mask, self.experience.mask(slot))

    def next_value(self, slot: int, values: Span[float]) -> float:
        return row_max(values, self.experience.mask(slot))

    def learn(self, agent: AgentState, count: int) -> None:
        if count >= self.warmup and count % self.update_every == 0:
            call_routine(self.trainer, (self, agent, count))

    def train(self, agent: AgentState, count: int) -> None:
        slots, held = self.slots(agent), min(count, self.experience.capacity)
        for row in range(len(slots)):
            slots[row] = agent.index * self.experience.capacity + below(agent, held)
            self.experience.prefetch(slots[row])
        self.fit(agent)


class Sarsa(Neural):
    """Section 10.1: the value of the action that is taken next, on fresh transitions only."""

    def complete_transition(
        self, agent: AgentState, slot: int, state: int, terminated: bool, mask: Mask
    ) -> None:
        self.draw_next_action(agent, slot, state, terminated, mask)

    def draw_next_action(
        self, agent: AgentState, slot: int, state: int, terminated: bool, mask: Mask
    ) -> None:
        """Draw the next action now, for the target. `act` will return it."""
        agent.has_next_action = not terminated
        if not terminated:
            agent.state, agent.action = state, self.choose(agent, state, mask)
            agent.has_next_action = not agent.fault
            self.experience.actions[2 * slot + 1] = agent.action

    def act(self, agent: AgentState, state: int, mask: Mask) -> int:
        kept = agent.has_next_action and is_legal(mask, agent.action)
        if kept and state != agent.state:
            for index in range(self.inputs.n_numbers()):
                kept &= self.observation(agent, 0)[index] == self.observation(agent, 1)[index]
        if not kept:
            agent.has_next_action = False
            agent.state, agent.action = state, self.choose(agent, state, mask)
        return agent.action

    def next_value(self, slot: int, values: Span[float]) -> float:
        return values[self.experience.actions[2 * slot + 1]]

    def learn(self, agent: AgentState, count: int) -> None:
        if count % self.batch_size == 0:
            self.update_critic(agent, count)

    def update_critic(self, agent: AgentState, count: int) -> None:
        slots, first = self.slots(agent), self.experience.slot(agent.index, count - self.batch_size)
        for row in range(len(slots)):
            slots[row] = first + row  # the ring holds a whole number of batches
        self.fit(agent)


class SarsaOfPolicy(Sarsa):
    """Evaluates a user's policy: a routine of `context` and the address of the numbers."""

    policy: int
    context: int
    refused: Span[float]  # a flag, then the action that was not legal

    def choose(self, agent: AgentState, state: int, mask: Mask) -> int:
        if not agent.fault:
            answer = call_routine(
                self.policy, (self.context, address_of(self.observation(agent, state)))
            )
            whole = 0 <= answer < self.experience.n_actions and answer == int(answer)
            if whole and is_legal(mask, int(answer)):
                return int(answer)
            agent.fault, self.refused[0], self.refused[1] = Fault.NO_ACTION.value, 1.0, answer
        action = 0
        while not is_legal(mask, action):  # the fused loop plays on until it notices the fault
            action += 1
        return action


class ActorCritic(Sarsa):
    """A softmax policy that climbs Σ π(a | s) Q(s, a) + β · entropy, over all actions at once
    (section 13.3, equation 13.6). `agent.exploration` holds β.
    """

    inputs: ScaledInputs
    actor: Network
    actor_alpha: Schedule
    actor_alphas: Span[ScheduleState]  # [agent], for `actor_alpha`
    masks: Span[int]  # [lane, `mask_stride`], of the state in which the last action was chosen
    mask_stride: int
    trainer: int = 0

    def last_mask(self, agent: AgentState) -> Span[int]:
        return window(self.masks, agent.lane * self.mask_stride, self.experience.n_actions)

    def choose(self, agent: AgentState, state: int, mask: Mask) -> int:
        legal, probabilities = self.last_mask(agent), self.actor.grad(agent.index, 0)
        copy_mask(mask, legal)
        _softmax(self.outputs(agent, self.actor, state), legal, probabilities)
        threshold, action = uniform(agent), 0
        for index in range(len(probabilities)):
            no_vectorize()
            if threshold >= 0.0 and probabilities[index] > 0.0:
                action = index
            threshold -= probabilities[index]
        return action

    def complete_transition(
        self, agent: AgentState, slot: int, state: int, terminated: bool, mask: Mask
    ) -> None:
        copy_mask(self.last_mask(agent), self.experience.mask(slot))
        self.draw_next_action(agent, slot, state, terminated, mask)

    def learn(self, agent: AgentState, count: int) -> None:
        if count % self.batch_size == 0:
            call_routine(self.trainer, (self, agent, count))

    def train(self, agent: AgentState, count: int) -> None:
        self.update_critic(agent, count)
        if count % self.experience.capacity == 0 and not agent.fault:
            self.improve_actor(agent)

    def improve_actor(self, agent: AgentState) -> None:
        agent_index, actor, critic, size = (
            agent.index,
            self.actor,
            self.critic,
            self.experience.capacity,
        )
        for row in range(size):
            numbers = self.experience.state(agent_index * size + row, 0)
            self.inputs.write_inputs(agent_index, numbers, actor, row)
            self.inputs.write_inputs(agent_index, numbers, critic, row)
        actor.forward(agent_index, size)
        critic.forward(agent_index, size)
        entropy = self.exploration.value(agent, agent.exploration, 0, 0)
        entropy *= self.inputs.typical_reward(agent_index)
        for row in range(size):
            logits, grad = actor.output(agent_index, row), actor.grad(agent_index, row)
            _softmax(logits, self.experience.mask(agent_index * size + row), grad)
            # log π differs from the logits by a constant, which the mean takes out.
            values, mean = critic.output(agent_index, row), 0.0
            for action in range(len(grad)):
                no_vectorize()
                mean += grad[action] * (values[action] - entropy * logits[action])
            for action in range(len(grad)):
                no_vectorize()
                grad[action] *= mean - (values[action] - entropy * logits[action])
        rate = self.actor_alpha.value(agent, self.actor_alphas[agent_index], 0, 0)
        if not actor.improve(agent_index, size, rate):
            agent.fault = Fault.NOT_FINITE.value

    def tick(self, agent: AgentState, episode_ended: bool) -> None:
        self.alpha.tick(agent.alpha, episode_ended)
        self.exploration.tick(agent.exploration, episode_ended)
        self.actor_alpha.tick(self.actor_alphas[agent.index], episode_ended)


def with_trainer(learner: DQN | ActorCritic) -> Learner:
    """Compile a learner's updates as a routine, once for every env and interface."""
    address = routine(_train, learner._numba_type_, _AGENT_STATE, numba.int64)
    return dataclasses.replace(learner, trainer=address)


def _train(learner: Neural, agent: AgentState, count: int) -> float:
    learner.train(agent, count)
    return 0.0


@rule
def _softmax(logits: Span[float], mask: Span[int], probabilities: Span[float]) -> None:
    best, total = row_max(logits, mask), 0.0
    for action in range(len(logits)):
        no_vectorize()
        probabilities[action] = math.exp(logits[action] - best) if mask[action] else 0.0
        total += probabilities[action]
    for action in range(len(logits)):
        no_vectorize()
        probabilities[action] /= total
