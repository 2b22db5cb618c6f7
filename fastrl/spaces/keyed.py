"""Spaces with no numeric form, such as `Text`, whose values a sparse table tells apart by key."""

import contextlib
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fastrl.spaces._keys import KeyReader, key_of
from fastrl.spaces._reader import Leaf, Reader
from fastrl.spaces.keys import FIRST_ID, UNSEEN_ID, Keys
from fastrl.spaces.space import NUMERIC, ExactSpace, NotNumeric, Space, is_reset_pair, numeric_space

_UNREADABLE = TypeError, ValueError, LookupError, OverflowError


class OtherSpace(spaces.Space[Any]):
    """Stands for a space of a class that a file cannot name, in an agent that was loaded."""

    def __init__(self, description: str) -> None:
        super().__init__()
        self.description = description

    def contains(self, x: Any) -> bool:
        return True

    def __repr__(self) -> str:
        return self.description


class KeyedSpace(KeyReader, Space):
    """Reads a value as an id from `keys`. With None as the space, it takes any value.

    Args:
        space: What values are checked against, when they are first met.
        keys: Shared by all the readers of one agent.
        adds: Whether a new value gets an id, or else is read as `UNSEEN_ID`.
        layout: The space of the env that the values come from, which shows how they are batched.
    """

    is_pure = False

    def __init__(
        self, space: Any, keys: Keys | None = None, adds: bool = True, layout: Any = None
    ) -> None:
        self.gym, self.name, self.keys = space, "observation", keys or Keys()
        self.size, self.counts = UNSEEN_ID + 1, np.zeros(0, np.int64)
        self.continuous = _has_floats(space)
        self._adds, self._layout = adds, layout if space is None else space
        self._conformed = _conformer(space)
        Reader.__init__(self, Leaf(()), self.counts, self.counts, False)
        self._look_in(self.keys, FIRST_ID if space is None else 0, adds and space is None)

    def like(self, space: Any) -> Space:
        if self.gym is not None:
            return KeyedSpace(space, self.keys, self._adds)
        if not isinstance(space, spaces.Space):
            return Space(space, self.name)
        if isinstance(space, spaces.Discrete) and space.start == 0 and space.n <= FIRST_ID:
            return Space(space, self.name)  # its rows are its ids, so compiled envs can give them
        return KeyedSpace(None, self.keys, self._adds, space)

    def without_adding(self) -> Space:
        return KeyedSpace(self.gym, self.keys, False, self._layout)

    def matches(self, other: Space) -> bool:
        return self.gym is None or _outline(self.gym) == _outline(other.gym)

    def reorders(self, other: Space) -> bool:
        return False

    def decode(self, rows: Any) -> Any:
        """Return the value that has an id, or a list for an array of ids."""
        if np.ndim(rows):
            return [self.decode(row) for row in rows]
        return self._conformed(self.keys.value(int(rows)))

    def batch_size(self, values: Any) -> int | None:
        if not self._is_open_list(values):
            with contextlib.suppress(*_UNREADABLE):
                self._conformed(values)
                return None
        try:
            return len(_unbatched(self._layout, values))
        except _UNREADABLE:
            return None

    def read_batch(self, values: Any, count: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        try:
            listed = _unbatched(self._layout, values)
        except _UNREADABLE:
            listed = None
        if listed is not None and len(listed) == count:
            try:
                return np.array([self.read_one(each)[0] for each in listed], int), _blank(count)
            except (TypeError, ValueError):
                if self.batch_size(values) is not None:
                    raise
        elif (size := self.batch_size(values)) is not None:
            raise ValueError(f"observation must be one value or a batch of {count}, got {size}")
        if self._layout is None and count > 1 and getattr(values, "shape", ())[:1] == (count,):
            raise ValueError(
                f"observation of shape {values.shape} could be one value or a batch; with "
                f"observation_space=None, give a list of {count} values"
            )
        return np.full(count, self.read_one(values)[0]), _blank(count)

    def _is_open_list(self, value: Any) -> bool:
        """Say whether this is a list, where no space tells a value from a batch."""
        return type(value) is list and self._conformed is _unchanged

    def _read_checked(self, value: Any) -> int:
        """Read a value whose key, as it stands, has no id."""
        try:
            if self._layout is None and type(value) is list:
                raise TypeError("a list is a batch; give one value as a tuple or an array")
            if self._layout is None and is_reset_pair(value):
                raise TypeError
            key = key_of(self._conformed(value))
            if self.gym is None and _is_own_id(key):
                return int(key)
            if (found := self.keys.ids.get(key)) is not None:
                return found
            _require_no_nan(key)
        except _UNREADABLE as error:
            raise self.refusal(value, error) from None
        return self.keys.add(key) if self._adds else UNSEEN_ID


def any_space(space: Any) -> Space:
    """Return a reader of observations for a space of any kind, or for None."""
    try:
        return KeyedSpace(None) if space is None else numeric_space(space)
    except NotNumeric:
        return KeyedSpace(space)


def _blank(count: int) -> NDArray[np.float64]:
    return np.zeros((count, 1))


def _is_own_id(key: Any) -> bool:
    is_real = isinstance(key, numbers.Real | np.bool_)
    return is_real and 0 <= key < FIRST_ID and key == int(key)


def _require_no_nan(key: Any) -> None:
    if isinstance(key, tuple | frozenset):
        for part in key:
            if type(part) is not int:
                _require_no_nan(part)
    elif isinstance(key, float | np.floating) and key != key:
        raise ValueError("a NaN equals nothing, so it cannot name a state")


def _parts(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.values())
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return list(space.spaces)
    if isinstance(space, spaces.Graph):
        return [space.node_space, space.edge_space]
    return [space.feature_space] if isinstance(space, spaces.Sequence) else []


def _has_floats(space: Any) -> bool:
    if isinstance(space, spaces.Box):
        return np.dtype(space.dtype).kind == "f"
    return any(map(_has_floats, _parts(space)))


def _outline(space: Any) -> Any:
    """Return what two spaces have in common if their values mean the same."""
    if isinstance(space, NUMERIC):
        return space.shape, ExactSpace(space).outline()
    if isinstance(space, spaces.Dict):
        return {name: _outline(part) for name, part in space.spaces.items()}
    kinds = spaces.Tuple, spaces.OneOf, spaces.Graph, spaces.Sequence, spaces.Text
    return [isinstance(space, kind) for kind in kinds], [_outline(part) for part in _parts(space)]


def _unbatched(space: Any, values: Any) -> list[Any]:
    """Return the values of a batch: a list of them, or as Gymnasium's vector envs give it."""
    if type(values) is list:
        return values
    if isinstance(space, spaces.Dict):
        columns = [_unbatched(part, values[name]) for name, part in space.spaces.items()]
        return [dict(zip(space.spaces, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        columns = [_unbatched(*pair) for pair in zip(space.spaces, values, strict=True)]
        return list(zip(*columns, strict=True))
    if space is None or not isinstance(values, tuple | np.ndarray):
        raise TypeError("it is not a batch")
    return list(values)


def _unchanged(value: Any) -> Any:
    return value


def _conformer(space: Any) -> Callable[[Any], Any]:
    """Return a function that checks a value, and gives it the form that the space's own have.

    Spaces of other packages are taken on trust, as their `contains` can be slow or too strict.
    """
    parts = [] if isinstance(space, spaces.Graph) else list(map(_conformer, _parts(space)))
    reader = ExactSpace(space) if isinstance(space, NUMERIC) else None

    def number(value: Any) -> Any:
        assert reader
        return reader.unflatten(reader.read_one(value)[1])

    def named(value: Any) -> Any:
        if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
            raise ValueError(f"expected a dict of {', '.join(map(str, space.spaces))}")
        return {name: part(value[name]) for name, part in zip(space.spaces, parts, strict=True)}

    def fixed(value: Any) -> Any:
        if len(_sequence(value)) != len(parts):
            raise ValueError(f"expected {len(parts)} parts, got {len(value)}")
        return tuple(part(each) for part, each in zip(parts, value, strict=True))

    def any_length(value: Any) -> Any:
        if not space.stack:
            return tuple(map(parts[0], _sequence(value)))
        inner: Any = space.feature_space
        if isinstance(space.feature_space, NUMERIC):
            stacked = np.array(list(map(parts[0], _sequence(value))), inner.dtype)
            return stacked.reshape(-1, *inner.shape)
        return value

    def one_of(value: Any) -> Any:
        index, chosen = _sequence(value)
        if index not in range(len(parts)):
            raise ValueError(f"there is no space {index!r}")
        return int(index), parts[int(index)](chosen)

    def text(value: Any) -> Any:
        if not isinstance(value, str):
            raise TypeError(f"expected a string, got {type(value).__name__}")
        if value not in space:
            raise ValueError("its length or its characters are not allowed")
        return str(value)

    def graph(value: Any) -> Any:
        return spaces.GraphInstance(*_sequence(value))

    kinds: dict[Any, Callable[[Any], Any]] = {
        NUMERIC: number,
        spaces.Dict: named,
        spaces.Tuple: fixed,
        spaces.Sequence: any_length,
        spaces.OneOf: one_of,
        spaces.Text: text,
        spaces.Graph: graph,
    }
    return next((each for kind, each in kinds.items() if isinstance(space, kind)), _unchanged)


def _sequence(value: Any) -> Any:
    if not isinstance(value, tuple | list | np.ndarray):
        raise TypeError(f"expected a tuple, got {type(value).__name__}")
    return value
