from collections.abc import Callable
from typing import Any

from fastrl._core.entry.handle import StatsHandle
from fastrl.embedding._entries import Entries
from fastrl.spaces.space import Space

class EnvLoop:
    def __init__(
        self,
        entries: Entries,
        observations: Space,
        actions: Space,
        stats_handle: StatsHandle,
        total: int,
        time_limit: int,
        masked: bool,
    ) -> None: ...

class EnvState:
    def __init__(self, env: Any, seed: int) -> None: ...

class SingleEnvLoop(EnvLoop):
    def play(
        self, agent: int, env_state: EnvState, stop: int, report: Callable[[float], None]
    ) -> None: ...

class VectorEnvLoop(EnvLoop):
    def start(self, env: Any, lanes: int, autoreset: str, in_rounds: bool, seed: Any) -> None: ...
    def play(self, stop: int, report: Callable[[float], None]) -> None: ...
    def end_episodes(self) -> None: ...
