"""CartPole, MountainCar and Acrobot, with the dynamics and the precision of Gymnasium's."""

import math
from typing import Any

import numpy as np

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.envs.base import Env
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.fast_math import sine_cosine
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.spans import Span, window
from fastrl._core.random import uniform
from fastrl._core.rollout import Rollout

STATE_STRIDE = 16  # whole cache lines, which threads then never share
_STATE_SIZE = 4
_LARGEST_OBSERVATION = float(np.finfo(np.float32).max)


class ClassicControl(Env):
    """The state is float64, and an observation is rounded to float32."""

    states: Span[float]  # [agent, `STATE_STRIDE`]: the state, then the observation

    def state(self, agent: AgentState) -> Span[float]:
        return window(self.states, agent.index * STATE_STRIDE, _STATE_SIZE)

    def write_observation(self, agent: AgentState, numbers: Any) -> Span[float]:
        observation = window(self.states, agent.index * STATE_STRIDE + _STATE_SIZE, len(numbers))
        for index in range(len(numbers)):
            observation[index] = _as_float32(numbers[index])
        return observation

    def move_to(self, agent: AgentState, numbers: Any) -> None:
        """Take a new state, unless extreme constants have made the integration blow up."""
        size = abs(numbers[0]) + abs(numbers[1]) + abs(numbers[2]) + abs(numbers[3])
        if unlikely(not size <= _LARGEST_OBSERVATION):
            agent.fault = Fault.BAD_STATE.value
        else:
            state = self.state(agent)
            state[0], state[1], state[2], state[3] = numbers


class CartPole(ClassicControl):
    """Barto, Sutton and Anderson (1983). The state is x, its speed, θ and its speed."""

    gravity: float
    masspole: float
    total_mass: float
    length: float
    polemass_length: float
    force_mag: float
    tau: float
    x_threshold: float
    theta_threshold_radians: float
    living_reward: float
    falling_reward: float
    semi_implicit: int

    def reset(self, agent: AgentState, rollout: Rollout) -> Span[float]:
        state = self.state(agent)
        for index in range(4):
            state[index] = _between(agent, -0.05, 0.05)
        return self.write_observation(agent, state)

    def step(
        self, agent: AgentState, rollout: Rollout, action: int
    ) -> tuple[Span[float], float, bool]:
        state, tau, per_mass = self.state(agent), self.tau, 1.0 / self.total_mass
        x, speed, theta, spin = state[0], state[1], state[2], state[3]
        sine, cosine = sine_cosine(theta)
        force = (2 * action - 1) * self.force_mag
        push = (force + self.polemass_length * spin * spin * sine) * per_mass
        per_inertia = 1.0 / (self.length * (4 / 3 - self.masspole * cosine * cosine * per_mass))
        turning = (self.gravity * sine - cosine * push) * per_inertia
        new_speed = speed + tau * (push - self.polemass_length * cosine * per_mass * turning)
        new_spin = spin + tau * turning
        if self.semi_implicit:
            speed, spin = new_speed, new_spin
        x, theta = x + tau * speed, theta + tau * spin
        self.move_to(agent, (x, new_speed, theta, new_spin))
        fallen = (abs(x) > self.x_threshold) | (abs(theta) > self.theta_threshold_radians)
        return (
            self.write_observation(agent, state),
            self.falling_reward if fallen else self.living_reward,
            fallen,
        )


class MountainCar(ClassicControl):
    """Moore (1990). The state is the position and the velocity."""

    min_position: float
    max_position: float
    max_speed: float
    goal_position: float
    goal_velocity: float
    force: float
    gravity: float

    def reset(self, agent: AgentState, rollout: Rollout) -> Span[float]:
        state = self.state(agent)
        state[0], state[1] = _between(agent, -0.6, -0.4), 0.0
        return self.write_observation(agent, (state[0], state[1]))

    def step(
        self, agent: AgentState, rollout: Rollout, action: int
    ) -> tuple[Span[float], float, bool]:
        state = self.state(agent)
        position, slope = state[0], sine_cosine(3.0 * state[0])[1]
        velocity = state[1] + ((action - 1) * self.force - slope * self.gravity)
        # Predictable branches, as clipping would lengthen the chain from one action to the next.
        if unlikely(abs(velocity) > self.max_speed):
            velocity = _clip(velocity, -self.max_speed, self.max_speed)
        position += velocity
        if unlikely(position <= self.min_position or position > self.max_position):
            position = _clip(position, self.min_position, self.max_position)
            if position == self.min_position and velocity < 0.0:
                velocity = 0.0
        state[0], state[1] = position, velocity
        arrived = (position >= self.goal_position) & (velocity >= self.goal_velocity)
        return self.write_observation(agent, (position, velocity)), -1.0, arrived


class Acrobot(ClassicControl):
    """Sutton (1996). The state is the two joints' angles, then their speeds."""

    torques: Span[float]  # [action]
    torque_noise: float
    dt: float
    max_speed_1: float
    max_speed_2: float
    inertia_1: float  # of both links about the first joint, less the part that varies
    inertia_2: float  # of the second link about the second joint
    coupling: float  # m₂ l₁ lc₂
    weight_1: float  # (m₁ lc₁ + m₂ l₁) g
    weight_2: float  # m₂ lc₂ g
    by_the_book: int  # the paper leaves out one centrifugal term

    def reset(self, agent: AgentState, rollout: Rollout) -> Span[float]:
        state = self.state(agent)
        for index in range(4):
            state[index] = _as_float32(_between(agent, -0.1, 0.1))
        return self.observe_tip(agent)[0]

    def step(
        self, agent: AgentState, rollout: Rollout, action: int
    ) -> tuple[Span[float], float, bool]:
        state, torque = self.state(agent), self.torques[action]
        if self.torque_noise > 0.0:
            torque += _between(agent, -self.torque_noise, self.torque_noise)
        end = probe = start = state[0], state[1], state[2], state[3]
        for stage in range(4):  # of the classical Runge-Kutta method
            rates = self.rates(probe, torque)
            end = _advanced(end, rates, self.dt * (1 / 3 if 0 < stage < 3 else 1 / 6))
            probe = _advanced(start, rates, self.dt * (0.5 if stage < 2 else 1.0))
        speed_1 = _clip(end[2], -self.max_speed_1, self.max_speed_1)
        speed_2 = _clip(end[3], -self.max_speed_2, self.max_speed_2)
        self.move_to(agent, (_wrap(end[0]), _wrap(end[1]), speed_1, speed_2))
        observation, height = self.observe_tip(agent)
        return observation, 0.0 if height > 1.0 else -1.0, height > 1.0

    def rates(self, state: Any, torque: float) -> tuple[float, float, float, float]:
        angle_1, angle_2, speed_1, speed_2 = state
        (sine_1, cosine_1), (sine_2, cosine_2) = sine_cosine(angle_1), sine_cosine(angle_2)
        # The mass matrix is [[whole, shared], [shared, inertia_2]].
        whole = self.inertia_1 + 2.0 * self.coupling * cosine_2
        shared = self.inertia_2 + self.coupling * cosine_2
        swing = self.coupling * sine_2
        pull = self.weight_2 * (sine_1 * cosine_2 + cosine_1 * sine_2)
        force_1 = swing * speed_2 * (speed_2 + 2.0 * speed_1) - self.weight_1 * sine_1 - pull
        force_2 = torque - pull - (swing * speed_1 * speed_1 if self.by_the_book else 0.0)
        scale = 1.0 / (whole * self.inertia_2 - shared * shared)
        turning_1 = (self.inertia_2 * force_1 - shared * force_2) * scale
        return speed_1, speed_2, turning_1, (whole * force_2 - shared * force_1) * scale

    def observe_tip(self, agent: AgentState) -> tuple[Span[float], float]:
        """Return the observation, and the height of the tip."""
        state = self.state(agent)
        (sine_1, cosine_1), (sine_2, cosine_2) = sine_cosine(state[0]), sine_cosine(state[1])
        observation = self.write_observation(
            agent, (cosine_1, sine_1, cosine_2, sine_2, state[2], state[3])
        )
        return observation, sine_1 * sine_2 - cosine_1 * cosine_2 - cosine_1


@rule
def _as_float32(value: float) -> float:
    return np.float64(np.float32(value))


@rule
def _between(agent: AgentState, low: float, high: float) -> float:
    return low + (high - low) * uniform(agent)


@rule
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@rule
def _wrap(angle: float) -> float:
    if unlikely(abs(angle) > math.pi):
        return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))
    return angle


@rule
def _advanced(state: Any, rates: Any, time: float) -> tuple[float, float, float, float]:
    return (
        state[0] + time * rates[0],
        state[1] + time * rates[1],
        state[2] + time * rates[2],
        state[3] + time * rates[3],
    )
