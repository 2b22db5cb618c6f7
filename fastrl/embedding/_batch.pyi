import numpy as np
from numpy.typing import ArrayLike, NDArray

def epsilon_greedy(
    q: NDArray[np.floating],
    states: ArrayLike,
    epsilon: ArrayLike,
    rng: np.random.Generator,
    mask: ArrayLike | None = None,
    out: NDArray[np.integer] | None = None,
) -> NDArray[np.integer]: ...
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
) -> NDArray[np.float64]: ...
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
) -> NDArray[np.float64]: ...
