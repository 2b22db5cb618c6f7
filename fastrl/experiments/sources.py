"""Where each run of a sweep gets its env, in this process or another."""

import contextlib
import pickle
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fastrl.backends.global_lock import turns
from fastrl.backends.global_random import Generators, seed_for
from fastrl.envs import copies


class Source:
    """Gives envs as `env` is now, or as it makes them. A run that is `compiled` only reads its env,
    and so needs no copy.
    """

    def __init__(self, env: Any, compiled: bool) -> None:
        self._env, self._compiled = env, compiled
        self.makes = copies.is_factory(env)
        self._make = (lambda: env) if compiled else copies.maker_of(env)

    @contextlib.contextmanager
    def opened(self, key: int = 0) -> Iterator[Any]:
        """Give an env. What a function draws as it makes one follows from `key`."""
        if not self.makes:
            yield self._make()  # left open, as closing could release what the original still uses
            return
        with _own_generators(seed_for(key, "making")):
            env = self._make()
        try:
            yield env
        finally:
            if hasattr(env, "close"):
                with _own_generators(0):
                    env.close()

    def __reduce__(self) -> Any:
        return _unpickled, (self._pickled, self._compiled)

    @cached_property
    def _pickled(self) -> bytes:
        try:
            return copies.pickled(self._env)
        except Exception as error:
            raise TypeError(
                f"the env cannot be sent to the executor's processes ({error}); as env, give a "
                "function that makes one, such as lambda: gymnasium.make(...)"
            ) from error


@contextlib.contextmanager
def _own_generators(key: int) -> Iterator[None]:
    try:
        with Generators(key):
            yield
    finally:
        turns.give_up()


def _unpickled(data: bytes, compiled: bool) -> Source:
    return Source(pickle.loads(data), compiled)
