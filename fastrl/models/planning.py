"""Dynamic programming: the exact values of an `MDP`.

The discounted planners solve q(s, a) = Σ p · (reward + γ v(next state)), where v is dropped after a
terminating outcome. They obey the action mask and, like a TD learner, ignore the time limit.

With γ = 1 a value is the expected total reward. An episode need not terminate as long as it stops
earning, like a walk that keeps to the safe edge of FrozenLake. A state that cannot avoid losing
for ever has value -inf. It is a `ValueError` if an episode can start in such a state, or if reward
can be gained for ever anywhere.

Rounding puts a floor under every error bound: about 1e-13 of the largest value for each step of
the horizon, which is 1 / (1 - γ), or for γ = 1 the expected length of an episode.

In this example, action 0 earns 1 and stays, and action 1 earns 5 and ends the episode:

>>> mdp = MDP.from_outcomes([[[1], [1]]], 0, [[[1], [5]]], [[[False], [True]]])
>>> value_iteration(mdp, 0.9).q.round(6)
array([[10.,  5.]])
>>> policy_iteration(mdp, 0.5).policy
array([1])
>>> evaluate_policy(mdp, [[0.5, 0.5]], 1).v
array([6.])
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._common import checks
from fastrl._core.planning import Array
from fastrl.models import average_reward
from fastrl.models.linear_solve import largest
from fastrl.models.mdp import MDP
from fastrl.models.optimiser import EPSILON, Model
from fastrl.models.outcomes import SUM_TOLERANCE


class Solution(NamedTuple):
    """The values and the policy that a planner found, as a named tuple.

    Attributes:
        q: `[state, action]`, the action values; -inf for an illegal pair.
        v: `[state]`, the state values; zero for a state with no legal action.
        policy: `[state]`, actions that achieve `v`. With γ = 1, `q.argmax(axis=1)` need not: an
            action that goes round in a circle can tie with the one that makes progress. From
            `evaluate_policy`, a copy of the policy that it was given.
    """

    q: NDArray[np.float64]
    v: NDArray[np.float64]
    policy: NDArray[Any]


class AverageRewardSolution(NamedTuple):
    """What `relative_value_iteration` found, as a named tuple.

    Attributes:
        q: `[state, action]`, the differential action values: the expected sum of reward - gain
            over all the steps to come, up to a constant. -inf for an illegal pair.
        v: `[state]`, the differential state values, whose mean under `mdp.start` is zero. Zero
            for a state with no legal action.
        policy: `[state]`, actions that earn the gain from every state.
        gain: The highest long-run reward per step.
    """

    q: NDArray[np.float64]
    v: NDArray[np.float64]
    policy: NDArray[Any]
    gain: float


def value_iteration(mdp: MDP, gamma: float, *, tolerance: float = 1e-9) -> Solution:
    """Return the optimal values to within `tolerance`, and a policy within twice that.

    Bellman sweeps are made in place until one moves no value by more than tolerance · (1 - γ).
    Between sweeps, the values jump most of the way to those of the greedy policy. With γ = 1 that
    test bounds nothing, so the work and the result are those of `policy_iteration`.

    Args:
        mdp: The model. Its action mask is obeyed, and its time limit ignored.
        gamma: The discount, from 0 to 1. With 1, a value is the expected total reward.
        tolerance: The largest error allowed in any value.

    Returns:
        A `Solution` with `q[state, action]`, `v[state]` and `policy[state]`.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `gamma` or `tolerance` is out of range, or with γ = 1 an episode can start in
            a state that has no finite value, or reward can be gained for ever.
        FloatingPointError: The values are too large, or the episodes too long, for float64.
    """
    gamma = _checked_gamma(gamma)
    return _optimum(mdp, gamma, _checked_tolerance(tolerance) * (1 - gamma))


def policy_iteration(mdp: MDP, gamma: float) -> Solution:
    """Return the optimal values and policy, exact but for rounding.

    The policy is evaluated and improved in turn until no action changes (Sutton and Barto, 4.3).

    Args:
        mdp: The model. Its action mask is obeyed, and its time limit ignored.
        gamma: The discount, from 0 to 1. With 1, a value is the expected total reward.

    Returns:
        A `Solution` with `q[state, action]`, `v[state]` and `policy[state]`.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `gamma` is out of range, or with γ = 1 an episode can start in
            a state that has no finite value, or reward can be gained for ever.
        FloatingPointError: The values are too large, or the episodes too long, for float64.
    """
    return _optimum(mdp, _checked_gamma(gamma), 0.0)


def evaluate_policy(mdp: MDP, policy: ArrayLike, gamma: float) -> Solution:
    """Return the values of a given policy, exact but for rounding.

    Args:
        mdp: The model. Its action mask is obeyed, and its time limit ignored.
        policy: Actions `[state]`, or probabilities `[state, action]`. It must obey the mask, except
            in states with no legal action, where it is ignored.
        gamma: The discount, from 0 to 1. With 1, a value is the expected total reward.

    Returns:
        A `Solution` with the policy's `q[state, action]` and `v[state]`, and a copy of the policy.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `gamma` is out of range; `policy` has the wrong shape, is no distribution or
            takes a masked action; or with γ = 1 it has no finite value where an episode can
            start, or gains reward for ever.
        FloatingPointError: The values are too large, or the episodes too long, for float64.
    """
    gamma = _checked_gamma(gamma)
    model = _model_of(mdp)
    policy, shares = _checked_policy(mdp, policy)
    # A state's pairs lie side by side, so weighting them leaves a model with one action.
    outcomes = mdp.outcomes
    followed = outcomes._replace(
        offsets=outcomes.offsets[:: mdp.n_actions].copy(),
        probability=outcomes.probability * np.repeat(shares, np.diff(outcomes.offsets)),
    )
    v, _ = Model(followed, mdp.start, None).solve(gamma, 0.0, "the policy")
    return Solution(model.back_up(gamma, v)[0], v, policy)


def relative_value_iteration(mdp: MDP, *, tolerance: float = 1e-9) -> AverageRewardSolution:
    """Return the highest long-run reward per step, a policy that earns it, and its values.

    It solves q(s, a) = Σ p · (reward - gain + v(next state)), with v(s) = max q(s, ·) (Sutton and
    Barto, 10.3). Periodic chains are allowed. After a terminating outcome play goes on from
    `mdp.start`, so the gain of an episodic task is its reward per step over many episodes.

    Args:
        mdp: The model. Its action mask is obeyed, and its time limit ignored.
        tolerance: The largest error allowed in the gain, in what the policy earns a step, and
            between the two sides of each equation.

    Returns:
        An `AverageRewardSolution` with `q[state, action]`, `v[state]`, `policy[state]` and `gain`.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: `tolerance` is negative, or the model has no single gain: more can be earned
            a step from one state than from another.
        FloatingPointError: The rewards are too large for float64, or the gain depends on
            transitions that take more than about 1e11 steps to happen.

    Example:
        Two states take turns, and one of them pays 3:

        >>> cycle = MDP.from_outcomes([[[1]], [[1]]], [[[1]], [[0]]], [[[3]], [[0]]], False)
        >>> round(relative_value_iteration(cycle).gain, 6)
        1.5
    """
    q, gain = average_reward.solve(_checked_mdp(mdp), _checked_tolerance(tolerance))
    v = q.max(axis=1)
    return AverageRewardSolution(q, np.where(v == -np.inf, 0.0, v), q.argmax(axis=1), gain)


def best_return(mdp: MDP) -> float:
    """Return the highest expected undiscounted return from the start, within the time limit.

    Under a time limit the best policy may depend on the time left, so a learner can fall short.

    Args:
        mdp: The model, whose `start` and `time_limit` define an episode.

    Returns:
        The expected total reward of an episode under the best policy.

    Raises:
        TypeError: `mdp` is not an `MDP`.
        ValueError: There is no time limit, and the best return is not finite.
        FloatingPointError: The values are too large, or the episodes too long, for float64.
    """
    model = _model_of(mdp)
    if mdp.time_limit is None:
        v, _ = model.solve(1.0, 0.0, "every policy")
    else:
        v = np.zeros(mdp.n_states)
        for _ in range(mdp.time_limit):
            later, v = v, model.back_up(1.0, v)[1]
            if largest(v - later) <= 2 * EPSILON * largest(v):  # more time changes nothing
                break
    starts = mdp.start > 0
    return math.fsum(mdp.start[starts] * v[starts])


def _optimum(mdp: MDP, gamma: float, residual: float) -> Solution:
    model = _model_of(mdp)
    v, policy = model.solve(gamma, residual, "every policy")
    q, best = model.back_up(gamma, v)
    return Solution(q, best, q.argmax(axis=1)) if gamma < 1 else Solution(q, v, policy)


def _checked_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(
            f"mdp must be an MDP, got {type(mdp).__name__}; for an env, use MDP.from_env(env)"
        )
    return mdp


def _model_of(mdp: Any) -> Model:
    return Model(_checked_mdp(mdp).outcomes, mdp.start, mdp.action_mask)


def _number(name: str, value: Any) -> float:
    array = checks.finite(name, value)
    if array.ndim:
        raise TypeError(f"{name} must be one number, got shape {array.shape}")
    return float(array)


def _checked_gamma(value: Any) -> float:
    gamma = _number("gamma", value)
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be between 0 and 1 inclusive, got {value}")
    return gamma


def _checked_tolerance(value: Any) -> float:
    tolerance = _number("tolerance", value)
    if tolerance < 0:
        raise ValueError(f"tolerance must be at least 0, got {tolerance}")
    return tolerance


def _checked_policy(mdp: MDP, policy: Any) -> tuple[Array, Array]:
    """Return a copy of a policy, and its probabilities `[state, action]`."""
    shape = mdp.n_states, mdp.n_actions
    given = checks.numeric("policy", policy)
    if given.shape == shape[:1]:
        given = checks.indices("policy", given, mdp.n_actions)
        shares = (given[:, None] == np.arange(mdp.n_actions)).astype(np.float64)
    elif given.shape == shape:
        checks.require("policy", given, ~(given < 0), "a probability")
        shares = given.astype(np.float64)
    else:
        raise ValueError(
            f"policy must hold actions {shape[:1]} or probabilities {shape}, got {given.shape}"
        )
    if mdp.action_mask is not None:
        actionless = ~mdp.action_mask.any(axis=1)
        shares[actionless] = 0
        if (illegal := (shares > 0) & ~mdp.action_mask).any():
            state, action = np.argwhere(illegal)[0]
            raise ValueError(f"policy takes action {action} in state {state}, where it is masked")
        shares[actionless, 0] = 1
    totals = shares.sum(axis=1)
    checks.require("the sum of policy", totals, np.abs(totals - 1) <= SUM_TOLERANCE, "1")
    return given.copy(), shares / totals[:, None]
