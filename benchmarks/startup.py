"""Import time and first-call time, each in a new interpreter."""

from .comparisons.startup import TRAIN

EMPTY_CACHE = """
import os, tempfile
folder = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = folder.name
"""


def timeraw_import():
    return "import fastrl"


def timeraw_first_call_with_a_cold_cache():
    return TRAIN.format("Taxi-v4"), EMPTY_CACHE


class WarmCache:
    def setup(self):
        exec(TRAIN.format("Taxi-v4"), {})

    def timeraw_first_call(self):
        return TRAIN.format("Taxi-v4")
