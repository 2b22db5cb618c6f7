"""Build both modules against the installed fastrl: python setup.py build_ext --inplace"""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import fastrl

headers = [fastrl.get_include()]
cython_module = Extension("corridor", ["corridor.pyx"], include_dirs=headers)
c_module = Extension("corridor_in_c", ["corridor_in_c.c"], include_dirs=headers)
# Cython looks for `fastrl/capsule.pxd` along sys.path, where an editable install may not be.
search = [str(Path(fastrl.__file__).parents[1])]
setup(ext_modules=[*cythonize(cython_module, include_path=search, build_dir="build"), c_module])
