"""Machine code on disk: one checksummed file for each specialisation, in Numba's cache folder.

Numba's own index and data files are trusted as they are, so damage to either crashes or stops
every later run.
"""

import contextlib
import hashlib
import os
import pickle
import time
import uuid
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

NAME_DIGITS = 20  # of the digest that ends a cached function's name
_OUR_FILES = f"*_{'[0-9a-f]' * NAME_DIGITS}-*.nb*"  # with those that a killed writer left
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Another build may be in use, with other settings or on another machine, so its files get time.
_KEPT_SECONDS = 30 * 24 * 3600
_KEPT_BYTES = 2**28


class Cache(FunctionCache):
    """The cache of a function with one signature, whose name says all that its code depends on."""

    def __init__(self, function: Any, build: str) -> None:
        super().__init__(function)
        self._cache_file = CacheFile(Path(self.cache_path), self._impl.filename_base, build)

    def has_file(self) -> bool:
        return os.path.exists(self._cache_file.path)

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only a later compilation
            super().save_overload(signature, result)


class CacheFile:
    """A checksum and then a pickle. Numba's keys are not needed, since the name says as much."""

    def __init__(self, folder: Path, name: str, build: str) -> None:
        self._ending = f".{build[:16]}.nbc"
        self.path = folder / f"{name}{self._ending}"

    def load(self, key: Any) -> Any:
        """Return what was saved, or None if it is not there whole."""
        try:
            content = self.path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum != self._checksum(payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(self.path)  # pruning goes by the last use
        return pickle.loads(payload)

    def save(self, key: Any, data: Any) -> None:
        """Replace the file in one step, so that no reader sees a part of it."""
        self._prune()
        payload, draft = dumps(data), Path(f"{self.path}.{uuid.uuid4().hex[:8]}")
        try:
            draft.write_bytes(self._checksum(payload) + payload)
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(os.fsencode(self.path.name) + payload).digest()

    def _prune(self) -> None:
        """Delete other builds' files that are long unused, and the least used of too many."""
        files = []
        for path in self.path.parent.glob(_OUR_FILES):
            with contextlib.suppress(OSError):  # another process may be pruning too
                status, foreign = path.stat(), not path.name.endswith(self._ending)
                files.append((foreign, time.time() - status.st_mtime, status.st_size, path))
        total = 0
        for foreign, age, size, path in sorted(files):
            total += size
            if (foreign and age > _KEPT_SECONDS) or total > _KEPT_BYTES:
                with contextlib.suppress(OSError):
                    path.unlink()
