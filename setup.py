"""The Cython extensions. Everything else is in pyproject.toml."""

from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[np.get_include(), "fastrl/include"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-O3", "-g0", "-fno-strict-aliasing"],
    )
    for source in sorted(Path("fastrl").rglob("*.pyx"))
]
directives = {
    "language_level": 3,
    "auto_pickle": False,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
}
setup(
    ext_modules=cythonize(extensions, build_dir="build", compiler_directives=directives),
    options={"build_ext": {"parallel": 2}},
)
