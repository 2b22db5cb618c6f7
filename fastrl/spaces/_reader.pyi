from typing import Any

import numpy as np
from numpy.typing import NDArray

class Node:
    width: int

class Leaf(Node):
    def __init__(self, shape: tuple[int, ...]) -> None: ...

class Branch(Node):
    def __init__(self, keys: tuple[Any, ...], children: tuple[Node, ...]) -> None: ...

class Reader:
    is_pure: bool
    as_vector: bool
    n_inputs: int
    def __init__(self, root: Node, low: Any, counts: Any, as_vector: bool) -> None: ...
    def read_batch(
        self, values: Any, count: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]: ...
    def batch_size(self, values: Any) -> int | None: ...
    def read_one(self, value: Any) -> tuple[int, NDArray[np.float64]]: ...
