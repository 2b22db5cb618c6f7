from collections.abc import Callable
from enum import IntEnum
from typing import Any

class Event(IntEnum):
    EVEN = 0
    CUTS = 1
    TEST = 2
    VALUE = 3

class Trace:
    recording: bool
    symbolic: bool
    n_draws: int
    touched: set[Any]
    failure: Any
    files: Any
    def bind(self, address: int) -> None: ...
    def is_running(self) -> bool: ...
    def split(self, draw: int, bits: int, cuts: bytes) -> int: ...
    def note_register(self, kind: int, expression: Any, answer: float) -> None: ...
    def note_python(self, cause: str) -> None: ...

class Placeholder:
    value: Any

class Absent(Placeholder):
    slot: Any
    length: Any
    def __init__(self, slot: Any, length: Any = None) -> None: ...
    def set_length(self, length: Any) -> None: ...

class ThreadSwitch:
    _original: Any
    def __init__(self, original: Any, stand_in: Any) -> None: ...

class Builtin:
    def __init__(self, function: Any, special: Callable[..., Any]) -> None: ...

trace: Trace
