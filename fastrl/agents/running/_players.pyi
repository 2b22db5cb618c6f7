from collections.abc import Callable
from typing import Any

from fastrl._core.stepping import Ledger
from fastrl.agents.stepping._entries import Entries
from fastrl.problems.spaces import Space

class Player:
    def __init__(
        self,
        env: Any,
        entries: Entries,
        observations: Space,
        actions: Space,
        ledger: Ledger,
        total: int,
        time_limit: int,
        masked: bool,
        report: Callable[[float], None] | None,
    ) -> None: ...

class SinglePlayer(Player):
    def play(self, agent: int, stop: int, seed: int | None) -> None: ...
    def drop_episode(self) -> None: ...

class VectorPlayer(Player):
    def start(self, lanes: int, autoreset: str, in_rounds: bool, seed: Any) -> None: ...
    def play(self, stop: int) -> None: ...
    def wind_up(self) -> None: ...
