"""Finding the states of a model that no policy can tell apart (Givan, Dean and Greig, 2003)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core import random

split_mix: Any = random.split_mix  # which takes arrays too
_MOST_ROUNDS = 100


def equivalent_states(
    classes: NDArray[np.int64], state: NDArray[np.int64], after: NDArray[np.int64], *details: Any
) -> NDArray[np.int64]:
    """Split `classes[state]` until all the states of a class have the same outcomes.

    Outcome i goes from `state[i]` to `after[i]`, and each of the `details` holds one 8-byte number
    of it, such as its reward. Return each state's class. If telling them apart takes long, as
    in a corridor where all looks alike, each state is a class of its own.
    """
    own = np.zeros(len(state), np.uint64)
    for detail in details:
        own = split_mix(own + detail.view(np.uint64))
    classes = np.unique(classes, return_inverse=True)[1]
    for _ in range(_MOST_ROUNDS):
        shared = np.flatnonzero(np.bincount(classes)[classes[state]] > 1)
        digests = split_mix(classes.astype(np.uint64))
        np.add.at(digests, state[shared], split_mix(own[shared] + digests[after[shared]]))
        finer = np.unique(digests, return_inverse=True)[1]
        if finer.max() == classes.max():
            return finer
        classes = finer
    return np.arange(len(classes))
