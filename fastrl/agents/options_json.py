"""Options and spaces as JSON, with their arrays set aside."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl.agents.schedules import Exponential, Linear, Settling, Visits
from fastrl.spaces.features import Bins, Tiles

_OURS = {cls.__name__: cls for cls in (Linear, Exponential, Visits, Settling, Bins, Tiles)}
_BUILDERS: dict[str, Any] = _OURS | {
    "tuple": lambda items: tuple(items),
    "Discrete": spaces.Discrete,
    "MultiDiscrete": spaces.MultiDiscrete,
    "MultiBinary": spaces.MultiBinary,
    "Box": spaces.Box,
    "Tuple": spaces.Tuple,
    "Dict": spaces.Dict,
}


def encode(value: Any, arrays: dict[str, Any]) -> Any:
    """Return a value in a form that JSON takes, and add the arrays in it to `arrays`."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        kind, fields = "tuple", {"items": list(value)}
    elif isinstance(value, spaces.Space):
        kind, fields = _space_fields(value)
    elif isinstance(value, tuple(_OURS.values())):
        kind = next(name for name, cls in _OURS.items() if isinstance(value, cls))
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(_OURS[kind])}
    else:
        name = f"option_{len(arrays)}"
        arrays[name] = np.asarray(value)
        if arrays[name].dtype == object or isinstance(value, bytes):
            raise TypeError(f"cannot save {value!r:.80}")
        return {"type": "array", "name": name}
    return {"type": kind, **{name: encode(field, arrays) for name, field in fields.items()}}


def decode(value: Any, arrays: dict[str, Any]) -> Any:
    """Undo `encode`. Only the classes listed here can be built."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if value["type"] == "array":
        return arrays[value["name"]]
    fields = {name: decode(field, arrays) for name, field in value.items() if name != "type"}
    return _BUILDERS[value["type"]](**fields)


def _space_fields(space: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(space, spaces.Tuple):
        return "Tuple", {"spaces": list(space.spaces)}
    if isinstance(space, spaces.Dict):
        return "Dict", {"spaces": list(space.spaces.items())}
    if isinstance(space, spaces.MultiBinary):
        return "MultiBinary", {"n": space.n}
    dtype = {"dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return "Discrete", {"n": space.n, "start": space.start, **dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return "MultiDiscrete", {"nvec": space.nvec, "start": space.start, **dtype}
    return "Box", {"low": space.low, "high": space.high, **dtype}
