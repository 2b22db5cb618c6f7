from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._core.entry.network_batch import Batches
from fastrl._core.neural.network import Network
from fastrl.embedding._stepper import Stepper
from fastrl.spaces.space import Space

class BatchCalls:
    def __init__(self, updater: Batches, predictor: Network, name: str, lone: bool) -> None: ...
    def predict(self, states: ArrayLike) -> NDArray[np.float64]: ...
    def update(
        self,
        critic: Stepper,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_states: ArrayLike,
        next_actions: ArrayLike,
        terminated: ArrayLike,
    ) -> NDArray[np.float64]: ...

class Callback:
    context: int
    error: BaseException | None
    def __init__(
        self,
        policy: Callable[[Any], Any],
        rebuild: Callable[[Any], Any],
        n_numbers: int,
        actions: Space,
    ) -> None: ...
