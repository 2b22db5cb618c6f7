"""Finite Markov decision processes."""

from typing import Any, NoReturn, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl.problems import checks, listings, toy_text
from fastrl.problems.inspection import unwrap
from fastrl.problems.outcomes import SUM_TOLERANCE, Listing, Outcomes, pair_of, tabulate

__all__ = ["MDP", "Outcomes"]


class MDP:
    """An immutable finite Markov decision process, built by one of the `from_` methods.

    Taking an action in a state draws one outcome: a next state, a reward, and whether the episode
    has terminated. A bad model is refused when it is built.

    Attributes:
        n_states, n_actions: The sizes.
        outcomes: The outcomes of every pair. An illegal pair, and each pair of a terminal state,
            has a single one that stays put, pays nothing and terminates.
        start: `[state]`, the distribution of first states. The constructors take a distribution
            or one state. By default it is uniform over the live states: those where some legal
            action does more than stay put, pay nothing and terminate.
        action_mask: `[state, action]`, true where the action is legal; None if all are. Every
            state in which an agent may have to act has a legal action.
        time_limit: The number of steps after which an episode is truncated, or None.

    >>> MDP.from_arrays([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 5], [0, 0]], terminal=[1])
    MDP(n_states=2, n_actions=2, time_limit=None)
    """

    n_states: int
    n_actions: int
    outcomes: Outcomes
    start: NDArray[np.float64]
    action_mask: NDArray[np.bool_] | None
    time_limit: int | None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError(
            "build an MDP with MDP.from_env, from_arrays, from_outcomes or from_transitions"
        )

    @classmethod
    def from_env(
        cls, env: gym.Env[Any, Any], *, time_limit: int | None = None, use_action_mask: bool = False
    ) -> Self:
        """Read the table `P` of FrozenLake, CliffWalking or Taxi, as it now stands.

        An env of your own may offer `P[s][a]`, a list of (probability, next state, reward,
        terminated), and `initial_state_distrib`; these are taken at their word. Anything known to
        make `step` depart from the table, such as a reward wrapper, raises a `ValueError`.
        `time_limit` replaces the env's own. `use_action_mask` adopts Taxi's `info["action_mask"]`.
        """
        base, own_limit = unwrap(env, model_only=True)
        toy_text.require_table(base, model_only=True)
        limit = own_limit if time_limit is None else time_limit
        return cls._from_table(toy_text.read(base, use_action_mask), limit)

    @classmethod
    def from_arrays(
        cls,
        transitions: Any,
        rewards: Any,
        start: ArrayLike | None = None,
        terminal: ArrayLike | set[int] | None = None,
        *,
        time_limit: int | None = None,
        action_mask: ArrayLike | None = None,
    ) -> Self:
        """Build from the probabilities `transitions[s, a, s']`.

        Args:
            transitions: A dense array or a three-dimensional SciPy `coo_array`; a sparse matrix
                `[s * n_actions + a, s']`; or a list with one sparse `[s, s']` for each action.
            rewards: `[s, a, s']` in any of those forms, `[s, a]`, `[s]` (paid for acting in `s`)
                or one number.
            start: A distribution `[state]`, or one state.
            terminal: The states that end the episode when entered, as indices or a boolean mask.
                Their own rows are ignored, so their value is zero.
            time_limit: The number of steps after which an episode is truncated.
            action_mask: `[s, a]`, true where legal. The rows of illegal pairs are ignored.
        """
        offsets, probability, next_state, shape = listings.read_transitions(transitions)
        is_terminal = listings.read_terminal(terminal, shape[0])
        mask = _checked_mask(action_mask, shape)
        unused = _illegal(mask, shape) | is_terminal[:, None]
        listing = Listing(
            offsets,
            probability,
            next_state,
            listings.read_rewards(rewards, offsets, next_state, unused),
            is_terminal.take(next_state, mode="clip"),
            names=("transitions", "transitions", "rewards", "terminal"),
            indexed_by_next_state=True,
        )
        return cls._build(listing, unused, mask, start, time_limit)

    @classmethod
    def from_outcomes(
        cls,
        probability: ArrayLike,
        next_state: ArrayLike,
        reward: ArrayLike,
        terminated: ArrayLike,
        start: ArrayLike | None = None,
        *,
        time_limit: int | None = None,
        action_mask: ArrayLike | None = None,
    ) -> Self:
        """Build from four arrays that describe outcome `k` of each pair at `[s, a, k]`.

        Pad short rows with probability zero. A next state may be repeated with different rewards.
        The last three may be single values, or have axes of length one. The rows of pairs that
        `action_mask[s, a]` makes illegal are ignored.
        """
        listing, shape = listings.read_outcomes(probability, next_state, reward, terminated)
        mask = _checked_mask(action_mask, shape)
        return cls._build(listing, _illegal(mask, shape), mask, start, time_limit)

    @classmethod
    def from_transitions(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        terminated: ArrayLike,
        *,
        n_states: int | None = None,
        n_actions: int | None = None,
        start: ArrayLike | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """Estimate a model by counting a log, given as five arrays `[transition]`.

        Pairs that the log never tried are masked, and a state that it never acts in is terminal.
        The sizes default to one more than the largest index seen.
        """
        log = {
            "states": states,
            "actions": actions,
            "rewards": rewards,
            "next_states": next_states,
            "terminated": terminated,
        }
        listing, seen = listings.read_log(log, n_states, n_actions)
        return cls._build(listing, ~seen, seen, start, time_limit)

    @property
    def observation_space(self) -> gym.spaces.Discrete:
        """The states, as a Gymnasium space."""
        return gym.spaces.Discrete(self.n_states)

    @property
    def action_space(self) -> gym.spaces.Discrete:
        """The actions, as a Gymnasium space."""
        return gym.spaces.Discrete(self.n_actions)

    @classmethod
    def _from_table(cls, table: toy_text.Table, time_limit: int | None) -> Self:
        mask = _checked_mask(table.action_mask, table.shape)
        return cls._build(table.listing, _illegal(mask, table.shape), mask, table.start, time_limit)

    @classmethod
    def _build(
        cls,
        listing: Listing,
        unused: NDArray[np.bool_],
        mask: NDArray[np.bool_] | None,
        start: ArrayLike | None,
        time_limit: int | None,
    ) -> Self:
        n_states, n_actions = unused.shape
        limit = None if time_limit is None else checks.count("time_limit", time_limit)
        outcomes = tabulate(listing, unused)
        if start is None:
            distribution = _default_start(outcomes, unused)
        else:
            distribution = _checked_start(start, n_states)
        if mask is not None:
            _require_legal_actions(outcomes, mask, distribution)
        mdp = cls.__new__(cls)
        mdp.__setstate__(
            {
                "n_states": n_states,
                "n_actions": n_actions,
                "outcomes": outcomes,
                "start": distribution,
                "action_mask": mask,
                "time_limit": limit,
            }
        )
        return mdp

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for array in (*self.outcomes, self.start, self.action_mask):
            if array is not None:
                array.flags.writeable = False

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise AttributeError(f"an MDP is immutable: build a new one to change {name}")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        sizes = f"n_states={self.n_states}, n_actions={self.n_actions}"
        return f"{type(self).__name__}({sizes}, time_limit={self.time_limit})"


def _checked_mask(action_mask: Any, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
    if action_mask is None:
        return None
    mask = checks.flags("action_mask", action_mask)
    if mask.shape != shape:
        raise ValueError(f"action_mask must have shape [state, action] {shape}, got {mask.shape}")
    return mask.copy(order="C")


def _illegal(mask: NDArray[np.bool_] | None, shape: tuple[int, int]) -> NDArray[np.bool_]:
    return np.zeros(shape, np.bool_) if mask is None else ~mask


def _checked_start(start: Any, n_states: int) -> NDArray[np.float64]:
    given = checks.finite("start", start)
    if given.ndim == 0:
        distribution = np.zeros(n_states)
        distribution[checks.indices("start", start, n_states)] = 1
        return distribution
    if given.shape != (n_states,):
        raise ValueError(
            f"start must be one state or a distribution of shape ({n_states},), got {given.shape}"
        )
    checks.require("start", given, given >= 0, "a probability")
    total = given.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(f"start must sum to 1, got {total:.9g}")
    return given / total


def _default_start(outcomes: Outcomes, unused: NDArray[np.bool_]) -> NDArray[np.float64]:
    n_states, n_actions = unused.shape
    bounds = outcomes.offsets[::n_actions]
    idle = outcomes.terminated & (outcomes.reward == 0)
    live = ~np.logical_and.reduceat(idle, bounds[:-1])
    for extreme in () if live.all() else (np.minimum, np.maximum):
        live |= extreme.reduceat(outcomes.next_state, bounds[:-1]) != np.arange(n_states)
    if not live.any():
        live[:] = ~unused.all(axis=1)
    if not live.any():
        raise ValueError("no episode can start: every state is terminal or has no legal action")
    return live / np.count_nonzero(live)


def _require_legal_actions(
    outcomes: Outcomes, mask: NDArray[np.bool_], start: NDArray[np.float64]
) -> None:
    stuck = ~mask.any(axis=1)
    if not stuck.any():
        return
    if (starts := stuck & (start > 0)).any():
        raise ValueError(f"state {np.argmax(starts)} has no legal action, but start includes it")
    if (entries := np.asarray(stuck)[outcomes.next_state] & ~outcomes.terminated).any():
        entry = np.argmax(entries)
        state, action = divmod(pair_of(outcomes.offsets, entry), mask.shape[1])
        raise ValueError(
            f"action_mask leaves state {outcomes.next_state[entry]} no legal action, but action "
            f"{action} in state {state} leads there without terminating"
        )
