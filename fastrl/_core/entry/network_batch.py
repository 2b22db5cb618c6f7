"""A network on a caller's arrays, of any length.

The C functions take pointers as integers, and return 0 or a fault.
"""

import math
from typing import Any

import numpy as np
from numba import int64

from fastrl._core.agent_state import AgentState, Fault
from fastrl._core.jit.compiler import function_address, kernel, rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.matmul_tiles import no_vectorize
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span, span_at, window
from fastrl._core.neural.inputs import LARGEST_NUMBER, Inputs
from fastrl._core.neural.network import Network
from fastrl._core.schedules import Schedule

ROWS = 256  # a longer batch is taken in parts, which stay in the cache


class Batches(Part):
    network: Network
    sparse: Network  # the same, for states that are nearly all zeros
    alpha: Schedule
    agent_states: Span[AgentState]


def _update(
    batches: Batches,
    total: int,
    states_at: int,
    actions_at: int,
    rewards_at: int,
    next_states_at: int,
    next_actions_at: int,
    terminated_at: int,
    errors_at: int,
) -> int:
    """Have each agent take one step on the mean SARSA loss."""
    network, width = batches.network, batches.network.n_inputs
    states = span_at(states_at, np.float64, total * width, 1)
    next_states = span_at(next_states_at, np.float64, total * width, 1)
    actions = span_at(actions_at, np.int64, total, 1)
    next_actions = span_at(next_actions_at, np.int64, total, 1)
    rewards = span_at(rewards_at, np.float64, total, 1)
    terminated = span_at(terminated_at, np.uint8, total, 1)
    errors = span_at(errors_at, np.float64, len(batches.agent_states) * total, 1)
    valid = _in_range(states) & _in_range(next_states) & _in_range(rewards)
    for index in range(total):
        valid &= 0 <= actions[index] < network.n_outputs
        valid &= 0 <= next_actions[index] < network.n_outputs
    if not valid:
        return Fault.BAD_STATE.value

    for agent_index in range(len(batches.agent_states)):
        agent, bound = batches.agent_states[agent_index], 0.0
        rate = batches.alpha.value(agent, agent.alpha, 0, 0)
        for done in range(0, total, ROWS):
            count = min(ROWS, total - done)
            before = window(states, done * width, count * width)
            after = window(next_states, done * width, count * width)
            network = batches.sparse
            if not (
                _pack(network, agent_index, 0, before) and _pack(network, agent_index, count, after)
            ):
                network = batches.network
                _load(network.inputs(agent_index, 0, count), before)
                _load(network.inputs(agent_index, count, count), after)
            network.forward_pairs(agent_index, count)
            for row in range(count):
                index = done + row
                next_value = network.output(agent_index, count + row)[next_actions[index]]
                errors[agent_index * total + index] = network.set_td_gradient(
                    agent_index,
                    row,
                    actions[index],
                    rewards[index],
                    agent.gamma,
                    0.0 if terminated[index] else next_value,
                )
            bound = network.improve_in_parts(agent_index, done, count, total, rate, bound)
            if bound == math.inf:
                return Fault.NOT_FINITE.value
        agent.steps += total
        for _ in range(total):
            batches.alpha.tick(agent.alpha, False)
    return 0


def _predict(network: Network, n_agents: int, total: int, states_at: int, out_at: int) -> int:
    """Write `[agent, state, action]`."""
    width, n_actions = network.n_inputs, network.n_outputs
    states = span_at(states_at, np.float64, total * width, 1)
    out = span_at(out_at, np.float64, n_agents * total * n_actions, 1)
    if not _in_range(states):
        return Fault.BAD_STATE.value
    for agent in range(n_agents):
        for done in range(0, total, ROWS):
            count = min(ROWS, total - done)
            _load(network.inputs(agent, 0, count), window(states, done * width, count * width))
            network.forward(agent, count)
            outputs = network.area(agent, network.top().outputs, count * n_actions)
            for index in range(len(outputs)):
                out[(agent * total + done) * n_actions + index] = outputs[index]
    return 0 if _in_range(out) else Fault.NOT_FINITE.value


@rule
def _in_range(values: Span[float]) -> bool:
    valid = True
    for index in range(len(values)):
        valid &= abs(values[index]) <= LARGEST_NUMBER
    return valid


@rule
def _load(inputs: Span[float], states: Span[float]) -> None:
    for index in range(len(states)):
        inputs[index] = states[index]


@rule
def _pack(network: Network, agent: int, first: int, states: Span[float]) -> bool:
    """Write states as a sparse network's rows from `first`. Return False if one does not fit."""
    width = network.layers[0].n_inputs
    if not network.n_inputs:
        return False
    for row in range(len(states) // width):
        numbers = network.input(agent, first + row)
        positions, entry = network.input_positions(agent, first + row, 1), 0
        for position in range(width):
            if unlikely(states[row * width + position] != 0):
                if entry == len(numbers):
                    return False
                numbers[entry], positions[entry] = states[row * width + position], position
                entry += 1
        for spare in range(entry, len(numbers)):
            no_vectorize()
            numbers[spare], positions[spare] = 0.0, 0
    return True


def update_address(batches: Batches) -> int:
    return function_address(_update, (batches._numba_type_, *[int64] * 8))


def predict_address(network: Network) -> int:
    return function_address(_predict, (network._numba_type_, *[int64] * 4))


@kernel
def fill_outputs(inputs: Inputs, network: Network, numbers: Any, out: Any) -> None:
    """Write `[agent, observation, action]` for `[observation, number]`."""
    for agent in range(out.shape[0]):
        for done in range(0, len(numbers), ROWS):
            count = min(ROWS, len(numbers) - done)
            for row in range(count):
                inputs.write_inputs(agent, numbers[done + row], network, row)
            network.forward(agent, count)
            for row in range(count):
                for action in range(network.n_outputs):
                    out[agent, done + row, action] = network.output(agent, row)[action]
