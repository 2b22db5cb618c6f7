"""The highest long-run reward per step, by relative value iteration in long strides.

For any values v, the optimal gain lies between the least and the greatest of the states' Bellman
residuals, max q(s, ·) - v(s) (Odoni's bounds). Plain relative value iteration narrows them by one
step of lookahead at a time, which takes as long as the chain does to mix, and for ever if it is
periodic. Here each iteration looks ahead by a geometrically distributed number of steps. That is
a discounted problem whose rewards are the advantages q - v, and it has no period.
"""

import math

import numpy as np

from fastrl._core import planning as kernels
from fastrl._core.planning import STOP, Array
from fastrl.models.graph import closed_classes
from fastrl.models.linear_solve import largest
from fastrl.models.mdp import MDP
from fastrl.models.optimiser import EPSILON, Model, Optimiser
from fastrl.models.outcomes import Outcomes

_FIRST_HORIZON = 1e5  # the mean number of steps of lookahead, which grows while progress is slow
_LONGEST_HORIZON = 1e11
_MOST_SLOW_ITERATIONS = 30


def solve(mdp: MDP, tolerance: float) -> tuple[Array, float]:
    """Return the differential action values, and the optimal gain to within `tolerance` / 2."""
    model, restart = _with_restarts(mdp), mdp.n_states
    live = np.append(np.delete(~model.actionless, restart), False)
    starts = mdp.start[mdp.start > 0]
    restart_weights = model.rows.weight[int(model.rows.offsets[restart * mdp.n_actions]) :]

    # The advantages are updated, not recomputed from v, so that the rounding errors of huge values
    # in states that are seldom visited stay out of the gain.
    advantage, v, gain = model.reward.copy(), np.zeros(restart + 1), 0.0
    optimiser = Optimiser(model, np.where(model.actionless, STOP, advantage.argmax(axis=1)))
    horizon, span, slow_iterations = _FIRST_HORIZON, math.inf, 0
    rounding_error = model.rounding * largest(advantage.max(axis=1)[live])
    tolerance = max(tolerance, EPSILON * rounding_error)
    while True:
        residual = advantage.max(axis=1)
        highest = float(residual[live].max())
        earlier_span, span = span, highest - float(residual[live].min())
        if not math.isfinite(span) or slow_iterations == _MOST_SLOW_ITERATIONS:
            raise FloatingPointError(
                "the values are beyond float64: rewards are too large, or some states take too "
                "long to reach from others"
            )
        slow = span > earlier_span / 2
        if span <= tolerance or (slow and span <= rounding_error):
            break
        if slow:
            margin = max(tolerance, rounding_error) / 2
            _require_single_gain(model, advantage, live, gain, margin)
            slow_iterations += 1
        if span > earlier_span / 30:
            horizon = min(100 * horizon, _LONGEST_HORIZON)
        gain += highest
        advantage[:restart] -= highest
        advantage[restart, 0] = 0

        gamma = 1 - 1 / horizon
        restart_weights[: len(starts)] = starts / gamma  # a restart takes no time
        step = gamma * optimiser.run(advantage, gamma, max(span * 1e-3, tolerance / 8))
        step = np.where(live, step - step[live].max(), 0.0)
        step[restart] = np.sum(mdp.start * step[:restart])
        rows = model.rows._replace(reward=advantage.reshape(-1))
        advantage = np.empty(model.shape)
        kernels.back_up(rows, 1.0, step, advantage, residual)
        advantage -= step[:, None]
        v += step
        rounding_error += 16 * EPSILON * largest(step)
    middle = highest - span / 2
    return (advantage - middle + (v - v[restart])[:, None])[:restart], gain + middle


def _with_restarts(mdp: MDP) -> Model:
    """Add a last state, to which terminating outcomes lead, and whose action 0 draws a start."""
    offsets, probability, next_state, reward, terminated = mdp.outcomes
    starts, n_masked = np.flatnonzero(mdp.start), mdp.n_actions - 1
    n_added = len(starts) + n_masked
    outcomes = Outcomes(
        np.r_[offsets, offsets[-1] + len(starts) + np.arange(mdp.n_actions)],
        np.r_[probability, mdp.start[starts], np.ones(n_masked)],
        np.r_[np.where(terminated, mdp.n_states, next_state), starts, [0] * n_masked].astype("i4"),
        np.r_[reward, np.zeros(n_added)],
        np.zeros(len(reward) + n_added, np.bool_),
    )
    mask = np.ones((mdp.n_states + 1, mdp.n_actions), np.bool_)
    mask[-1, 1:] = False
    if mdp.action_mask is not None:
        mask[:-1] = mdp.action_mask
    return Model(outcomes, np.r_[mdp.start, 0], mask)


def _require_single_gain(
    model: Model, advantage: Array, live: Array, gain: float, margin: float
) -> None:
    """Raise if the bounds prove that one state can earn more a step than another.

    In a class that no action leaves, no policy earns more than the greatest residual. In a class
    that the greedy policy never leaves, that policy earns at least the least.
    """
    residual, legal = advantage.max(axis=1), advantage > -np.inf
    greedy = legal & (advantage.argmax(axis=1)[:, None] == np.arange(model.shape[1]))

    def lowest_maximum(values: Array, allowed: Array) -> tuple[int, float]:
        label = closed_classes(model.rows, allowed)
        states = np.flatnonzero(live & (label >= 0))
        maxima = np.full(len(label), -np.inf)
        np.maximum.at(maxima, label[states], values[states])
        state = states[maxima[label[states]].argmin()]
        return state, maxima[label[state]]

    worst, at_most = lowest_maximum(residual, legal)
    best, negated = lowest_maximum(-residual, greedy)
    if -negated > at_most + margin:
        raise ValueError(
            f"mdp has no single gain: the best long-run reward per step is at least "
            f"{gain - negated:.9g} from state {best}, but at most {gain + at_most:.9g} from state "
            f"{worst}, which cannot reach it; plan for each part alone, mark a state that should "
            "end the episode as terminal, or use value_iteration with a gamma below 1"
        )
