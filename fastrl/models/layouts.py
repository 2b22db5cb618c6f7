"""Arrays over state, action and next state, dense or sparse, with either of the first two first."""

import sys
from typing import Any

import numpy as np

from fastrl._common import checks
from fastrl.models.outcomes import require_room

STATE_FIRST, ACTION_FIRST = LAYOUTS = "state-first", "action-first"

Shape = tuple[int, int]


class InputArray:
    """A user's dense or sparse array, or list of matrices, before its layout is known."""

    def __init__(self, name: str, values: Any) -> None:
        self.name = name
        if isinstance(values, np.ndarray) and values.dtype == object and values.ndim < 2:
            values = values.tolist()
        if isinstance(values, list | tuple) and any(map(is_sparse, values)):
            shapes = sorted({np.shape(part) for part in values})
            if len(shapes) > 1 or len(shapes[0]) != 2:
                raise ValueError(f"a list of {name} must hold matrices of one shape, got {shapes}")
            self.shape: tuple[int, ...] = (len(values), *shapes[0])
        else:
            values = values if is_sparse(values) else checks.numeric(name, values)
            self.shape = values.shape
        self.values: Any = values

    def sizes(self) -> dict[str, Shape]:
        """Return the numbers of states and actions, under each layout that fits the shape."""
        shape = self.shape
        if len(shape) == 3:
            sizes = {STATE_FIRST: (shape[0], shape[1]), ACTION_FIRST: (shape[1], shape[0])}
            return {layout: each for layout, each in sizes.items() if each[0] == shape[2]}
        if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
            return dict.fromkeys(LAYOUTS, (shape[1], shape[0] // shape[1]))
        return {}

    def read(self, shape: Shape, layouts: list[str]) -> Any:
        """Return dense `[s, a, s']` or `[s, a]`, or compressed rows `[s * n_actions + a, s']`.

        Raises:
            ValueError: The possible `layouts` give different results.
        """
        first, *others = (self._state_first(shape, layout) for layout in layouts)
        for other in others:
            if is_sparse(first):
                same = (first != other).nnz == 0
            else:
                same = np.array_equal(first, other, equal_nan=True)
            if not same:
                raise ValueError(self._ambiguity())
        return first

    def _state_first(self, shape: Shape, layout: str) -> Any:
        n_states, n_actions = shape
        if isinstance(self.values, np.ndarray):
            leading = shape if layout == STATE_FIRST else shape[::-1]
            block = self.values.reshape(*leading, *self.shape[1:][-1:])
            return block if layout == STATE_FIRST else block.swapaxes(0, 1)
        rows = self._stacked(shape)
        if layout == STATE_FIRST:
            return rows
        return rows[np.arange(n_states * n_actions).reshape(n_actions, n_states).T.ravel()]

    def _stacked(self, shape: Shape) -> Any:
        from scipy import sparse

        matrix = self.values
        parts = matrix if isinstance(matrix, list | tuple) else [matrix]
        require_room(*shape, sum(part.nnz if is_sparse(part) else np.size(part) for part in parts))
        if parts is matrix:
            return sparse.csr_array(sparse.vstack(list(map(sparse.csr_array, parts)), format="csr"))
        if matrix.ndim == 2:
            return sparse.csr_array(matrix)
        first, second, next_state = matrix.coords
        places = first.astype(np.int64) * self.shape[1] + second, next_state
        return sparse.csr_array((matrix.data, places), shape=(shape[0] * shape[1], shape[0]))

    def _ambiguity(self) -> str:
        if len(self.shape) == 3:
            meanings, advice = ("[state, action, next state]", "[action, state, next state]"), ""
        else:
            meanings = "rows state * n_actions + action", "rows action * n_states + state"
            advice = "; for rows that list only the legal pairs, use MDP.from_pairs"
        return (
            f"{self.name} of shape {self.shape} can be read in two ways: pass "
            f'layout="state-first" for {meanings[0]}, or layout="action-first" for {meanings[1]}'
            f"{advice}"
        )


def is_sparse(value: Any) -> bool:
    """Say whether a value is a SciPy sparse matrix or array."""
    sparse = sys.modules.get("scipy.sparse")  # nothing is sparse until someone imports it
    return sparse is not None and sparse.issparse(value)
