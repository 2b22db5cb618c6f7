"""The envs of one call: the one that was given, its copies, or those that a function makes."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, Self

from fastrl.backends.global_lock import turns
from fastrl.backends.global_random import Generators, key_of, seed_for
from fastrl.envs.copies import fresh_copy, is_factory, layers_of, maker_of
from fastrl.envs.user import CompiledEnv

_in_use: set[int] = set()  # the ids of the envs and wrappers that runs are stepping


class _Calls(threading.local):
    under_way = 0


_calls = _Calls()


class EnvPool:
    """A context manager, which closes the envs that a function made.

    A copy is not closed, as what it would release, such as a folder, is the original's too.
    """

    def __init__(self, env: Any, agent_states: Any = None) -> None:
        self._makes = is_factory(env)
        self._make: Callable[[], Any] = maker_of(env) if self._makes else lambda: env
        self._open: dict[int, tuple[Any, set[int]]] = {}  # by agent, with the ids of its layers
        self.first = env
        if self._makes:
            try:
                self.first = self._made(0, 0 if agent_states is None else key_of(agent_states[0]))
            finally:
                _end_turn()

    def __enter__(self) -> Self:
        _calls.under_way += 1
        return self

    def __exit__(self, *_: object) -> None:
        _calls.under_way -= 1
        try:
            if self._open:
                with contextlib.ExitStack() as stack:  # one that fails to close stops no other
                    for agent in self._open:
                        stack.callback(self._release, agent)
        finally:
            _end_turn()

    def prepare(self, count: int) -> None:
        """Get ready to give out `count` envs, each as the first is now."""
        if self._makes:
            return
        with turns:
            busy = not _in_use.isdisjoint(_ids(self.first))  # as when a callback evaluates
            if count > 1:
                self._make = maker_of(self.first)
            self._lend(0, fresh_copy(self.first) if busy else self.first)

    def env_for(self, agent: int, key: int) -> Any:
        return self._open[agent][0] if agent in self._open else self._made(agent, key)

    def retire(self, agent: int) -> None:
        """Let go of an agent's env. One that was given stays in use, as a callback may follow."""
        if agent or self._makes:
            self._release(agent)

    def _release(self, agent: int) -> None:
        env, ids = self._open.pop(agent, (None, set()))
        _in_use.difference_update(ids)
        if self._makes and hasattr(env, "close") and not isinstance(env, CompiledEnv):
            with Generators(0):
                env.close()

    def _made(self, agent: int, key: int) -> Any:
        with Generators(seed_for(key, "making")):
            return self._lend(agent, self._make())

    def _lend(self, agent: int, env: Any) -> Any:
        ids = _ids(env) - _in_use
        self._open[agent] = env, ids
        _in_use.update(ids)
        return env


def _ids(env: Any) -> set[int]:
    return set(map(id, layers_of(env)))


def _end_turn() -> None:
    if not _calls.under_way:
        turns.give_up()
