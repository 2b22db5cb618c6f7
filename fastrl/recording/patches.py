"""The globals through which an env reaches chance, the time and files, swapped while it runs."""

import builtins
import contextlib
import datetime
import io
import os
import random
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from types import CellType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils import seeding

from fastrl._core.jit.compiler import register_random_functions
from fastrl.envs.copies import cell_contents
from fastrl.recording import generators
from fastrl.recording._trace import ThreadSwitch, trace
from fastrl.recording.code import is_library
from fastrl.recording.errors import refusal
from fastrl.recording.placeholders import Unknown

MISSING = object()


class Binding(NamedTuple):
    """A variable: a key of a dict, an attribute of a class, or the contents of a cell."""

    holder: Any
    name: str

    def get(self) -> Any:
        """Return its value, as it is without any patch."""
        if isinstance(self.holder, CellType):
            value = next(iter(cell_contents(self.holder)), MISSING)
        else:
            names = self.holder if isinstance(self.holder, dict) else vars(self.holder)
            value = names.get(self.name, MISSING)
        return value._original if type(value) is ThreadSwitch else value

    def set(self, value: Any) -> None:
        if isinstance(self.holder, CellType):
            self.holder.cell_contents = value
        elif isinstance(self.holder, dict):
            self.holder[self.name] = value
        elif value is MISSING:
            delattr(self.holder, self.name)
        else:
            setattr(self.holder, self.name, value)


class Clock:
    """Stands where a slot would, as the source of an unknown time."""

    def __init__(self) -> None:
        self.absent = self.absent_length = Unknown(self)


CLOCK = Clock()


def _timeless(function: Any) -> Any:
    def read(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return function(*arguments, **keywords) if is_library(caller) else CLOCK.absent

    return read


class _Calendar:
    """`datetime.datetime` or `datetime.date`, but for the time now."""

    def __init__(self, cls: type) -> None:
        self._cls = cls

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._cls(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cls, name)
        return _timeless(found) if name in ("now", "utcnow", "today") else found


def _unless_seeded(function: Any, unseeded: Any) -> Any:
    """A generator with a fixed seed is not chance but state."""

    def make(*arguments: Any, **keywords: Any) -> Any:
        is_seeded = any(each is not None for each in (*arguments, *keywords.values()))
        return function(*arguments, **keywords) if is_seeded else unseeded

    return make


def _open(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
    if not isinstance(file, int):
        trace.files.note(os.path.abspath(file), mode)
    return _REAL_OPEN(file, mode, *arguments, **keywords)


class Files:
    """The files that an env has opened. One that it only reads is a constant, while unchanged."""

    def __init__(self) -> None:
        self._read: dict[str, Any] = {}
        self._written: set[str] = set()

    def note(self, path: str, mode: str) -> None:
        if "r" in mode or "+" in mode:
            self._read.setdefault(path, _version(path))
        if "r" not in mode or "+" in mode:
            self._written.add(path)
        if path in self._read and path in self._written:
            trace.failure = refusal(f"it keeps state in the file {path}")
            raise trace.failure

    def changed(self) -> list[str]:
        return [path for path, version in self._read.items() if _version(path) != version]


def _version(path: str) -> Any:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns, os.stat(path).st_size


_REAL_OPEN = open
OPEN = ThreadSwitch(open, _open)
_CLOCKS = [name + unit for name in ("time", "perf_counter", "monotonic") for unit in ("", "_ns")]
_CALENDARS = {name: _Calendar(getattr(datetime, name)) for name in ("datetime", "date")}
_STAND_INS = {
    **{id(getattr(time, name)): _timeless(getattr(time, name)) for name in _CLOCKS},
    **{id(getattr(datetime, name)): calendar for name, calendar in _CALENDARS.items()},
    id(datetime): SimpleNamespace(**(vars(datetime) | _CALENDARS)),
    id(open): _open,
    id(np.random.bit_generator.randbits): generators.PYTHON.getrandbits,  # type: ignore[attr-defined]
    id(np.random.default_rng): _unless_seeded(np.random.default_rng, generators.NUMPY),
    id(np.random.RandomState): _unless_seeded(np.random.RandomState, generators.LEGACY),
    id(random.Random): _unless_seeded(random.Random, generators.PYTHON),
    id(seeding.np_random): _unless_seeded(seeding.np_random, (generators.NUMPY, 0)),
    id(np.random.seed): generators.LEGACY.seed,
    id(np.random.ranf): generators.NUMPY.random,
    id(np.random.sample): generators.NUMPY.random,
}


def stand_in_for(value: Any) -> Any:
    """Return what an env must be given in place of a global's value, or else None."""
    return _STAND_INS.get(id(value)) or generators.stand_in_for(value)


class _ScipyGenerator:
    """A distribution's `_random_state`, which SciPy sets to NumPy's global generator."""

    def __get__(self, distribution: Any, owner: Any = None) -> Any:
        own = self if distribution is None else vars(distribution)["_random_state"]
        return (trace.is_running() and generators.stand_in_for(own)) or own

    def __set__(self, distribution: Any, value: Any) -> None:
        vars(distribution)["_random_state"] = value


def patches_for(names: set[str], bindings: Iterable[Binding]) -> list[tuple[Binding, Any]]:
    """Return what to bind where, for an env whose code has these names and these variables."""
    register_random_functions()
    wanted: list[tuple[Any, Iterable[str]]] = [
        (np.random, np.random.__all__),
        (random, random.__all__),
        (seeding, ["np_random"]),
        (np.random.bit_generator, ["randbits"]),  # which seeds a new `PCG64()`
    ]
    wanted += [(builtins, ["open"]), (io, ["open"]), (time, names.intersection(_CLOCKS))]
    unused = {"RandomState", "Random"} - names  # a class that is swapped cannot be pickled
    public = (Binding(vars(module), name) for module, listed in wanted for name in listed)
    patches: list[tuple[Binding, Any]] = []
    for binding in (*(each for each in public if each.name not in unused), *bindings):
        value = binding.get()
        is_lazy = binding.name == "_np_random" and value is None and type(binding.holder) is dict
        stand_in = generators.NUMPY if is_lazy else stand_in_for(value)
        if stand_in is not None:
            patches.append((binding, stand_in))
    for module, name in (
        ("_distn_infrastructure", "rv_generic"),
        ("_multivariate", "multi_rv_generic"),
    ):
        if cls := getattr(sys.modules.get(f"scipy.stats.{module}"), name, None):
            patches.append((Binding(cls, "_random_state"), _ScipyGenerator()))
    return patches


_in_force: dict[tuple[int, str], list[Any]] = {}  # the original, and how many runs want the patch
_changing = threading.Lock()


@contextlib.contextmanager
def applied(patches: list[tuple[Binding, Any]]) -> Iterator[None]:
    """Swap the globals. Only the thread that is inside the env sees a difference."""
    done = []
    try:
        with _changing:
            for binding, stand_in in patches:
                entry = _in_force.setdefault((id(binding.holder), binding.name), [binding.get(), 0])
                entry[1] += 1
                done.append(binding)
                is_descriptor = type(stand_in) is _ScipyGenerator
                binding.set(stand_in if is_descriptor else ThreadSwitch(entry[0], stand_in))
        yield
    finally:
        with _changing:
            for binding in done:
                entry = _in_force[key := (id(binding.holder), binding.name)]
                entry[1] -= 1
                if not entry[1]:
                    binding.set(_in_force.pop(key)[0])
