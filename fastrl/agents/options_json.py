"""Options and spaces as JSON, with their arrays set aside."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl.agents.linear.features import SparseFeatures, is_sparse
from fastrl.agents.schedules import Exponential, Linear, Settling, Visits
from fastrl.spaces.features import Bins, Tiles
from fastrl.spaces.keyed import OtherSpace


class _Function(dict[str, Any]):
    """JSON, and so a file, keeps only the mark that there was a function. A pickle keeps it."""

    function: Any


def _csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format()
    return matrix


_OURS = {
    cls.__name__: cls
    for cls in (Linear, Exponential, Visits, Settling, Bins, Tiles, SparseFeatures)
}
_BUILDERS: dict[str, Any] = _OURS | {
    "tuple": lambda items: tuple(items),
    "csr": _csr,
    "Discrete": spaces.Discrete,
    "MultiDiscrete": spaces.MultiDiscrete,
    "MultiBinary": spaces.MultiBinary,
    "Box": spaces.Box,
    "Tuple": spaces.Tuple,
    "Dict": spaces.Dict,
    "Text": spaces.Text,
    "Sequence": spaces.Sequence,
    "OneOf": spaces.OneOf,
    "Graph": spaces.Graph,
    "Other": OtherSpace,
}


def encode(value: Any, arrays: dict[str, Any]) -> Any:
    """Return a value in a form that JSON takes, and add the arrays in it to `arrays`."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if callable(value) and not isinstance(value, type):
        mark = _Function(type="function")
        mark.function = value
        return mark
    if is_sparse(value):
        rows = value.tocsr()
        names = "data", "indices", "indptr", "shape"
        kind, fields = "csr", {name: getattr(rows, name) for name in names}
    elif isinstance(value, tuple):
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
    if isinstance(value, _Function):
        return value.function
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
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return "Text", {**lengths, "charset": space.characters}
    if isinstance(space, spaces.Sequence):
        return "Sequence", {"space": space.feature_space, "stack": space.stack}
    if isinstance(space, spaces.OneOf):
        return "OneOf", {"spaces": list(space.spaces)}
    if isinstance(space, spaces.Graph):
        return "Graph", {"node_space": space.node_space, "edge_space": space.edge_space}
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box):
        kept = space.description if isinstance(space, OtherSpace) else type(space).__name__
        return "Other", {"description": kept}
    dtype = {"dtype": space.dtype.name}
    if isinstance(space, spaces.Discrete):
        return "Discrete", {"n": space.n, "start": space.start, **dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return "MultiDiscrete", {"nvec": space.nvec, "start": space.start, **dtype}
    return "Box", {"low": space.low, "high": space.high, **dtype}


def with_functions(options: dict[str, Any], functions: dict[str, Any]) -> dict[str, Any]:
    """Return a file's encoded options, with the functions that it could not hold put back."""
    options, left = dict(options), dict(functions)
    for name, value in options.items():
        wraps = isinstance(value, dict) and value["type"] == "SparseFeatures"
        if (value["function"] if wraps else value) == {"type": "function"}:
            given = left.pop(name, None)
            given = given.function if isinstance(given, SparseFeatures) else given
            if not callable(given):
                raise TypeError(
                    f"a file cannot hold a function, so pass it again as load's {name}="
                )
            options[name] = value | {"function": encode(given, {})} if wraps else encode(given, {})
    if left:
        raise TypeError(f"load takes only the functions that the agent had, so drop {min(left)}=")
    return options
