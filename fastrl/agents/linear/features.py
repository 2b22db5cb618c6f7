"""The forms of `features=`, each fitted to a space and given to the rules as a `Basis`."""

import copy
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.features import Features
from fastrl._core.jit.packs import BLOCK
from fastrl._core.linear.basis import Basis, Computed, DenseBasis, SparseBasis, TileBasis
from fastrl.agents.linear import functions
from fastrl.agents.memory import Block
from fastrl.spaces.features import Bins, Tiles, Tiling, fit
from fastrl.spaces.space import Space

MOST_FEATURES, MOST_ACTIVE = 2**31 - BLOCK, 2**16
ALWAYS_DENSE = 64  # features, up to which whole vectors are quicker than lists of any length
_DENSE_SHARE = 1 / 16  # of nonzero entries, likewise
_MOST_TABULATED_ENTRIES = 2**24
_LARGEST_FEATURE = 1e50


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """Many features, of which an observation makes only a few active.

    Give it to an agent as `features=`. A step then costs in proportion to the active ones.

    Args:
        count: The number of features.
        function: Takes an observation, and returns the indices of at most 65,536 active features,
            which are 1; or a pair of their indices and their values. With None, the observation
            itself holds the indices. An index that is listed twice counts twice.

    Raises:
        TypeError: If `count` is not a number, or `function` cannot be called.
        ValueError: If `count` is not a whole number from 1 to about 2^31.
    """

    count: int
    function: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        vars(self)["count"] = checks.count("SparseFeatures: count", self.count, most=MOST_FEATURES)
        if self.function is not None and not callable(self.function):
            raise TypeError(f"SparseFeatures: function must be callable, got {self.function!r:.80}")


def is_users(features: Any) -> bool:
    """Say whether `features=` is a matrix or a function, and not one of fastrl's grids."""
    return features is not None and not isinstance(features, Bins | Tiles)


def is_sparse(value: Any) -> bool:
    # Nobody has such a matrix before SciPy is imported, which takes a tenth of a second.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def observations_for(features: Any, space: Any) -> Space:
    """Return the reader of observations that these features need."""
    if isinstance(features, SparseFeatures) and features.function is None:
        return Space(space, "observation", as_vector=True)
    if not (callable(features) or isinstance(features, Bins | Tiles | SparseFeatures)):
        return Space(space, "observation", as_vector=False)
    reader = functions.rows_if_possible(space)
    if is_users(features) or functions.can_tabulate(reader):
        return reader
    return Space(space, "observation", as_vector=True)


def whole_blocks(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


class FeatureMap:
    """One feature for each of `count` rows, as in a table.

    Attributes:
        option: What the agent keeps as `features`, and saves.
        count: The number of features.
        dense: Whether the rules work on whole vectors.
        n_states: How many values `Basis.encode` can give.
        square: The largest x · x, or an estimate of it.
    """

    is_table = True  # a state is the index of its one feature
    by_row = True  # a state is the observation's row, or its bin
    share = 1.0  # of α that each feature gets
    in_python = False
    square = 1.0

    def __init__(self, option: Any, count: int, encoder: Features, dense: bool) -> None:
        self.option, self.count, self.n_states, self.dense = option, count, count, dense
        self._basis = _dense_rows(np.eye(count), encoder) if dense else Basis(features=encoder)

    def blocks(self, lanes: int, n_slots: int) -> dict[str, Block]:
        """Describe the arrays that keep the features of a lane's last `n_slots` observations."""
        return {}

    def basis(self, memory: dict[str, Any]) -> Basis:
        return self._basis

    def scratch_basis(self, lanes: int) -> Basis:
        """Return a basis that writes to none of an agent's arrays."""
        blocks = self.blocks(lanes, 2).items()
        return self.basis({name: aligned_zeros(each.shape, each.dtype) for name, each in blocks})


class TileMap(FeatureMap):
    is_table = by_row = dense = False

    def __init__(self, option: Tiles, tiling: Tiling) -> None:
        bits, offsets = tiling.lookup(1)
        self.option, self.count, self.share = option, tiling.n_rows, 1 / tiling.tilings
        self.n_states = 1 << tiling.bits * tiling.space.n_inputs
        self._basis = TileBasis(
            features=tiling.grid,
            offsets=_constant(offsets),
            n_axes=len(offsets),
            bits=bits,
            tilings=tiling.tilings,
        )


class MatrixMap(FeatureMap):
    """A checked matrix `[state, feature]`: an array, or a SciPy `csr_array`."""

    is_table = False

    def __init__(self, option: Any, matrix: Any, share: float = 1.0) -> None:
        self.option, self.share, (self.n_states, self.count) = option, share, matrix.shape
        n_entries = matrix.nnz if is_sparse(matrix) else np.count_nonzero(matrix)
        size = self.n_states * whole_blocks(self.count)
        narrow = self.count <= ALWAYS_DENSE and size <= _MOST_TABULATED_ENTRIES
        self.dense = narrow or n_entries >= _DENSE_SHARE * size
        self.square = share * float((matrix * matrix).sum(axis=1).max())
        if self.dense:
            self._basis = _dense_rows(matrix.toarray() if is_sparse(matrix) else matrix, Features())
            return
        rows = _csr(matrix)
        self._basis = SparseBasis(
            features=Features(),
            offsets=_constant(rows.indptr.astype(np.int64)),
            indices=_constant(rows.indices.astype(np.int32)),
            values=_constant(rows.data),
        )


class FunctionMap(FeatureMap):
    """A function that is called for each observation."""

    is_table = by_row = False
    n_states = 2  # unless an algorithm asks `blocks` for more slots

    def __init__(self, label: str, option: Any, space: Space) -> None:
        self.option, self._label, self._space = option, label, space
        listed = isinstance(option, SparseFeatures)
        function = self.function = option.function if listed else option
        results = [] if function is None else functions.trials(label, function, space)
        first = results[0][1] if results else np.zeros(1, int)
        self.gives: functions.Gives = "values"
        if listed or is_sparse(first):
            self.gives = "pair" if is_sparse(first) or _is_pair(first) else "indices"
            self.count = option.count if listed else int(np.prod(first.shape))
            self._stride = whole_blocks(MOST_ACTIVE if function else space.n_inputs)
            self._stride = min(self._stride, whole_blocks(max(2 * self.count, space.n_inputs)))
        else:
            self.count = checks.numeric(f"{label}'s result", first).size
            self._stride = whole_blocks(checks.count(f"{label}'s length", self.count))
        self.dense = self.gives == "values"
        with np.errstate(all="ignore"):
            squares = [_square(*self._arrays(result)) for _, result in results]
        self.square = max(filter(np.isfinite, squares), default=float(space.n_inputs))
        self._given: functions.GivenFunction | None = None

    def _arrays(self, result: Any) -> tuple[Any, Any]:
        """Return a result's indices and values as flat arrays, or None for those not given."""
        label = f"{self._label}'s result"
        if self.gives == "values":
            if type(result) is np.ndarray and result.dtype.kind in "biuf":
                return None, result.astype(float, order="C", copy=False).ravel()
            return None, checks.numeric(label, result).astype(float).ravel()
        if is_sparse(result):
            entries = result.reshape(1, -1).tocsr()
            result = entries.indices, entries.data
        if self.gives == "pair" and not _is_pair(result):
            raise TypeError(f"{label} must be a pair of indices and values, got {result!r:.80}")
        indices, values = result if self.gives == "pair" else (result, None)
        indices = checks.numeric(label, indices).ravel()
        if indices.dtype == np.bool_:
            raise TypeError(f"{label} must list indices, and not flags; use np.flatnonzero")
        if indices.dtype.kind == "f":
            indices = checks.indices(label, indices, self.count)
        if values is not None:
            values = checks.numeric(label, values).astype(float).ravel()
            if len(values) != len(indices):
                raise ValueError(f"{label} has {len(indices)} indices but {len(values)} values")
        return indices.astype(np.int64, copy=False), values

    def checked(self, result: Any) -> tuple[Any, Any]:
        """Return `_arrays`, or raise if they are not valid."""
        label, (indices, values) = f"{self._label}'s result", self._arrays(result)
        if values is not None:
            checks.finite(label, values)
        if indices is None and len(values) != self.count:
            raise ValueError(f"{label} must always have {self.count} numbers, got {len(values)}")
        if indices is not None and len(checks.indices(label, indices, self.count)) > self._stride:
            raise ValueError(f"{label} may list {self._stride:,} features, got {len(indices):,}")
        return indices, values

    def tabulated(self) -> Any:
        """Return the function as a matrix, or None if that is too large or it fails somewhere."""
        space = self._space
        if not functions.can_tabulate(space):
            return None
        rows, n_entries = [], 0
        try:
            for observation in functions.every_observation(space):
                indices, values = self.checked(self.function(observation))
                if indices is None:
                    indices = np.flatnonzero(values)
                    values = values[indices]
                rows.append((indices.copy(), np.ones(len(indices)) if values is None else values))
                n_entries += len(indices) + (self.count // 64 if self.dense else 0)
                if n_entries > _MOST_TABULATED_ENTRIES:
                    return None
        except Exception:  # perhaps at an observation that never occurs; if it does, it is raised
            return None
        indices, values = (np.concatenate(side) for side in zip(*rows, strict=True))
        states = np.repeat(np.arange(space.size), [len(row[0]) for row in rows])
        if self.dense and space.size * self.count <= _MOST_TABULATED_ENTRIES:
            matrix = np.zeros((space.size, self.count))
            matrix[states, indices] = values
            return matrix
        from scipy.sparse import csr_array

        return csr_array((values, (states, indices)), (space.size, self.count))

    @property
    def in_python(self) -> bool:  # type: ignore[override]
        return self._function().in_python

    def _function(self) -> functions.GivenFunction:
        self._given = self._given or functions.GivenFunction(
            self.function, self._space, self.gives, self._arrays, self.checked
        )
        return self._given

    def blocks(self, lanes: int, n_slots: int) -> dict[str, Block]:
        ring = lanes, n_slots
        listed = 0 if self.dense else self._stride
        return {
            "seen_observations": Block((*ring, functions.n_numbers(self._space)), np.float64),
            "seen_values": Block((*ring, self._stride), np.float64),
            "seen_indices": Block((*ring, listed), np.int64, (0, self.count - 1)),
            "seen_counts": Block(ring, np.int64, (0, self._stride)),
            "seen_newest": Block((lanes, 8), np.int64, (0, n_slots - 1)),
        }

    def basis(self, memory: dict[str, Any]) -> Basis:
        names = "observations", "values", "indices", "counts", "newest"
        return Computed(
            features=Features(),
            function=self._function().part,
            n_slots=memory["seen_counts"].shape[1],
            stride=self._stride,
            n_features=self.count,
            n_listed=("values", "indices", "pair").index(self.gives),
            **{name: memory[f"seen_{name}"] for name in names},
        )


def fitted(owner: str, features: Any, space: Space, dense_tables: bool = False) -> FeatureMap:
    """Check `features=` against the reader from `observations_for`.

    With `dense_tables`, a small table is worked on as whole vectors, which suits traces.
    """
    label = f"{owner}: features"
    if features is None:
        return FeatureMap(None, space.size, Features(), dense_tables and space.size <= ALWAYS_DENSE)
    if isinstance(features, Bins | Tiles):
        return _grid_map(copy.deepcopy(features), space, dense_tables)
    if callable(features) or isinstance(features, SparseFeatures):
        called = FunctionMap(label, features, space)
        if (features := called.tabulated()) is None:
            return called
    matrix = _checked_matrix(label, features, space)
    return MatrixMap(matrix, matrix)


def _grid_map(option: Bins | Tiles, space: Space, dense_tables: bool) -> FeatureMap:
    vectors = Space(space.gym, "observation", as_vector=True)
    grid = fit(option, vectors)
    checks.count("the number of features", grid.n_rows, most=MOST_FEATURES)
    if not space.as_vector:
        from scipy.sparse import csr_array

        numbers = space.read_batch(space.decode(np.arange(space.size)), space.size)[1]
        columns = grid.encode(numbers).ravel()
        rows = np.ones(len(columns)), columns, np.arange(space.size + 1) * grid.tilings
        return MatrixMap(option, csr_array(rows, (space.size, grid.n_rows)), 1 / grid.tilings)
    if isinstance(grid, Tiling) and isinstance(option, Tiles):
        return TileMap(option, grid)
    return FeatureMap(option, grid.n_rows, grid.grid, dense_tables and grid.n_rows <= ALWAYS_DENSE)


def _checked_matrix(label: str, given: Any, space: Space) -> Any:
    """Return a copy that cannot be written to."""
    if isinstance(given, str) or not (is_sparse(given) or np.iterable(given)):
        raise TypeError(
            f"{label} must be a matrix [state, feature], a function of the observation, "
            f"SparseFeatures, Bins or Tiles, got {given!r:.80}"
        )
    matrix = given if is_sparse(given) else checks.numeric(label, given)
    if matrix.ndim > 2 and matrix.shape[:-1] == tuple(space.counts) and not is_sparse(matrix):
        matrix = matrix.reshape(space.size, -1)
    if matrix.ndim != 2 or matrix.shape[0] != space.size:
        advice = ", so transpose it" if matrix.shape[1:] == (space.size,) else ""
        raise ValueError(
            f"{label} must be [state, feature], with {space.size} rows, got shape "
            f"{matrix.shape}{advice}"
        )
    checks.count(f"{label}'s number of columns", matrix.shape[1], most=MOST_FEATURES)
    if is_sparse(matrix):
        checks.numeric(label, np.zeros(0, matrix.dtype))
    matrix = _csr(matrix) if is_sparse(matrix) else np.array(matrix, float, order="C")
    values = _constant(matrix.data if is_sparse(matrix) else matrix)
    name = f"{label}.data" if is_sparse(matrix) else label
    checks.require(name, values, abs(values) <= _LARGEST_FEATURE, "finite, and at most 1e50")
    return matrix


def _csr(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    rows = csr_array(matrix, dtype=float, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def _dense_rows(matrix: Any, encoder: Features) -> DenseBasis:
    values = aligned_zeros((len(matrix), whole_blocks(matrix.shape[1])), float)
    values[:, : matrix.shape[1]] = matrix
    return DenseBasis(features=encoder, values=_constant(values), stride=values.shape[1])


def _constant(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _is_pair(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 2 and np.iterable(result[0])


def _square(indices: Any, values: Any) -> float:
    return float(len(indices) if values is None else values @ values)
