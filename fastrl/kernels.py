"""fastrl's rules for one transition, to call inside your own `@njit` code, where they are inlined.

Each checks its arguments, and on an error has written nothing. A wrong type is refused when your
function is compiled. States and actions are indices from 0. A mask is a 1-D array, nonzero where
an action is legal.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from fastrl._core import choice
from fastrl._core.agent_state import Fault
from fastrl._core.choice import any_legal, has_nan, is_legal
from fastrl._core.entry.checks import (
    mask_span,
    next_bits,
    observation_for,
    outside,
    refuse,
    refuse_step,
    require_mask_length,
    require_step,
    require_writable,
    row_of,
    source_of,
    typed,
)
from fastrl._core.entry.handle import Handle
from fastrl._core.entry.table_batch import apply
from fastrl._core.errors import InvalidInput
from fastrl._core.jit.compiler import Function, rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.row_scan import row_max
from fastrl._core.jit.spans import Span, address_of

__all__ = ["act", "epsilon_greedy", "greedy", "observe", "q_learning_update", "sarsa_update"]

Table = NDArray[np.floating]
Mask = NDArray[Any] | None


def _inlined(function: Function) -> Function:
    return njit(forceinline=True, error_model="numpy")(function)


@_inlined
def act(handle: Handle, i: int, state: Any, mask: Mask = None) -> int:
    """Choose agent `i`'s action, as `agent.act` does. `handle` is `agent.handle`.

    For an agent with features or a network, `state` is a contiguous float64 vector. Threads may
    share a handle if they use different `i`.
    """
    observation, legal = observation_for(handle, state), mask_span(mask)
    require_mask_length(legal, handle.n_actions, address_of(handle.agent_states))
    action = handle.act(typed("i", i, "index"), observation, legal)
    if unlikely(action < 0):
        refuse_step(handle, action, i, observation, 0.0)
    return action


@_inlined
def observe(
    handle: Handle,
    i: int,
    next_state: Any,
    reward: float,
    terminated: bool,
    truncated: bool,
    mask: Mask = None,
) -> None:
    """Let agent `i` learn from the outcome of its last action, as `agent.observe` does."""
    observation, legal = observation_for(handle, next_state), mask_span(mask)
    require_mask_length(legal, handle.n_actions, address_of(handle.agent_states))
    earned, ended = typed("reward", reward, "number"), typed("terminated", terminated, "flag")
    cut = typed("truncated", truncated, "flag")
    fault = handle.observe(typed("i", i, "index"), observation, earned, ended, cut, legal)
    if unlikely(fault < 0):
        refuse_step(handle, fault, i, observation, earned)


@_inlined
def epsilon_greedy(
    q: Table, state: int, epsilon: float, rng: np.random.Generator, mask: Mask = None
) -> int:
    """Return any legal action with chance `epsilon`, else a best one.

    `q` is `[state, action]`. A NaN among the state's legal values is a `ValueError`, except that
    exploring does not read a row of more than 64 actions.
    """
    legal, source, chance = mask_span(mask), source_of(rng), typed("epsilon", epsilon, "number")
    row = _live_row(row_of(q, typed("state", state, "index")), state, len(q), legal)
    if unlikely(not 0.0 <= chance <= 1.0):
        raise InvalidInput("epsilon must be between 0 and 1 inclusive, got {}", chance)
    bits = next_bits(source)
    if choice.reads_values(row, chance, bits):
        _require_numbers(row, state, legal)
    return choice.epsilon_greedy(row, legal, chance, bits)


@_inlined
def greedy(q: Table, state: int, mask: Mask = None) -> int:
    """Return the lowest of the best legal actions.

    `q` is `[state, action]`. A NaN among the state's legal values is a `ValueError`.
    """
    legal = mask_span(mask)
    row = _live_row(row_of(q, typed("state", state, "index")), state, len(q), legal)
    _require_numbers(row, state, legal)
    return choice.greedy(row, legal)


@_inlined
def q_learning_update(
    q: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    alpha: float,
    gamma: float,
    next_mask: Mask = None,
) -> float:
    """Apply Q-learning to `q`, `[state, action]`, in place. Return the TD error.

    If `terminated`, `next_state` may be -1.
    """
    require_writable(q)
    row, legal = row_of(q, typed("state", state, "index")), mask_span(next_mask)
    next_row = row_of(q, typed("next_state", next_state, "index"))
    ended = typed("terminated", terminated, "flag")
    _require_indices(state, typed("action", action, "index"), next_state, ended, len(q), len(row))
    require_mask_length(legal, len(row))
    next_value = 0.0
    if not ended:
        if unlikely(not any_legal(legal)):
            refuse(Fault.EMPTY_MASK.value)
        next_value = row_max(next_row, legal)
    return _update(row, action, reward, next_value, alpha, gamma)


@_inlined
def sarsa_update(
    q: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> float:
    """Apply SARSA to `q`, `[state, action]`, in place. Return the TD error.

    If `terminated`, `next_state` and `next_action` may be -1.
    """
    require_writable(q)
    row = row_of(q, typed("state", state, "index"))
    next_row = row_of(q, typed("next_state", next_state, "index"))
    ended = typed("terminated", terminated, "flag")
    _require_indices(state, typed("action", action, "index"), next_state, ended, len(q), len(row))
    if outside(typed("next_action", next_action, "index"), len(row)) and not (
        ended and next_action == -1
    ):
        raise InvalidInput("next_action must be from 0 to {}, got {}", len(row) - 1, next_action)
    next_value = 0.0 if ended else next_row[next_action]
    return _update(row, action, reward, next_value, alpha, gamma)


@rule
def _live_row(row: Span, state: int, n_states: int, mask: Span) -> Span:
    if outside(state, n_states):
        raise InvalidInput("state must be from 0 to {}, got {}", n_states - 1, state)
    require_mask_length(mask, len(row))
    if unlikely(len(row) == 0 or not any_legal(mask)):
        refuse(Fault.EMPTY_MASK.value)
    return row


@rule
def _require_numbers(row: Span, state: int, mask: Span) -> None:
    if unlikely(has_nan(row, mask)):
        action = 0
        while action < len(row) - 1 and not (np.isnan(row[action]) and is_legal(mask, action)):
            action += 1
        raise InvalidInput("q[{}, {}] is NaN, so no action is best", state, action)


@rule
def _require_indices(
    state: int, action: int, next_state: int, ended: bool, n_states: int, n_actions: int
) -> None:
    if outside(state, n_states):
        raise InvalidInput("state must be from 0 to {}, got {}", n_states - 1, state)
    if outside(action, n_actions):
        raise InvalidInput("action must be from 0 to {}, got {}", n_actions - 1, action)
    if outside(next_state, n_states) and not (ended and next_state == -1):
        raise InvalidInput("next_state must be from 0 to {}, got {}", n_states - 1, next_state)


@rule
def _update(
    row: Span, action: int, reward: Any, next_value: float, alpha: Any, gamma: Any
) -> float:
    earned, step = typed("reward", reward, "number"), typed("alpha", alpha, "number")
    discount = typed("gamma", gamma, "number")
    require_step(earned, step, discount)
    error, applied = apply(row, action, earned, next_value, step, discount)
    if unlikely(not applied):
        refuse(Fault.NOT_FINITE.value)
    return error
