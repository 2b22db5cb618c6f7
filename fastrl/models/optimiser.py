"""Modified policy iteration, on which every planner runs."""

import itertools
import math
from functools import cached_property

import numpy as np

from fastrl._core import planning as kernels
from fastrl._core.planning import STOP, Array, BellmanRows
from fastrl.models import linear_solve
from fastrl.models.graph import Graph, likeliest_paths
from fastrl.models.linear_solve import largest
from fastrl.models.outcomes import Outcomes
from fastrl.models.undiscounted import Termination

EPSILON = float(np.finfo(np.float64).eps)
_MOST_SWEEPS_PER_ROUND = 64
_MOST_IDLE_ROUNDS = 8
_MOST_REDIRECTIONS = 64
_LONGEST_EPISODE = 1e13


class Model:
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
        self.rounding = EPSILON * (16 + 2 * math.sqrt(self.widest_row))

    @cached_property
    def graph(self) -> Graph:
        """The possible transitions, for searches."""
        return Graph(self.rows, len(self.start))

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
            return Optimiser(self, policy).run(self.reward, gamma, residual), policy

        termination = Termination(self.rows, self.graph, self.can_end)
        if termination.endless.any():
            _refuse(termination.endless & (self.start > 0), f"{subject} risks an endless episode")
            _refuse(termination.may_gain_for_ever(), f"{subject} risks an endless episode")
        policy = termination.proper_policy()
        safe_reward = np.where(termination.safe, self.reward, -np.inf)
        optimiser = Optimiser(self, policy, termination)
        v = optimiser.run(safe_reward, 1.0, 0.0)
        if self.shape[1] == 1:  # with no choice of actions, nothing keeps the episodes short
            optimiser.require_short_episodes()
        v[termination.endless] = -np.inf
        idle = np.where(
            termination.endless, self.reward.argmax(axis=1), termination.zero_reward_action
        )
        return v, np.where(policy == STOP, idle, policy)


class Optimiser:
    """Improves a policy in place, in rounds of one evaluation and some Bellman sweeps.

    `termination` is needed with γ = 1, to keep the policy among those that end their episodes.
    """

    def __init__(self, model: Model, policy: Array, termination: Termination | None = None) -> None:
        self._model, self._policy, self._termination = model, policy, termination
        n_entries = min(len(policy) * model.widest_row, len(model.rows.weight))
        self._chain = linear_solve.empty_chain(len(policy), n_entries)
        self._solver = linear_solve.ChainSolver(model.rounding)

    def run(self, reward: Array, gamma: float, residual: float) -> Array:
        """Return values for `reward[state, action]` that a sweep moves by at most `residual`."""
        (n_states, n_actions), policy = self._model.shape, self._policy
        rows = self._model.rows._replace(reward=reward.reshape(-1))
        v, q = np.zeros(n_states), np.empty(n_actions)
        slack = math.inf if residual else 0.0  # how roughly a policy may be evaluated
        highest, idle_rounds = np.full(n_states, -np.inf), 0
        sweeps, switched, evaluated_v = 1, np.zeros(n_states, np.bool_), v
        n_switched = n_switched_before = math.inf
        redirections, next_redirection, pause = 0, 0, 1
        for round_ in itertools.count():
            kernels.extract_chain(rows, policy, gamma, self._chain)
            v = self._solver.solve(self._chain, v, slack)
            if n_actions == 1 and not slack:
                break
            margin = 8 * self._model.rounding * largest(v)
            # In exact arithmetic each policy is better than the last. If the values stop rising,
            # the actions are changing only through rounding errors.
            if slack <= margin:
                idle_rounds = 0 if (v > highest + margin).any() else idle_rounds + 1
                np.maximum(highest, v, out=highest)
                if idle_rounds == _MOST_IDLE_ROUNDS:
                    break

            # A small, steady number of changed actions is the sign of an improvement that is
            # spreading through the model a few states at a time.
            redirected = 0
            spreading = 0.7 * n_switched_before < n_switched < n_states / 4
            if spreading and round_ >= next_redirection and redirections < _MOST_REDIRECTIONS:
                redirections += 1
                rise = np.where(switched, v - evaluated_v, -np.inf)
                front = rise >= rise.max() / 2
                if redirected := self._redirect(rows, gamma, v, front, slack, margin):
                    highest[:] = -np.inf  # the trial was approximate, so values may fall a little
                if redirected < n_switched:
                    next_redirection, pause = round_ + 1 + pause, 2 * pause

            evaluated, evaluated_v = policy.copy(), v.copy()
            for sweep in range(sweeps):
                backwards = sweep % 2 == 1  # three times slower, as it defeats prefetching
                change, switches = kernels.bellman_sweep(
                    rows, gamma, margin, backwards, v, policy, q
                )
                exact = slack <= margin and not (sweep or redirected)
                if change + margin <= residual or (exact and not switches):
                    return v
                if not switches:
                    break
            switched = policy != evaluated
            n_switched_before = n_switched
            n_switched = int(np.count_nonzero(switched)) if slack < math.inf else math.inf
            # While progress is slow, make more sweeps: they cost less than evaluations.
            if switches and n_switched > n_switched_before / 2:
                sweeps = min(4 * sweeps, _MOST_SWEEPS_PER_ROUND)
            slack = min(slack / 2, change / 10) if switches else min(slack / 2, residual / 2)
            if self._termination and (trapped := self._termination.trapped(policy)).any():
                # Strict improvements close a loop only if it gains, or else through rounding.
                gains = reward[np.arange(n_states), policy] > 0
                _refuse(trapped & gains, "reward can be gained for ever")
                policy[trapped] = evaluated[trapped]
        return v

    def require_short_episodes(self) -> None:
        """Raise if the last policy's episodes are so long that rounding leaves no digit right."""
        moves = self._chain._replace(reward=np.ones(len(self._policy)))
        lengths = np.abs(self._solver.solve(moves, np.zeros(len(self._policy)), 0.5))
        if lengths.max() > _LONGEST_EPISODE:
            raise FloatingPointError(
                f"with gamma=1, the values are beyond float64: an episode from state "
                f"{lengths.argmax()} lasts over {_LONGEST_EPISODE:.0e} steps; use a gamma below 1"
            )

    def _redirect(
        self, rows: BellmanRows, gamma: float, v: Array, front: Array, slack: float, margin: float
    ) -> int:
        """Try sending every state towards those on the `front`; return how many actions change.

        Where moves can slip, an improvement shrinks by a factor at each state that a sweep passes
        it through, and is soon lost in rounding. A corridor would need a round for every hundred
        states or so. This trial policy carries it all the way at once. Each state then follows
        whichever of the two policies is worth more there, which is at least as good as both.
        """
        graph, policy = self._model.graph, self._policy
        # The states that the front leads to keep their actions: they are the way onward.
        targets = likeliest_paths(self._chain, v, front)
        distance, shortest = graph.search(rows.reward.reshape(self._model.shape) > -np.inf, targets)
        trial = np.where(distance > 0, graph.approach(distance, shortest), policy)
        # The trial may never end an episode, so it is always discounted a little.
        kernels.extract_chain(rows, trial, min(gamma, 1 - 1e-10), self._chain)
        try:
            trial_v = self._solver.solve(self._chain, v, slack)
        except FloatingPointError:
            return 0
        better = trial_v > v + margin
        if self._termination:
            better &= ~self._termination.trapped(np.where(better, trial, policy))
        changes = int(np.count_nonzero(better & (trial != policy)))
        if changes:
            policy[better], v[better] = trial[better], trial_v[better]
        return changes


def _refuse(states: Array, cause: str) -> None:
    if states.any():
        raise ValueError(
            f"with gamma=1, state {np.argmax(states)} has no finite value: {cause} from there; "
            "use a gamma below 1"
        )
