"""A Gymnasium space as fastrl reads it: a list of numbers, and if finite, a numbering of values."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl._common import checks
from fastrl.spaces._reader import Branch, Leaf, Node, Reader

LARGEST_SIZE, MOST_ACTIONS = 2**48, 2**20
LARGEST_BOUND = 2**52  # observations pass through float64


class Space(Reader):
    """Values are numbered in row-major order of their numbers, in the space's own order of keys.

    `name` is "observation" or "action". With `as_vector`, any finite numbers of the right shape are
    read, and by default a space is read that way only if it has a float Box.
    """

    def __init__(self, space: Any, name: str, as_vector: bool | None = None) -> None:
        if not isinstance(space, spaces.Space):
            if hasattr(space, "observation_space"):
                raise TypeError(f"{name}_space is an env: build the agent with for_env(env)")
            space = spaces.Discrete(checks.count(f"{name}_space", space, most=LARGEST_SIZE))
        self.gym, self.name = space, name
        self._leaves = list(_leaves(space, name))
        bounds = [_bounds(leaf) for leaf in self._leaves]
        self.low, self.high = (np.concatenate(side) for side in zip(*bounds, strict=True))
        self.continuous = any(np.dtype(leaf.dtype).kind == "f" for leaf in self._leaves)
        as_vector = self.continuous if as_vector is None else as_vector
        self.size, self.counts = 0, np.zeros(0, np.int64)
        if not as_vector:
            self._number()
        first = self.counts if as_vector else self.low.astype(np.int64)
        super().__init__(_node(space), first, self.counts, as_vector)

    def _number(self) -> None:
        what = f"{self.name}_space {self.gym}"
        if self.continuous:
            advice = "; pass features=fastrl.Bins(...) or fastrl.Tiles(...)"
            raise ValueError(f"{what} is not finite{advice if self.name == 'observation' else ''}")
        far = np.maximum(-self.low, self.high) > LARGEST_BOUND
        if far.any():
            raise ValueError(f"{what} is unbounded in dimension {far.argmax()}: give it bounds")
        self.counts = (self.high - self.low + 1).astype(np.int64)
        digits = np.log10(self.counts).sum()
        if digits > math.log10(LARGEST_SIZE) + 1e-9:
            raise ValueError(f"{what} has about 10^{digits:.0f} values, too many for a table")
        self.size = math.prod(self.counts.tolist())
        if self.name == "action" and self.size > MOST_ACTIONS:
            raise ValueError(f"{what} has {self.size:,} actions, and the most is {MOST_ACTIONS:,}")

    def matches(self, other: "Space") -> bool:
        """Say whether the other space's values mean the same to an agent."""
        if self.as_vector:
            return self.n_inputs == other.n_inputs
        return np.array_equal(self.low, other.low) and np.array_equal(self.high, other.high)

    def reorders(self, other: "Space") -> bool:
        """Say whether the other space has the same keys in another order."""
        own, theirs = _paths(self.gym), _paths(other.gym)
        return own != theirs and set(own) == set(theirs)

    def decode(self, rows: Any) -> Any:
        """Return the value in a row, or Gymnasium's kind of batch for an array of rows."""
        if isinstance(self.gym, spaces.Discrete) and np.ndim(rows) == 0:
            return int(rows) + int(self.gym.start)
        digits = np.expand_dims(rows, -1) // (self.size // self.counts.cumprod()) % self.counts
        return self.unflatten(digits + self.low.astype(np.int64))

    def unflatten(self, numbers: Any) -> Any:
        """Return the value, or batch, that has these numbers along the last axis."""
        edges = itertools.accumulate((math.prod(leaf.shape) for leaf in self._leaves), initial=0)
        return _rebuild(self.gym, (numbers[..., a:b] for a, b in itertools.pairwise(edges)))

    def refusal(
        self, value: Any, cause: Exception | None, position: int | None = None
    ) -> Exception:
        """Return the error for a value that could not be read."""
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
            return TypeError(
                f"{self.name} is the pair that reset() returns: unpack it with "
                "`observation, info = env.reset()`"
            )
        name = self.name if position is None else f"{self.name}[{position}]"
        wanted = "finite" if self.as_vector and not cause else f"in {self.gym}"
        kind = TypeError if isinstance(cause, TypeError) else ValueError
        return kind(f"{name} must be {wanted}, got {value!r:.200}{f' ({cause})' if cause else ''}")


def _keys(space: Any) -> tuple[Any, ...]:
    if isinstance(space, spaces.Dict):
        return tuple(space.spaces)
    return tuple(range(len(space))) if isinstance(space, spaces.Tuple) else ()


def _paths(space: Any) -> list[tuple[Any, ...]]:
    return [(key, *path) for key in _keys(space) for path in _paths(space[key])] or [()]


def _leaves(space: Any, name: str) -> Iterator[Any]:
    if keys := _keys(space):
        for key in keys:
            yield from _leaves(space[key], name)
    elif isinstance(
        space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
    ):
        yield space
    else:
        raise TypeError(
            f"{name}_space must be a count, or made of Discrete, MultiDiscrete, MultiBinary and "
            f"Box in Tuples and Dicts, got {space}"
        )


def _node(space: Any) -> Node:
    keys = _keys(space)
    return Branch(keys, tuple(_node(space[key]) for key in keys)) if keys else Leaf(space.shape)


def _bounds(leaf: Any) -> tuple[Any, Any]:
    if isinstance(leaf, spaces.Box):
        low = np.where(leaf.bounded_below, leaf.low, -np.inf)
        high = np.where(leaf.bounded_above, leaf.high, np.inf)
    elif isinstance(leaf, spaces.MultiBinary):
        low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
    else:
        low = np.asarray(leaf.start, float)
        high = low + (leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec) - 1
    return np.ravel(low).astype(float), np.ravel(high).astype(float)


def _rebuild(space: Any, pieces: Iterator[Any]) -> Any:
    if keys := _keys(space):
        parts = [_rebuild(space[key], pieces) for key in keys]
        return (
            dict(zip(keys, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)
        )
    piece = next(pieces)
    value = piece.reshape(piece.shape[:-1] + space.shape)
    if isinstance(space, spaces.Discrete):
        return value.astype(space.dtype) if value.ndim else value.item()
    return value.astype(space.dtype)
