from typing import Any

from numpy.typing import ArrayLike

from fastrl.embedding._entries import Entries
from fastrl.spaces.space import Space

class Stepper:
    _entries: Entries
    _learning: bool
    _dropped_error: Exception | None
    def _raise_dropped_error(self) -> None: ...
    def _connect(
        self, entries: Entries, observations: Space, actions: Space, lone: bool
    ) -> None: ...
    def _predict(self, observation: Any, mask: ArrayLike | None, agents: Any) -> Any: ...
    def act(
        self, observation: Any, mask: ArrayLike | None = None, agents: ArrayLike | None = None
    ) -> Any: ...
    def observe(
        self,
        next_observation: Any,
        reward: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        mask: ArrayLike | None = None,
        agents: ArrayLike | None = None,
    ) -> None: ...
