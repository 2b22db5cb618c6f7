from collections.abc import Callable
from typing import Any

class Caller:
    address: int
    explainer: int
    context: int
    def __init__(
        self,
        function: Callable[[Any], Any],
        rebuild: Callable[[Any], Any],
        convert: Callable[[Any], tuple[Any, Any]],
        explain: Callable[[Any], object],
        gives_indices: bool,
    ) -> None: ...
