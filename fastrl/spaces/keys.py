"""The keys of observations that have no numeric form: their ids, and their text in a file."""

import json
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl.spaces._keys import KeyIds, key_of
from fastrl.spaces.space import LARGEST_SIZE

FIRST_ID = LARGEST_SIZE  # smaller ids are left to whole numbers, which stand for themselves
UNSEEN_ID = 2**62 - 1
_PLAIN: tuple[Any, ...] = tuple, str, int, float, bytes, frozenset


class Keys(KeyIds):
    """An id for each key that an agent has met. No id ever changes."""

    def __init__(self) -> None:
        super().__init__(FIRST_ID)
        self._lines: list[bytes | None] = []  # of the first keys; None if one has no text
        self._lock = threading.Lock()

    def clear(self) -> None:
        for each in self.ids, self.listed, self._lines:
            each.clear()

    def value(self, number: int) -> Any:
        """Return the observation that has an id."""
        return number if number < FIRST_ID else value_of(self.listed[number - FIRST_ID])

    def export(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        """Return some keys as the bytes of one line of JSON each, or else as objects."""
        with self._lock:
            self._lines += map(_line, self.listed[len(self._lines) :])
        places = (ids - FIRST_ID).tolist()
        lines: list[Any] = [self._lines[place] for place in places]
        if None in lines:
            return np.fromiter((self.listed[place] for place in places), object, len(places))
        return np.frombuffer(b"".join(lines), np.uint8)

    def adopt(self, exported: NDArray[Any], places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the ids of the keys at some places in what `export` gave."""
        if exported.dtype == object:
            keys = exported[places].tolist()
        else:
            lines = exported.tobytes().splitlines()
            keys = [_from_json(json.loads(lines[place])) for place in places.tolist()]
        return np.array([self.add(key) for key in keys], np.int64)


def value_of(key: Any) -> Any:
    """Undo `key_of`. Arrays come back as int64 or float64."""
    if type(key) is not tuple or not key:
        return key
    if key[0] is dict:
        return dict(zip(key[1::2], map(value_of, key[2::2]), strict=True))
    if key[0] is not np.ndarray:
        return tuple(map(value_of, key))
    _, shape, dtype, content = key
    if dtype == "O":
        return np.fromiter(map(value_of, content), object).reshape(shape)
    return np.frombuffer(content, dtype).astype(float if dtype == "<f8" else int).reshape(shape)


def _line(key: Any) -> bytes | None:
    try:
        return json.dumps(_to_json(key), separators=(",", ":")).encode() + b"\n"
    except TypeError:
        return None


def _to_json(key: Any) -> Any:
    if key is None or type(key) in (int, str, float, bool):
        return key
    if type(key) is tuple:
        if key and key[0] is dict:
            return {"dict": _to_json(key[1:])}
        if key and key[0] is np.ndarray:
            return {"array": _to_json(key[1:])}
        return list(map(_to_json, key))
    if type(key) is bytes:
        return {"bytes": key.hex()}
    if type(key) is frozenset:
        return {"set": sorted(map(_to_json, key), key=json.dumps)}
    # A NumPy number, a named tuple or an IntEnum is kept as the plain value that it equals.
    plain = key.item() if isinstance(key, np.number | np.bool_) else None
    for kind in _PLAIN:
        if isinstance(key, kind):
            plain = str.__str__(key) if kind is str else kind(key)
    if plain is None or type(plain) is type(key) or plain not in {key}:
        raise TypeError(f"{type(key).__name__} has no text")
    return _to_json(plain)


def _from_json(text: Any) -> Any:
    if isinstance(text, list):
        return tuple(map(_from_json, text))
    if not isinstance(text, dict):
        return text
    ((kind, content),) = text.items()
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "set":
        return frozenset(_from_json(content))
    if kind == "dict":
        return dict, *_from_json(content)
    if kind != "array" or content[1] not in ("u1", "i1", "<i8", "<f8", "O"):
        raise ValueError(f"observations has an unknown kind of value, {text!r:.80}")
    return key_of(value_of((np.ndarray, *_from_json(content))))
