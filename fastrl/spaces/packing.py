"""The words by which a sparse table knows a state, and the way back from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core.values import sparse
from fastrl.spaces.features import Binning, Tiling
from fastrl.spaces.space import ExactSpace, Space

_WORD_BITS = 63  # so that no word of digits is negative


class Packing:
    """A numbered observation is its own key. A vector has some bits for each of its numbers.

    Attributes:
        n_words: The length of a key.
        n_keys: The count of keys if they are 0, 1, 2 and so on, or else None.
        axes: The `sparse.AXIS` of each number, or None if observations are not vectors.
    """

    def __init__(self, space: Space, binning: Binning | None) -> None:
        self.space, self.binning = space, binning
        self.tilings = binning.tilings if binning else 1
        self.tiling = binning if isinstance(binning, Tiling) else None
        self.n_words, self.n_keys = 1, None if space.as_vector else space.size
        self.axes: Any = None
        if space.as_vector:
            self._lay_out()

    def _lay_out(self) -> None:
        space, binning = self.space, self.binning
        axes = self.axes = np.zeros(space.n_inputs, sparse.AXIS)
        if binning:
            axes["kind"], axes["low"] = sparse.BINNED, binning.low
            axes["scale"], axes["last"] = binning.scales, binning.last_cells
            largest = binning.counts - (self.tiling is None)
        else:
            assert isinstance(space, ExactSpace)
            sizes = [np.dtype(leaf.dtype).itemsize for leaf in space._leaves]
            single = (
                np.repeat(sizes, [np.prod(leaf.shape, dtype=int) for leaf in space._leaves]) == 4
            )
            floats = np.where(single, sparse.FLOAT32, sparse.FLOAT64)
            axes["kind"], largest = np.where(space.counts, sparse.WHOLE, floats), space.counts - 1
            axes["low"], axes["last"] = space.first, largest
        self._bits = np.array([max(1, most.bit_length()) for most in largest.tolist()])
        self._bits[axes["kind"] >= sparse.FLOAT32] = 64
        self._tiling_bits = max(1, (self.tilings - 1).bit_length()) if self.tiling else 0
        word, shift, places = 0, self._tiling_bits, []
        for bits in self._bits.tolist():
            if shift and shift + bits > _WORD_BITS:
                word, shift = word + 1, 0
            places.append((word, shift))
            shift += bits
        axes["word"], axes["shift"] = np.transpose(places)
        self.n_words = word + 1

    def decode(self, keys: NDArray[np.int64]) -> Any:
        """Return the observation, or the centre of the bin or tile, for `[..., word]`."""
        if self.axes is None:
            return self.space.decode(keys[..., 0])
        words = np.ascontiguousarray(keys[..., self.axes["word"]])
        digits = words >> self.axes["shift"] & (1 << np.minimum(self._bits, _WORD_BITS)) - 1
        if self.tiling:
            return self.tiling.centres_of(digits, keys[..., 0] & (1 << self._tiling_bits) - 1)
        if self.binning:
            return self.binning.centres_of(digits)
        whole = self.axes["kind"] == sparse.WHOLE
        return self.space.unflatten(np.where(whole, digits + self.axes["low"], words.view(float)))
