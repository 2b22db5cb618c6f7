"""Dynamic programming: the exact values of an `MDP`.

The planners solve q(s, a) = Σ p · (reward + γ v(next state)), where v is dropped after a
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
from fastrl._core import planning as kernels
from fastrl._core.planning import STOP, Array, BellmanRows
from fastrl.models import linear_solve
from fastrl.models.linear_solve import largest
from fastrl.models.mdp import MDP
from fastrl.models.outcomes import SUM_TOLERANCE, Outcomes
from fastrl.models.undiscounted import Termination

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_SWEEPS_PER_ROUND = 128
_MOST_IDLE_ROUNDS = 8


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
    tolerance = _number("tolerance", tolerance)
    if tolerance < 0:
        raise ValueError(f"tolerance must be at least 0, got {tolerance}")
    return _optimum(mdp, gamma, tolerance * (1 - gamma))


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
    model = _Model.of(mdp)
    policy, shares = _checked_policy(mdp, policy)
    # A state's pairs lie side by side, so weighting them leaves a model with one action.
    outcomes = mdp.outcomes
    followed = outcomes._replace(
        offsets=outcomes.offsets[:: mdp.n_actions].copy(),
        probability=outcomes.probability * np.repeat(shares, np.diff(outcomes.offsets)),
    )
    v, _ = _Model(followed, mdp.start, None).solve(gamma, 0.0, "the policy")
    return Solution(model.back_up(gamma, v)[0], v, policy)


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
    model = _Model.of(mdp)
    if mdp.time_limit is None:
        v, _ = model.solve(1.0, 0.0, "every policy")
    else:
        v = np.zeros(mdp.n_states)
        for _ in range(mdp.time_limit):
            later, v = v, model.back_up(1.0, v)[1]
            if largest(v - later) <= 2 * _EPSILON * largest(v):  # more time changes nothing
                break
    starts = mdp.start > 0
    return math.fsum(mdp.start[starts] * v[starts])


def _optimum(mdp: MDP, gamma: float, residual: float) -> Solution:
    model = _Model.of(mdp)
    v, policy = model.solve(gamma, residual, "every policy")
    q, best = model.back_up(gamma, v)
    return Solution(q, best, q.argmax(axis=1)) if gamma < 1 else Solution(q, v, policy)


class _Model:
    """An MDP reduced to what expectations need. Illegal pairs have reward -inf."""

    def __init__(self, outcomes: Outcomes, start: Array, mask: Array | None) -> None:
        for array in outcomes:
            array.flags.writeable = False  # as in an MDP, so that kernels compile once
        offsets, probability, next_state, reward, terminated = outcomes
        self.start = start
        self.shape = len(start), (len(offsets) - 1) // len(start)
        self.reward, self.can_end = np.empty(self.shape), np.empty(self.shape, np.bool_)
        self.rows = rows = BellmanRows(
            offsets.view(np.uint64),
            np.empty(len(probability)),
            next_state.view(np.uint32),
            self.reward.reshape(-1),
        )
        can_end = self.can_end.reshape(-1)
        kernels.summarise_outcomes(
            rows.offsets, probability, reward, terminated, rows.weight, rows.reward, can_end
        )
        self.actionless = np.zeros(len(start), np.bool_) if mask is None else ~mask.any(axis=1)
        if mask is not None:
            self.reward[~mask] = -np.inf
        self.widest_row = int(np.diff(offsets).max())
        self.rounding = _EPSILON * (16 + 2 * math.sqrt(self.widest_row))

    @classmethod
    def of(cls, mdp: MDP) -> "_Model":
        if not isinstance(mdp, MDP):
            raise TypeError(
                f"mdp must be an MDP, got {type(mdp).__name__}; for an env, use MDP.from_env(env)"
            )
        return cls(mdp.outcomes, mdp.start, mdp.action_mask)

    def back_up(self, gamma: float, v: Array) -> tuple[Array, Array]:
        """Return the action values that follow from `v`, and each state's best."""
        q, best = np.empty(self.shape), np.empty(len(v))
        lost = v == -np.inf  # kept out of the sums, where a weight of zero would make it NaN
        kernels.back_up(self.rows, gamma, np.where(lost, 0.0, v), q, best)
        if lost.any():
            risks = (self.rows.weight > 0) & lost[self.rows.next_state]
            firsts = self.rows.offsets[:-1].view(np.int64)
            q[np.logical_or.reduceat(risks, firsts).reshape(self.shape)] = -np.inf
            q.max(axis=1, out=best)
        best[self.actionless] = 0
        return q, best

    def solve(self, gamma: float, residual: float, subject: str) -> tuple[Array, Array]:
        """Return optimal values that a sweep moves by at most `residual`, and their policy."""
        if gamma < 1:
            policy = np.where(self.actionless, STOP, self.reward.argmax(axis=1))
            return self._iterate(self.rows, gamma, residual, policy, None), policy

        termination = Termination(self.rows, self.can_end)
        if termination.endless.any():
            _refuse(termination.endless & (self.start > 0), f"{subject} risks an endless episode")
            _refuse(termination.may_gain_for_ever(), f"{subject} risks an endless episode")
        safe_rows = self.rows._replace(
            reward=np.where(termination.safe, self.reward, -np.inf).ravel()
        )
        policy = termination.proper_policy()
        v = self._iterate(safe_rows, 1.0, 0.0, policy, termination)
        v[termination.endless] = -np.inf
        idle = np.where(
            termination.endless, self.reward.argmax(axis=1), termination.zero_reward_action
        )
        return v, np.where(policy == STOP, idle, policy)

    def _iterate(
        self,
        rows: BellmanRows,
        gamma: float,
        residual: float,
        policy: Array,
        termination: Termination | None,
    ) -> Array:
        """Evaluate and improve `policy` in place, in rounds, and return the final values."""
        n_states, n_actions = self.shape
        chain = linear_solve.empty_chain(
            n_states, min(n_states * self.widest_row, len(rows.weight))
        )
        solver = linear_solve.ChainSolver(self.rounding)
        v, q = np.zeros(n_states), np.empty(n_actions)
        slack = math.inf if residual else 0.0  # how roughly a policy may be evaluated
        record, idle_rounds = np.full(n_states, -np.inf), 0
        sweeps, earlier_switches = 1, math.inf
        while True:
            kernels.extract_chain(rows, policy, gamma, chain)
            v = solver.solve(chain, v, slack)
            if n_actions == 1 and not slack:
                break
            margin = 8 * self.rounding * largest(v)
            # In exact arithmetic each policy is better than the last. If the values stop
            # rising, the actions are changing only through rounding errors.
            if slack <= margin:
                idle_rounds = 0 if (v > record + margin).any() else idle_rounds + 1
                np.maximum(record, v, out=record)
                if idle_rounds == _MOST_IDLE_ROUNDS:
                    break
            evaluated = policy.copy()
            for sweep in range(sweeps):
                backwards = sweep % 2 == 1  # three times slower, as it defeats prefetching
                change, switches = kernels.bellman_sweep(
                    rows, gamma, margin, backwards, v, policy, q
                )
                if change + margin <= residual or not (switches or sweep or slack > margin):
                    return v
                if not switches:
                    break
            # If the number of changed actions is not halving, improvements are spreading only a
            # few states a round. Sweeps spread them at less cost than evaluations, so make more.
            if switches > earlier_switches / 2:
                sweeps = min(4 * sweeps, _MOST_SWEEPS_PER_ROUND)
            earlier_switches = switches if slack < math.inf else math.inf
            slack = min(slack / 2, change / 10) if switches else min(slack / 2, residual / 2)
            if termination and (trapped := termination.trapped(policy)).any():
                # Strict improvements close a loop only if it gains, or else through rounding.
                gains = self.reward[np.arange(n_states), policy] > 0
                _refuse(trapped & gains, "reward can be gained for ever")
                policy[trapped] = evaluated[trapped]
        return v


def _refuse(states: Array, cause: str) -> None:
    if states.any():
        raise ValueError(
            f"with gamma=1, state {np.argmax(states)} has no finite value: {cause} from there; "
            "use a gamma below 1"
        )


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
