"""Import time and first-call time, each in a new interpreter."""

from .comparisons.startup import PROGRAMS
from .problems import cases

EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ.update(NUMBA_CACHE_DIR=folder.name, FASTRL_SPECIALISE="auto")
"""


def timeraw_import():
    return "import fastrl"


class EmptyCache:
    params, param_names = cases(*PROGRAMS), ("program",)

    def timeraw_first_call(self, program):
        return PROGRAMS[program], EMPTY_CACHE
