import threading
from collections import Counter
from typing import Any

ADVANCE_SHARE: float

class Usage:
    credit: float
    replayed: int
    recorded: int
    checked: int
    detached: int
    unrecordable: Counter[str]

class Session:
    files: Any
    requests: Any
    replies: Any
    readings: Any
    error: BaseException | None
    may_restart: bool
    python_seconds: float
    addresses: tuple[int, int]
    def __init__(
        self, recorder: Any, recording: Any, lock: Any, reader: Any, n_agents: int
    ) -> None: ...
    def stop_when(self, event: threading.Event) -> None: ...
    def end_chunk(self) -> None: ...
    def count_replays(self) -> None: ...
