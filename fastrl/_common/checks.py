"""Checks of plain arguments, shared by every layer above the core."""

import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._common import limits

LARGEST_COUNT = 2**62


def count(name: str, value: Any, least: int = 1, most: int = LARGEST_COUNT) -> int:
    """Return a whole number as an `int`, however it was typed: 1e6 and NumPy integers pass."""
    if type(value) is not int:
        if isinstance(value, bool | np.timedelta64) or not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a whole number, got {value!r}")
        if not float(value).is_integer():
            raise ValueError(f"{name} must be a whole number, got {value!r}")
    whole = int(value)
    if not least <= whole <= most:
        limit = f"at least {least}" if whole < least else f"at most {most}"
        raise ValueError(f"{name} must be {limit}, got {value!r}")
    return whole


def numeric(name: str, values: Any) -> NDArray[Any]:
    """Return an array of booleans, integers or floats, without copying one that already is."""
    try:
        array = np.asarray(values)
        if array.dtype == object:  # as pandas gives for mixed and nullable columns
            array = np.array(array.tolist())
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got {values!r:.80}")
    return array


def require(name: str, values: NDArray[Any], valid: Any, rule: str) -> None:
    """Raise for the first value that is not `valid`, with its position and the `rule` it broke."""
    if not np.all(valid):
        position = np.unravel_index(np.argmin(valid), values.shape)
        place = f"[{', '.join(map(str, position))}]" if position else ""
        raise ValueError(f"{name}{place} must be {rule}, got {values[position]}")


def finite(name: str, values: Any) -> NDArray[np.float64]:
    """Return finite numbers as float64."""
    array = numeric(name, values)
    require(name, array, np.isfinite(array), "finite")
    return array.astype(np.float64, copy=False)


def indices(name: str, values: Any, size: int) -> NDArray[np.int64]:
    """Return whole numbers from 0 to `size` - 1 as int64."""
    array = numeric(name, values)
    valid = (array >= 0) & (array < np.int64(size))
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    require(name, array, valid, f"a whole number from 0 to {size - 1}")
    return array.astype(np.int64, copy=False)


def flags(name: str, values: Any) -> NDArray[np.bool_]:
    """Return booleans, from booleans or from zeros and ones."""
    array = numeric(name, values)
    if array.dtype != np.bool_:
        require(name, array, (array == 0) | (array == 1), "true or false (0 or 1)")
    return array.astype(np.bool_, copy=False)


def action_mask(values: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return a C-contiguous copy of a model's `[state, action]` flags."""
    mask = flags("action_mask", values)
    if mask.shape != shape:
        raise ValueError(f"action_mask must have shape [state, action] {shape}, got {mask.shape}")
    return mask.copy(order="C")


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """Return one of a few words."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def fits_in_memory(what: str, size: int, advice: str = "") -> None:
    """Refuse at once a job that needs more bytes than the machine can give."""
    if size < 2**26:
        return
    if size > (free := limits.free_memory()):
        raise MemoryError(
            f"{what} needs {size / 2**30:,.1f} GiB of memory, "
            f"but {free / 2**30:,.1f} GiB is available{advice}"
        )


def table(name: str, values: Any, writable: bool) -> None:
    """Require an array of action values that compiled code can use where it lies."""
    if not isinstance(values, np.ndarray):
        raise TypeError(
            f"{name} must be a NumPy array, to be used in place, got {type(values).__name__}"
        )
    if values.dtype not in (np.float64, np.float32):
        raise TypeError(f"{name} must be float64 or float32, got {values.dtype}")
    if writable and not values.flags.writeable:
        raise ValueError(f"{name} is read-only")
    if not values.flags.aligned:
        raise ValueError(f"{name} must be aligned in memory")
