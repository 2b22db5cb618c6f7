"""Making a table's rows out of continuous observations."""

import functools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._common import checks
from fastrl._core.features import Grid, encode_all
from fastrl.spaces.space import LARGEST_SIZE, Space

MOST_TILINGS = 1024
_UNBOUNDED = float(np.finfo(np.float32).max) / 2  # how envs write "no bound" without infinity


@dataclass(frozen=True, eq=False)
class Bins:
    """Equal bins along each dimension, and one row of the table for each combination of them.

    Give it to a tabular agent as `features=`, to learn on continuous observations.

    Args:
        counts: The number of bins: one number, or one for each dimension.
        low, high: The range: one number, or one for each dimension. Where it is None, the space's
            own bound is used. An observation beyond the range counts as the nearest one inside.

    Raises:
        TypeError: A count is not a number.
        ValueError: A count is not a whole number in range. Building an agent also raises it if a
            dimension is unbounded, `high` is not above `low`, or a dense table would be too large.
    """

    counts: ArrayLike
    _: KW_ONLY
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        _checked_counts(self)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Tile coding: shifted grids, whose rows of the table add up to a state's values.

    Give it to a tabular agent as `features=`. The agent's `alpha` is shared among the tilings
    (Sutton and Barto, section 9.5.4).

    Args:
        tilings: The number of grids, from 1 to 1,024.
        counts: The tiles that span the range: one number, or one for each dimension. Each tiling
            has one more, to cover its shift.
        low, high: The range: one number, or one for each dimension. Where it is None, the space's
            own bound is used. An observation beyond the range counts as the nearest one inside.

    Raises:
        TypeError: A count is not a number.
        ValueError: A count is not a whole number in range. Building an agent also raises it if a
            dimension is unbounded, `high` is not above `low`, or a dense table would be too large.
    """

    tilings: int
    counts: ArrayLike
    _: KW_ONLY
    low: Any = None
    high: Any = None

    def __post_init__(self) -> None:
        checks.count("Tiles: tilings", self.tilings, most=MOST_TILINGS)
        _checked_counts(self)


class Binning:
    """`Bins` fitted to a space."""

    tilings = 1

    def __init__(self, features: Bins | Tiles, space: Space) -> None:
        self.space, name = space, type(features).__name__
        self.counts = _per_dimension(f"{name}: counts", _checked_counts(features), space)
        self.low = _bound(f"{name}: low", features.low, space.low, space)
        high = _bound(f"{name}: high", features.high, space.high, space)
        high += (space.low == space.high) & (high == self.low)  # a constant needs some width
        checks.require(f"{name}: high", high, high > self.low, "above low")
        self.extent = high - self.low
        self.shape = self._shape()
        self.n_rows = math.prod(self.shape)
        fine_counts = (self.counts * self.tilings).astype(float)
        self.scales, self.last_cells = fine_counts / self.extent, fine_counts - 1

    def why_not_dense(self) -> str | None:
        """Say what keeps the rows from being numbered, if anything does."""
        if self.n_rows > LARGEST_SIZE:
            return f"features: counts {self.counts} give too many rows for a dense table"
        return None

    @functools.cached_property
    def grid(self) -> Grid:
        """The part that numbers a vector's cell, for a dense table."""
        if obstacle := self.why_not_dense():
            raise ValueError(obstacle)
        return Grid(
            low=self.low,
            scales=self.scales,
            last_cells=self.last_cells,
            place_values=self._place_values(),
            n_inputs=self.space.n_inputs,
        )

    def _shape(self) -> list[int]:
        return self.counts.tolist()

    def _place_values(self) -> NDArray[np.int64]:
        return _strides(self.shape)

    def encode(self, vectors: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return the rows of a `[batch, dimension]` array."""
        states = np.empty(len(vectors), np.int64)
        encode_all(self.grid, vectors, states)
        return states

    def centres(self, rows: Any) -> NDArray[np.float64]:
        """Return the middle of what each row covers, `[..., dimension]`."""
        return self.centres_of(np.stack(np.unravel_index(rows, self.shape), -1))

    def centres_of(self, bins: Any) -> NDArray[np.float64]:
        """Return the middle of the bins `[..., dimension]`."""
        return self.low + (bins + 0.5) * self.extent / self.counts


class Tiling(Binning):
    """`Tiles` fitted to a space. Tiling t is shifted by t (2d + 1) / tilings of a tile along
    dimension d, the displacements of Miller and Glanz (1996).
    """

    def __init__(self, features: Tiles, space: Space) -> None:
        self.tilings = int(features.tilings)
        super().__init__(features, space)
        odd = 2 * np.arange(space.n_inputs)[:, None] + 1
        self.shifts = odd * np.arange(self.tilings) % self.tilings
        self.bits = max(1, (int(self.counts.max()) * self.tilings - 1).bit_length())

    def _shape(self) -> list[int]:
        return [self.tilings, *(self.counts + 1).tolist()]

    def why_not_dense(self) -> str | None:
        if self.bits * self.space.n_inputs > 62 or self.tilings << self.bits > 2**24:
            return (
                f"Tiles: {self.tilings} tilings of {self.counts} are too fine for a dense table; "
                "for the largest count, (count × tilings)^dimensions must fit in 2^62, and "
                "count × tilings² in 2^24"
            )
        return super().why_not_dense()

    def _place_values(self) -> NDArray[np.int64]:
        return 1 << self.bits * np.arange(self.space.n_inputs)

    @functools.cached_property
    def offsets(self) -> NDArray[np.int64]:
        """Return what each `[dimension, fine position, tiling]` adds to the number of a row."""
        strides = _strides(self.shape)
        tiles = (np.arange(1 << self.bits)[:, None] + self.shifts[:, None]) // self.tilings
        offsets = np.minimum(tiles, self.counts[:, None, None]) * strides[1:, None, None]
        offsets[0] += strides[0] * np.arange(self.tilings)
        return offsets

    def lookup(self, layers: int) -> tuple[int, NDArray[np.int64]]:
        """Return `offsets` for so many tables end to end, and the bits that each axis then reads.

        Which table is one more dimension. Neighbouring dimensions become one axis while it stays
        small, which saves a look-up for each tiling.
        """
        offsets = list(self.offsets)
        if layers > 1:
            offsets.append(np.minimum(np.indices(offsets[0].shape)[0], 1) * self.n_rows)
        group = max(1, min(len(offsets), (2**14 // self.tilings).bit_length() // self.bits))
        offsets += [np.zeros_like(offsets[0])] * (-len(offsets) % group)
        merged = [
            functools.reduce(
                lambda low, high: (high[:, None] + low).reshape(-1, self.tilings),
                offsets[at : at + group],
            )
            for at in range(0, len(offsets), group)
        ]
        return self.bits * group, np.array(merged)

    def encode(self, vectors: NDArray[np.float64]) -> NDArray[np.int64]:
        """Return each vector's row in each tiling, `[batch, tiling]`."""
        positions = super().encode(vectors)[:, None] // self._place_values() % (1 << self.bits)
        return self.offsets[np.arange(self.space.n_inputs), positions].sum(axis=1)

    def centres(self, rows: Any) -> NDArray[np.float64]:
        tiling, *tiles = np.unravel_index(rows, self.shape)
        return self.centres_of(np.stack(tiles, -1), tiling)

    def centres_of(self, bins: Any, tiling: Any = 0) -> NDArray[np.float64]:
        middle = bins + 0.5 - self.shifts.T[tiling] / self.tilings
        return self.low + middle * self.extent / self.counts


def fit(features: Any, space: Space) -> Binning:
    """Return features fitted to a space that is read as a vector."""
    if not isinstance(features, Bins | Tiles):
        raise TypeError(f"features must be fastrl.Bins or fastrl.Tiles, got {features!r}")
    return Tiling(features, space) if isinstance(features, Tiles) else Binning(features, space)


def _strides(shape: list[int]) -> NDArray[np.int64]:
    return math.prod(shape) // np.cumprod(shape)


def _checked_counts(features: Bins | Tiles) -> NDArray[np.int64]:
    name = f"{type(features).__name__}: counts"
    counts = checks.finite(name, features.counts)
    whole = (counts >= 1) & (counts <= 2**31) & (counts == np.floor(counts))
    checks.require(name, counts, whole, "a whole number from 1 to 2^31")
    return counts.astype(np.int64)


def _per_dimension(name: str, values: Any, space: Space) -> Any:
    if np.size(values) not in (1, space.n_inputs):
        raise ValueError(
            f"{name} must be one number or {space.n_inputs}, one a dimension, got {np.size(values)}"
        )
    return np.broadcast_to(np.ravel(values), space.n_inputs).copy()


def _bound(name: str, given: Any, default: Any, space: Space) -> NDArray[np.float64]:
    chosen = _per_dimension(name, np.array(given, object), space)
    pairs = zip(chosen, default, strict=True)
    bound = checks.numeric(name, [own if own is not None else usual for own, usual in pairs])
    unbounded = ~(np.abs(bound) < _UNBOUNDED)
    if unbounded.any():
        dimension = unbounded.argmax()
        raise ValueError(
            f"{name}: dimension {dimension} is unbounded ({bound[dimension]}); "
            "give finite bounds with low= and high="
        )
    return bound.astype(float)
