"""The Cython extensions and the prebuilt rules. Everything else is in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
from Cython.Build import cythonize
from setuptools import Command, Extension, setup
from setuptools.command.build import build
from setuptools.command.build_ext import build_ext

GCC_FLAGS = ["-O3", "-g0", "-fno-strict-aliasing"]  # Clang and MinGW take them too
DIRECTIVES = {
    "language_level": 3,
    "auto_pickle": False,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
}


class BuildExtensions(build_ext):
    """Chooses flags once the compiler is known. MSVC needs none: setuptools gives it /O2."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type != "msvc":
            for extension in self.extensions:
                extension.extra_compile_args = [*extension.extra_compile_args, *GCC_FLAGS]
        super().build_extensions()


class Prebuild(Command):
    """Runs the package that has just been built, to compile its general code into it."""

    description = "compile the general versions of the rules"
    user_options: ClassVar[list] = []
    editable_mode = False

    def initialize_options(self) -> None:
        self.build_lib = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))

    def run(self) -> None:
        root = os.path.abspath("." if self.editable_mode else self.build_lib)
        search_path = os.pathsep.join(filter(None, [root, os.getenv("PYTHONPATH")]))
        settings = os.environ | {"PYTHONPATH": search_path, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", "fastrl._prebuild"]
        if subprocess.run(command, cwd=root, env=settings).returncode:  # as when cross-compiling
            self.warn("some rules were not prebuilt, so Numba will compile them on first use")


class Build(build):
    sub_commands: ClassVar[list] = [*build.sub_commands, ("prebuild", None)]


def extensions() -> list[Extension]:
    return [
        Extension(
            ".".join(source.with_suffix("").parts),
            [source.as_posix()],
            include_dirs=[np.get_include(), "fastrl/include"],
            define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        )
        for source in sorted(Path("fastrl").rglob("*.pyx"))
    ]


if __name__ == "__main__":
    setup(
        ext_modules=cythonize(extensions(), build_dir="build", compiler_directives=DIRECTIVES),
        cmdclass={"build": Build, "build_ext": BuildExtensions, "prebuild": Prebuild},
        options={"build_ext": {"parallel": 2}},
    )
