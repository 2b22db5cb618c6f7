"""The masks that a table's greedy policy uses when it is given none."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core.entry.handle import StateMasks
from fastrl.agents.tabular.row_index import RowIndex


class RememberedMasks:
    """A state has the last mask that it was seen with, or else that of the last compiled env."""

    def __init__(self, forbidden: NDArray[np.bool_], shared: bool) -> None:
        self.model: NDArray[np.bool_] | None = None
        self._forbidden, self._flags = forbidden, np.zeros(2, np.int64)
        table_size = 0 if shared else forbidden[0].size
        self.seen = StateMasks(
            forbidden=forbidden,
            flags=self._flags,
            table_size=table_size,
            n_actions=forbidden.shape[-1],
        )

    def adopt(self, model: NDArray[np.bool_] | None) -> None:
        """Take a model's mask, and whatever has been written into `forbidden`."""
        self.model = model
        self._flags[:] = self._forbidden.any(), model is not None

    def start_learning(self, model: NDArray[np.bool_] | None, env_gives_masks: bool) -> None:
        """Forget the masks of earlier use, unless a Python env is about to renew them."""
        if not env_gives_masks:
            if self._flags[0]:
                self._forbidden[...] = False
            self.model, self._flags[:] = model, (False, model is not None)

    def illegal(self, index: RowIndex | None = None) -> Any:
        """Return flags that broadcast to `[table, state, action]`, or None if all is legal."""
        if not self._flags.any():
            return None
        illegal, model = self._forbidden, self.model
        if index:
            illegal, numbers = index.merged(illegal), index.merged_keys()[:, 0]
            if model is not None:
                model = model.take(numbers, 0, mode="clip") | (numbers >= len(model))[:, None]
        if model is not None:
            illegal = np.where(illegal.any(axis=-1, keepdims=True), illegal, ~model)
        return illegal & ~illegal.all(axis=-1, keepdims=True)
