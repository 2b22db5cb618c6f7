from typing import Any

from fastrl.spaces._reader import Reader

class KeyIds:
    ids: dict[Any, int]
    listed: list[Any]
    def __init__(self, first: int) -> None: ...
    def add(self, key: Any) -> int: ...

class KeyReader(Reader):
    def _look_in(self, keys: KeyIds, n_own_ids: int, adds_unchecked: bool) -> None: ...

def key_of(value: Any) -> Any: ...
