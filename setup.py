"""The Cython extensions. Everything else is in pyproject.toml."""

from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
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
        cmdclass={"build_ext": BuildExtensions},
        options={"build_ext": {"parallel": 2}},
    )
