from collections.abc import Callable
from typing import Any

from fastrl._core.entry.handle import Ledger
from fastrl.embedding._entries import Entries
from fastrl.spaces.space import Space

class Player:
    def __init__(
        self,
        entries: Entries,
        observations: Space,
        actions: Space,
        ledger: Ledger,
        total: int,
        time_limit: int,
        masked: bool,
    ) -> None: ...

class Seat:
    def __init__(self, env: Any, seed: int) -> None: ...

class SinglePlayer(Player):
    def play(self, agent: int, seat: Seat, stop: int, report: Callable[[float], None]) -> None: ...

class VectorPlayer(Player):
    def start(self, env: Any, lanes: int, autoreset: str, in_rounds: bool, seed: Any) -> None: ...
    def play(self, stop: int, report: Callable[[float], None]) -> None: ...
    def wind_up(self) -> None: ...
