"""`fastrl.compile` on envs in which nothing repeats, against stepping them."""

from ..own_envs import NEVER_REPEATING
from . import recording


def compare():
    return recording.compare(NEVER_REPEATING, 1_000_000, 1_000_000)
