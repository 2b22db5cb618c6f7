"""Keeping a sweep's finished runs in a file, with what identifies the sweep."""

import hashlib
import json
import os
import time
from typing import Any, Self

import numpy as np

from fastrl.agents import archive
from fastrl.agents.base import Agent
from fastrl.agents.encoding import encode
from fastrl.experiments.envs import fingerprint

KIND, VERSION = "fastrl sweep", 1


class Checkpoint:
    """The runs that are `done`, `[setting, seed]`, whose results are in `curves`."""

    def __init__(
        self, path: Any, identity: dict[str, Any], agent: Agent, env: Any, curves: dict[str, Any]
    ) -> None:
        self._path, self._curves = path, curves
        self.done = np.zeros(curves["returns"].shape[:2], bool)
        self._next_write, self._unsaved = 0.0, False
        if path is None:
            return
        self._identity = {name: _digest(value) for name, value in identity.items()}
        self._env = fingerprint(env, agent)
        if os.path.lexists(path):
            self._resume()
        else:  # a path that cannot be written should fail before the work, not after it
            self._write()
            self._next_write = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._unsaved:
            self._write()

    def add(self, runs: Any, results: dict[str, Any]) -> None:
        for name, values in results.items():
            self._curves[name][runs] = values
        self.done[runs], self._unsaved = True, self._path is not None
        if self._unsaved and time.monotonic() >= self._next_write:
            self._write()

    def _write(self) -> None:
        start = time.monotonic()
        finished = {name: values[self.done] for name, values in self._curves.items()}
        header = {"identity": self._identity, "env": self._env}
        archive.write(self._path, KIND, VERSION, header, {"done": self.done, **finished})
        # Writing takes at most a twentieth of the time.
        self._next_write, self._unsaved = start + 20 * (time.monotonic() - start), False

    def _resume(self) -> None:
        with archive.read(self._path, KIND, VERSION) as (header, arrays):
            theirs = header["identity"]
            differing = [name for name, own in self._identity.items() if theirs[name] != own]
            changed = [
                name for name, own in self._env.items() if header["env"].get(name, own) != own
            ]
            differing += [f"env: its {changed[0]} differs"] if changed else []
            if not differing:
                self.done[...] = arrays["done"]
                for name, values in self._curves.items():
                    values[self.done] = arrays[name]
        if differing:
            raise ValueError(
                f"{os.fspath(self._path)} belongs to a sweep with other {', '.join(differing)}; "
                "use another path, or delete it"
            )


def _digest(value: Any) -> str:
    arrays: dict[str, Any] = {}

    def plain(part: Any) -> Any:
        if isinstance(part, dict):
            return [[name, plain(part[name])] for name in sorted(part)]
        if isinstance(part, list):
            return list(map(plain, part))
        if isinstance(part, type | np.dtype):
            return np.dtype(part).name
        return int(part) if isinstance(part, float) and part.is_integer() else encode(part, arrays)

    digest = hashlib.sha256(json.dumps(plain(value)).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
