from collections.abc import Callable
from typing import Any

from fastrl.recording._player import Result, Step

MISMATCH: int

class Tree:
    arrays: Any
    nbytes: int
    most_bytes: int
    n_rules: int
    n_leaves: int
    n_loops: int
    looks_back: bool
    is_full: bool
    states: dict[int, tuple[bytes, int]]
    state_ids: dict[bytes, int]
    python_reasons: dict[int, str]
    labels: list[bytes]
    questions: list[Any]
    formulas: list[Any]
    repeated: list[tuple[int, int]]
    def __init__(self, n_actions: int, most_bytes: int) -> None: ...
    def link(self, place: int) -> int: ...
    def copy_link(self, source: int, place: int) -> None: ...
    def branch(self, link: int) -> tuple[int, int]: ...
    def state_id(self, data: bytes, n_registers: int) -> int: ...
    def outcome_id(self, step: Step) -> int: ...
    def result(self, number: int, registers: list[float]) -> Result: ...
    def evaluate(self, expression: Any, registers: list[float]) -> float: ...
    def place_of_value(self, link: int, value: float) -> int: ...
    def insert(
        self,
        place: int,
        events: list[Any],
        outcome: int,
        is_loop: Callable[[int, int], bool] | None,
    ) -> int: ...
