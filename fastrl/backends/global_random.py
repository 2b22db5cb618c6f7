"""An agent's own `np.random`, `random` and `space.sample()`, for the user's Python code."""

# The legacy generator is the subject here, and NumPy's stubs omit two of its public functions.
# ruff: noqa: NPY002
# mypy: disable-error-code="attr-defined"

import ctypes
import functools
import gc
import hashlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.vector import AsyncVectorEnv

from fastrl.backends.global_lock import turns
from fastrl.envs.copies import layers_of

# The legacy generator, so that an env's own `np.random.seed(n)` means what it always does.
_TWISTER = np.random.MT19937(0)
_LOW_BITS = np.uint64(2**63 - 1)
_TWISTER_BYTES = 625 * 4  # its words, and its position among them


def key_of(agent: Any) -> int:
    """Read 63 bits off an agent's stream, without moving the stream on."""
    return int(keys_of(agent))


def keys_of(agents: Any) -> Any:
    bits = (agents["rng_a"] ^ agents["rng_c"] ^ agents["rng_counter"] >> 1) & _LOW_BITS
    return bits + agents["steps"].astype(np.uint64) & _LOW_BITS  # a critic never draws


def seed_for(key: int, purpose: str, count: int = 1) -> int:
    """Return the first of `count` seeds below 2³¹, unrelated to those of another purpose."""
    digest = hashlib.blake2b(f"{key} {purpose}".encode(), digest_size=8).digest()
    return int.from_bytes(digest) % (2**31 - count + 1)


class Generators:
    """Within `with`, the global generators and those of the `spaces` follow from `key` alone.

    Each block goes on from where the last one ended, and puts back what the caller had.
    """

    def __init__(self, key: int, spaces: Iterable[Space[Any]] = ()) -> None:
        self._key, self._spaces = key, list(spaces)
        self._own: _State | None = None

    def __enter__(self) -> None:
        turns.__enter__()
        try:
            self._callers = _take(self._spaces)
            if self._own is None:
                _seed(self._key, self._spaces)
            else:
                _put(self._own, self._spaces)
        except BaseException:
            turns.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._own = _take(self._spaces)
        finally:
            _put(self._callers, self._spaces)
            turns.__exit__()

    def yield_lock(self) -> None:
        """From within `with`, hand the lock to any threads that wait, and take it back."""
        if turns.is_wanted:
            self.__exit__()
            try:
                self.__enter__()
            except BaseException:  # Ctrl-C, and the enclosing block will want to leave
                self.__enter__()
                raise


def spaces_in(*envs: Any) -> list[Space[Any]]:
    """Return every space that these envs, their wrappers or their sub-envs hold."""
    found: dict[int, Space[Any]] = {}
    for layer in (layer for env in envs for layer in layers_of(env)):
        declared = (getattr(layer, name, None) for name in ("observation_space", "action_space"))
        for value in (*declared, *getattr(layer, "__dict__", {}).values()):
            if isinstance(value, Space) and id(value) not in found:
                found |= {id(space): space for space in _parts(value)}
    return list(found.values())


def seed_workers(env: Any, keys: list[int]) -> None:
    """Seed the processes of an `AsyncVectorEnv`, which are the env's own."""
    if isinstance(base := getattr(env, "unwrapped", env), AsyncVectorEnv):
        base.set_attr("_fastrl_seed", [functools.partial(_seed_worker, key) for key in keys])
        base.call("_fastrl_seed")


def _seed_worker(key: int) -> None:
    _seed(key, _spaces_of_worker())


@functools.cache
def _spaces_of_worker() -> list[Space[Any]]:
    # A worker calls what it is sent without passing its env.
    return [each for each in gc.get_objects() if issubclass(type(each), Space)]


def _parts(space: Space[Any]) -> Iterator[Space[Any]]:
    yield space
    inner = getattr(space, "spaces", ())
    for part in (*(inner.values() if isinstance(inner, dict) else inner), *vars(space).values()):
        if isinstance(part, Space):
            yield from _parts(part)


class _State(NamedTuple):
    bit_generator: Any
    numpy: Any
    python: Any
    spaces: list[Any]


def _seed(key: int, spaces: list[Space[Any]]) -> None:
    np.random.set_bit_generator(_TWISTER)
    np.random.seed(seed_for(key, "numpy"))
    random.seed(key)
    generator = np.random.default_rng(key)
    for space in spaces:
        space._np_random = generator


def _take(spaces: list[Space[Any]]) -> _State:
    """Return the state of the generators, which are then to be overwritten."""
    bits = np.random.get_bit_generator()
    of_spaces = [getattr(space, "_np_random", None) for space in spaces]
    return _State(bits, _take_numpy(bits), random.getstate(), of_spaces)


def _take_numpy(bits: Any) -> Any:
    """Copy a twister's bytes, as `get_state` and `set_state` take as long as a short episode."""
    if type(bits) is not np.random.MT19937:
        return np.random.get_state(legacy=False)
    words = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)
    normal = np.random.standard_normal()  # these come in pairs, and the second is kept elsewhere
    if words != ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES):
        return words
    return np.random.get_state(legacy=False) | {"has_gauss": 1, "gauss": normal}


def _put(state: _State, spaces: list[Space[Any]]) -> None:
    np.random.set_bit_generator(state.bit_generator)  # which drops any kept normal
    if isinstance(state.numpy, bytes):
        ctypes.memmove(state.bit_generator.ctypes.state_address, state.numpy, _TWISTER_BYTES)
    else:
        np.random.set_state(state.numpy)
    random.setstate(state.python)
    for space, generator in zip(spaces, state.spaces, strict=True):
        space._np_random = generator
