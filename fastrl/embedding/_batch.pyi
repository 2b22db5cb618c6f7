import numpy as np
from numpy.typing import ArrayLike, NDArray

def epsilon_greedy(
    q: NDArray[np.floating],
    states: ArrayLike,
    epsilon: ArrayLike,
    rng: np.random.Generator,
    mask: ArrayLike | None = None,
    out: NDArray[np.integer] | None = None,
) -> NDArray[np.integer]:
    """Choose an action for each state: any legal one with chance `epsilon`, else any best one.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, or one state for all.
        epsilon: A number, or `[batch]`.
        rng: A `numpy.random.Generator`. It seeds a stream for the call.
        mask: `[batch, action]`, or `[action]` for all, true where an action is legal.
        out: An integer array, `[batch]`, to fill and return in place of a new one.

    Returns:
        The actions, `[batch]`, or one action if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: An argument is out of range, or a state has a NaN among its legal values, which
            leaves `out` partly filled. Exploring does not read a row of more than 64 actions.
    """

def q_learning_update(
    q: NDArray[np.floating],
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    terminated: ArrayLike,
    alpha: ArrayLike,
    gamma: ArrayLike,
    next_mask: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Apply Q-learning to `q` in place, one transition after another.

    Each does q[s, a] += α (r + γ max q[s′] − q[s, a]), with no γ term if it terminated.
    Every argument shown as `[batch]` may also be one value for all.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, rows of `q`.
        actions: `[batch]`, columns of `q`.
        rewards: `[batch]`, finite.
        next_states: `[batch]`. Where `terminated`, it may be NaN, None, `pd.NA` or -1.
        terminated: `[batch]`, true where the episode reached its end. A time limit is no end.
        alpha: The step size, from 0 to 1: a number, or `[batch]`.
        gamma: The discount, from 0 to 1: a number, or `[batch]`.
        next_mask: `[batch, action]`, or `[action]` for all, true where an action is legal in the
            next state.

    Returns:
        The TD errors, `[batch]`, or one error if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: A shape or a value is wrong, or `q` is read-only.
        DivergenceError: An update would not be finite. After any error `q` is unchanged.
    """

def sarsa_update(
    q: NDArray[np.floating],
    states: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    next_states: ArrayLike,
    next_actions: ArrayLike,
    terminated: ArrayLike,
    alpha: ArrayLike,
    gamma: ArrayLike,
) -> NDArray[np.float64]:
    """Apply SARSA to `q` in place, one transition after another.

    Each does q[s, a] += α (r + γ q[s′, a′] − q[s, a]), with no γ term if it terminated.
    Every argument shown as `[batch]` may also be one value for all.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, rows of `q`.
        actions: `[batch]`, columns of `q`.
        rewards: `[batch]`, finite.
        next_states: `[batch]`. Where `terminated`, it may be NaN, None, `pd.NA` or -1.
        next_actions: `[batch]`, the actions taken next. They may be missing in the same way.
        terminated: `[batch]`, true where the episode reached its end. A time limit is no end.
        alpha: The step size, from 0 to 1: a number, or `[batch]`.
        gamma: The discount, from 0 to 1: a number, or `[batch]`.

    Returns:
        The TD errors, `[batch]`, or one error if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: A shape or a value is wrong, or `q` is read-only.
        DivergenceError: An update would not be finite. After any error `q` is unchanged.
    """
