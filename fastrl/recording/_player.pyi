from typing import Any

from fastrl.recording._codec import Codec, Slot
from fastrl.recording._snapshot import Snapshots

Result = tuple[bytes, list[float], bytes, bytes | None, float, bool, bool]

class Step:
    events: list[tuple[Any, ...]]
    drawn: list[int]
    inputs: list[Slot]
    outputs: list[Slot]
    suspects: list[Any]
    touched: set[Slot]
    python_reason: str | None
    reward: Any
    updates: tuple[Any, ...]

class Player:
    env: Any
    snapshots: Snapshots
    labels: Codec
    n_actions: int
    symbolic: bool
    def __init__(
        self, env: Any, snapshots: Snapshots, labels: Codec, actions: Any, masked: bool, files: Any
    ) -> None: ...
    def advance(self, action: int, position: int, script: list[int] | None = None) -> None: ...
    def registers(self) -> list[float]: ...
    def result(self) -> Result: ...
    def play(
        self, state: bytes, registers: list[float], action: int, position: int, script: Any = None
    ) -> Result: ...
    def record(
        self, state: bytes, registers: list[float], action: int, position: int, script: Any = None
    ) -> Step: ...
