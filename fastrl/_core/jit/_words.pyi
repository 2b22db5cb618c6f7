from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

def data_address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, in a twentieth of the time."""

def type_of(part: Any, make: Callable[[Any], Any]) -> Any:
    """Return the part's Numba type. `make(part)` works it out, for the first of its kind."""

def words_of(
    part: Any,
    locate: Callable[[Any], int] | None = None,
    nested: Callable[[Any], NDArray[np.int64]] | None = None,
) -> NDArray[np.int64]:
    """Return its words. Any `locate` and `nested` give arrays' addresses and parts' words."""
