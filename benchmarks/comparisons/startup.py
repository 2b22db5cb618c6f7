"""From launch to a trained agent, against importing Gymnasium and compiling an empty function."""

import os
import subprocess
import sys
import tempfile

from ..problems import seconds

FLOOR = "import gymnasium, numba; numba.njit(lambda: None)()"
TRAIN = """
import gymnasium, fastrl
env = gymnasium.make({!r})
fastrl.QLearning.for_env(env, seed=0).learn(env, steps=1_000_000)
"""


def launch(code, cache, repeats=3):
    settings = os.environ | {"NUMBA_CACHE_DIR": cache}
    command = [sys.executable, "-c", code]
    return seconds(lambda: subprocess.run(command, env=settings, check=True), repeats)


def compare():
    for env_id in "Taxi-v4", "FrozenLake8x8-v1":
        with tempfile.TemporaryDirectory() as cache:
            floor = launch(FLOOR, cache)
            yield f"{env_id}, cold cache", launch(TRAIN.format(env_id), cache, 1), floor
            yield f"{env_id}, warm cache", launch(TRAIN.format(env_id), cache), floor
