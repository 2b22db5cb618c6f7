from typing import Any

import numpy as np
from numpy.typing import NDArray

def outcomes(
    table: Any, n_states: int, n_actions: int
) -> tuple[NDArray[np.int64], list[tuple[Any, ...]]]: ...
def lists_the_same(
    table: Any, n_actions: int, offsets: NDArray[np.int64], found: list[tuple[Any, ...]]
) -> bool: ...
def columns(found: list[tuple[Any, ...]]) -> NDArray[np.float64]: ...
