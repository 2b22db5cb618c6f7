"""Ctrl-C, threads, forks, the compile cache and memory."""

import multiprocessing
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from support import cliff, interrupted, lake, run_python

import fastrl


@pytest.mark.parametrize(
    ("cls", "options", "backend"),
    [
        (fastrl.QLearning, {}, "compiled"),
        (fastrl.QLearning, {}, "python"),
        (fastrl.QLearning, {"n_agents": 64}, "compiled"),
        (fastrl.DynaQ, {"planning_steps": 100_000}, "compiled"),
    ],
)
def test_ctrl_c_is_heard_and_the_agent_goes_on(cls, options, backend):
    agent = cls.for_env(cliff(), seed=0, **options)
    threads = threading.active_count()
    with interrupted(lambda: np.any(agent.steps)):
        agent.learn(cliff(), steps=10**12, backend=backend)
    reached = agent.steps
    assert threading.active_count() == threads
    agent.learn(cliff(), steps=10, backend=backend)
    assert_array_equal(agent.steps, reached + 10)


def test_a_second_thread_in_learn_gets_an_error():
    agent, inside, release = fastrl.QLearning(48, 4), threading.Event(), threading.Event()

    def hold(agent, history):
        inside.set()
        return release.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(agent.learn, cliff(), 100, callback=hold)
        inside.wait(60)
        with pytest.raises(RuntimeError, match="already in learn"):
            agent.learn(cliff(), 100)
        release.set()
    assert first.result().steps[-1] == agent.steps == 1


def train(agents):
    agents.learn(cliff(), steps=20_000, threads=2)
    return agents


@pytest.mark.parametrize("method", ["fork", "spawn", "joblib"])
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_agents_train_in_other_processes_after_threads_have_run(method):
    agents = train(fastrl.QLearning(48, 4, n_agents=16, seed=0))
    if method == "joblib":  # it turns large arrays into read-only memory maps
        (remote,) = joblib.Parallel(2, max_nbytes=1)([joblib.delayed(train)(agents)])
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            remote = pool.submit(train, agents).result(120)
    assert_array_equal(remote.q, train(agents).q)


def test_memory_stays_flat_over_a_long_run():
    agent, sizes = fastrl.QLearning.for_env(lake(), seed=0), []
    agent.learn(
        lake(), steps=1e8, callback=lambda *_: sizes.append(psutil.Process().memory_info().rss)
    )
    assert max(sizes[10:]) - sizes[10] < 2**20


UPDATE = """
import fastrl, numpy as np
q = np.zeros((1, 4))
fastrl.q_learning_update(q, [0], [0], [1.0], [0], [True], 0.5, 0.9)
print(q[0, 0], fastrl.__file__)
"""


def test_the_cache_never_serves_old_code_and_is_not_needed(tmp_path):
    package = tmp_path / "fastrl"
    shutil.copytree(
        Path(fastrl.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )

    def value(**variables):
        value, origin = run_python("-c", UPDATE, cwd=tmp_path, **variables).split(maxsplit=1)
        assert origin.startswith(str(tmp_path))
        return float(value)

    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with ThreadPoolExecutor(2) as pool:  # two first runs at once
        values = pool.map(lambda _: value(**cache, FASTRL_SPECIALISE="always"), "ab")
        assert list(values) == [0.5, 0.5]
    assert list(tmp_path.glob("cache/*/*.nbc"))
    rule = package / "_core" / "td.py"
    rule.write_text(rule.read_text().replace("return reward +", "return 3 * reward +"))
    assert value(**cache) == 1.5  # neither the cached code nor the prebuilt

    # Nowhere to write: a file stands where each cache folder would be, which binds even root.
    shutil.rmtree(package / "_core" / "__pycache__", ignore_errors=True)
    (blocked := package / "_core" / "__pycache__").touch()
    assert value(NUMBA_CACHE_DIR="", HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == 1.5


def test_importing_compiles_nothing_and_loads_no_extras():
    code = "import fastrl, sys; cache = fastrl._core.jit.compiler.compiled.cache_info()"
    compiled, *modules = run_python("-c", f"{code}; print(cache.currsize, *sys.modules)").split()
    assert compiled == "0"
    assert not {"matplotlib", "scipy.sparse", "scipy.linalg", "numba.cuda", "tqdm"} & set(modules)
