"""Compile the general code of the catalogue's families, unless it is up to date."""

import argparse
import hashlib
import multiprocessing
import os
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fastrl import _catalogue as catalogue
from fastrl._common.limits import usable_cores
from fastrl._core.jit import prebuilt

_MOST_WORKERS = 4  # each repeats the work that families share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help=", ".join(catalogue.FAMILIES))
    parser.add_argument("--jobs", type=int, default=min(usable_cores(), _MOST_WORKERS))
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(catalogue.FAMILIES):
        parser.error(f"the catalogue has no family {unknown.pop()}")

    folder = prebuilt.folder()
    whole = folder / f"{hashlib.sha256(Path(catalogue.__file__).read_bytes()).hexdigest()}.done"
    if whole.exists() and not arguments.names:
        return
    for old in prebuilt.ROOT.glob("*"):
        if old != folder or not arguments.names:
            shutil.rmtree(old)
    folder.mkdir(parents=True, exist_ok=True)
    names = [name for name in catalogue.FAMILIES if name in (arguments.names or [name])]
    with tempfile.TemporaryDirectory() as empty:
        # The code must not depend on this machine's processor or on its user's settings.
        for setting in [each for each in os.environ if each.startswith(("NUMBA_", "FASTRL_"))]:
            del os.environ[setting]
        os.environ.update(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=empty)
        spawn = multiprocessing.get_context("spawn")
        with (
            ProcessPoolExecutor(arguments.jobs, spawn) as pool,
            ProcessPoolExecutor(1, spawn) as own,
        ):
            results = [
                (own if catalogue.FAMILIES[name].avx512 else pool).submit(catalogue.build, name)
                for name in names
            ]
    for result in results:  # one that fails leaves the others usable
        result.result()
    if not arguments.names:
        whole.touch()


if __name__ == "__main__":
    main()
