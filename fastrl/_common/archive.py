"""One `.npz` file of arrays and a JSON header: written atomically, and checked when read."""

import contextlib
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


def write(
    path: Any, kind: str, version: int, header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    """Replace a file, or the target of a link, once the new one is safely on the disk."""
    text = json.dumps({"format": kind, "version": version, **header}).encode()
    if objects := [name for name, array in arrays.items() if np.asarray(array).dtype.hasobject]:
        raise TypeError(
            f"cannot write {os.fspath(path)}: {objects[0]} holds objects other than numbers, text, "
            "arrays, and tuples, dicts and sets of them, which only pickle can keep"
        )
    with _drafted(path) as (draft, target):
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def require_writable(path: Any) -> None:
    """Raise now what `write` would raise after the work, short of a full disk."""
    with _drafted(path) as (draft, _):
        draft.touch(exist_ok=False)


@contextlib.contextmanager
def _drafted(path: Any) -> Iterator[tuple[Path, Path]]:
    """Give the name for a draft, which is removed afterwards, and the file that it may replace."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {os.fspath(path)}: it exists and is not a regular file")
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        yield draft, target
    except OSError as error:
        cause = error.strerror or str(error) if target.parent.is_dir() else "Its folder is missing"
        raise OSError(error.errno, cause, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def read(path: Any, kind: str, version: int) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Give a file's header and arrays, if it is of this `version` or an earlier one. Whatever is
    wrong with them, also in the caller's block, becomes a `ValueError` that names the file.
    """
    with open(os.path.expanduser(path), "rb") as file:
        try:
            arrays = _arrays(file)
            if "header" not in arrays:
                raise ValueError("it has no fastrl header")
            header = json.loads(arrays.pop("header").tobytes())
            if header["format"] != kind:
                raise ValueError(f"it is marked {header['format']!r}")
            if header["version"] not in range(1, version + 1):
                raise ValueError(
                    f"it has format version {header['version']}, and this fastrl reads up to "
                    f"{version}; a newer file needs a newer fastrl"
                )
            yield header, arrays
        except MemoryError:
            raise
        except Exception as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {os.fspath(path)} as a {kind}: {cause}") from error


def _arrays(file: Any) -> dict[str, Any]:
    room, arrays = os.fstat(file.fileno()).st_size, {}
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError("it is not a whole .npz file") from None
    for member in archive.namelist():
        with archive.open(member) as stream:
            first_version = np.lib.format.read_magic(stream) == (1, 0)
            shape, _, dtype = (
                np.lib.format.read_array_header_1_0
                if first_version
                else np.lib.format.read_array_header_2_0
            )(stream)
            room -= math.prod(shape) * dtype.itemsize
            if room < 0 or min(shape, default=0) < 0:
                raise ValueError(f"{member} claims shape {shape}, more than the file can hold")
            stream.seek(0)
            arrays[member.removesuffix(".npy")] = np.lib.format.read_array(
                stream, allow_pickle=False
            )
    return arrays
