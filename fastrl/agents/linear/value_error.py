"""The value error in a history: the true values of a table env, and when to compare with them."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import gymnasium as gym
import numpy as np

from fastrl._common import checks
from fastrl._common.gym_audit import NotCompilable
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.linear.value_error import ValueErrors
from fastrl.agents.linear.policies import PolicyPair
from fastrl.backends.job import DEFAULT_POINTS, Length
from fastrl.backends.select import RunPlan
from fastrl.envs.gym_tables import translate
from fastrl.models.mdp import MDP
from fastrl.models.planning import evaluate_policy
from fastrl.models.visits import visit_shares

_MOST_VALUES = 2**26  # that an agent computes for its errors, unless it has few points
_MOST_KEPT = 32
_solved: WeakKeyDictionary[MDP, dict[Any, Any]] = WeakKeyDictionary()


class Truth(NamedTuple):
    states: Any  # those that count
    shares: Any
    values: Any  # [discount, state that counts]
    discounts: Any


def truth_in(plan: RunPlan, policies: PolicyPair, gammas: Any, weights: Any) -> Truth | None:
    """Return None unless the env and the policies are tables, and the values are finite."""
    mdp, tables = _model(plan), (policies.target.table, policies.behaviour.table)
    if mdp is None or any(table is None for table in tables):
        return None
    target, behaviour = (np.broadcast_to(each, (mdp.n_states, mdp.n_actions)) for each in tables)
    if weights is None:
        weights = _kept(mdp, behaviour, None, lambda: visit_shares(mdp, behaviour))
    states, discounts = np.flatnonzero(weights), np.unique(gammas)
    values = np.array([_true_values(mdp, target, gamma)[states] for gamma in discounts.tolist()])
    if not np.isfinite(values).all(axis=1).any():
        return None
    return Truth(states, weights[states] / weights.sum(), values, discounts)


def _true_values(mdp: MDP, policy: Any, gamma: float) -> Any:
    def solve() -> Any:
        try:
            return evaluate_policy(mdp, policy, gamma).v
        except (ValueError, FloatingPointError):  # with γ = 1, the policy's episodes do not end
            return np.full(mdp.n_states, np.nan)

    return _kept(mdp, policy, gamma, solve)


def _kept(mdp: MDP, policy: Any, gamma: float | None, solve: Callable[[], Any]) -> Any:
    """Solve once for all the calls of `learn`, and all the tasks of a sweep."""
    key = hashlib.blake2b(np.ascontiguousarray(policy).data).digest(), gamma
    known = _solved.get(mdp, {})
    if key not in known:
        known = _solved[mdp] = {**(known if len(known) < _MOST_KEPT else {}), key: solve()}
    return known[key]


def _model(plan: RunPlan) -> MDP | None:
    if isinstance(plan.env, MDP):
        return plan.env
    if not isinstance(plan.env, gym.Env) or (plan.compiled and not plan.compiled.is_table):
        return None
    try:
        return translate(plan.env, plan.use_action_mask)
    except NotCompilable:
        return None


class ErrorLog:
    """The errors of one run, for agents that each hold `width` settings."""

    def __init__(self, truth: Truth, length: Length, agent_states: Any, width: int) -> None:
        count = min(length.points, max(DEFAULT_POINTS, _MOST_VALUES // len(truth.states)))
        self._points = np.arange(1, count + 1) * length.points // count - 1
        self._n_points, shape = length.points, (len(agent_states), count, width)
        checks.fits_in_memory("The value errors", 16 * len(agent_states) * width * length.points)
        self._discount_of = np.searchsorted(truth.discounts, agent_states["gamma"])
        self._unknown = ~np.isfinite(truth.values).all(axis=1)[self._discount_of]
        gaps = np.diff(length.edges()[self._points], prepend=0, append=2**62)
        progress = aligned_zeros((len(agent_states), 8), np.int64)
        progress[:, 0] = agent_states[length.clock] + gaps[0]
        self.part = ValueErrors(
            by_episodes=int(length.clock == "episodes"),
            gaps=gaps,
            progress=progress,
            states=truth.states,
            shares=truth.shares,
            truths=np.ascontiguousarray(truth.values),
            discount_of=self._discount_of,
            errors=np.zeros(shape),
        )
        self._roots, self._n_read = np.full((shape[0], width, length.points), np.nan), 0

    def roots(self, points: int) -> Any:
        """Return `[agent and setting, point]` so far: inf after divergence, NaN if not measured."""
        first, self._n_read = self._n_read, int(np.searchsorted(self._points, points))
        squares: Any = self.part.errors
        new = np.fmin(np.sqrt(squares[:, first : self._n_read]), np.inf)
        new[self._unknown] = np.nan
        every = len(self._points) == self._n_points
        places = slice(first, self._n_read) if every else self._points[first : self._n_read]
        self._roots[..., places] = new.mT
        return self._roots.reshape(-1, self._n_points)[:, :points]


def unmeasured(n_agents: int) -> ValueErrors:
    """Return a part that never measures. It has the same type as one that does."""
    whole, real = np.zeros(0, np.int64), np.zeros(0)
    return ValueErrors(
        by_episodes=0,
        gaps=whole,
        progress=np.full((n_agents, 8), -1),
        states=whole,
        shares=real,
        truths=real,
        discount_of=whole,
        errors=real,
    )
