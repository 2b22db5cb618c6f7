"""Install fastrl as its users do, and test it away from the checkout.

python tests/installs.py [CASE ...]    such as wheel:3.12, sdist:3.13, git:3.11, oldest:3.11
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
CASES = "wheel:3.11", "wheel:3.12", "sdist:3.13", "oldest:3.11", "git:3.11"
PINNED = "gymnasium", "llvmlite", "numba", "numpy", "scipy"


def run(*command, cwd):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


def dependencies():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return {each.name: each.specifier for each in map(Requirement, declared)}


def oldest():
    """Return pins to the lower bounds of the dependencies that results depend on."""
    return [
        f"{name}=={bound.version}.*"
        for name in PINNED
        for bound in dependencies()[name]
        if bound.operator == ">="
    ]


def check(kind, interpreter, sdist, place):
    run(interpreter, "-m", "venv", "venv", cwd=place)
    python, source = place / "venv/bin/python", sdist
    pip = python, "-m", "pip", "--quiet"
    if kind == "git":
        run(*pip, "install", f"git+{ROOT.as_uri()}", cwd=place)
        return run(place / "venv/bin/fastrl", "train", "Taxi-v4", cwd=place)
    if kind != "sdist":
        run(*pip, "wheel", "--no-deps", sdist, cwd=place)
        (source,) = place.glob("*.whl")
    run(*pip, "install", f"{source}[test]", *(oldest() if kind == "oldest" else ()), cwd=place)
    shutil.unpack_archive(sdist, place)
    (tree,) = place.glob("fastrl_td-*/")
    for code in [*tree.glob("fastrl/**/*.py")]:  # the docs link to sources, so only empty them
        code.write_text("")
    run(
        place / "venv/bin/pytest", "-q", "-n", "2", "--dist", "worksteal", tree / "tests", cwd=place
    )


def main(cases):
    with tempfile.TemporaryDirectory() as folder:
        run(
            sys.executable,
            "-m",
            "build",
            "--quiet",
            "--sdist",
            "--outdir",
            folder,
            ROOT,
            cwd=folder,
        )
        (sdist,) = Path(folder).glob("*.tar.gz")
        for case in cases:
            kind, version = case.split(":")
            interpreter = shutil.which(f"python{version}")
            print(
                f"== {case}" if interpreter else f"== {case} is skipped: no python{version}",
                flush=True,
            )
            if interpreter:
                check(kind, interpreter, sdist, Path(tempfile.mkdtemp(dir=folder)))


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
