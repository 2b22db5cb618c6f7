"""The CUDA backend: on a GPU if there is one, and otherwise in Numba's simulator."""

import contextlib
import signal
import threading
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest
from numba import config
from numpy.testing import assert_array_equal
from support import TABULAR, cliff, interrupted, lake, random_mdp, run_python, state_of

import fastrl
from fastrl.backends.cuda import device as gpu
from fastrl.backends.cuda import transfers

try:
    HAS_DEVICE = bool(gpu.require_cuda())
except RuntimeError:
    HAS_DEVICE = False
on_a_device = pytest.mark.skipif(not HAS_DEVICE, reason="run by test_in_the_simulator")
without_one = pytest.mark.skipif(HAS_DEVICE, reason="there is a device")
N_AGENTS = 5 if config.ENABLE_CUDASIM else 300


@without_one
def test_in_the_simulator(tmp_path):
    report = tmp_path / "report.xml"
    options = "-p", "no:cacheprovider", f"--junitxml={report}"
    run_python("-m", "pytest", __file__, *options, NUMBA_ENABLE_CUDASIM="1")
    # A simulator that failed to start would skip every test, and pytest would still succeed.
    cases = ElementTree.parse(report).iter("testcase")
    passed = {case.get("name").partition("[")[0] for case in cases if case.find("skipped") is None}
    marks = {
        name: getattr(test, "pytestmark", ())
        for name, test in globals().items()
        if name.startswith("test_")
    }
    needing_a_device = {name for name in marks if on_a_device.mark in marks[name]}
    assert test_tables_are_the_cpus_to_the_bit.__name__ in needing_a_device
    assert needing_a_device <= passed


@without_one
def test_having_no_gpu_is_a_clear_error():
    agent = fastrl.QLearning.for_env(cliff(), seed=0)
    before = state_of(agent)
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        agent.learn(cliff(), steps=10, backend="cuda")
    assert state_of(agent) == before


def assert_same_on_both(cls, env, length, **options):
    host, device = (cls.for_env(env, n_agents=N_AGENTS, seed=0, **options) for _ in "ab")
    expected, history = host.learn(env, **length), device.learn(env, **length, backend="cuda")
    assert history.backend == "cuda"
    assert state_of(host) == state_of(device)
    for name in "returns", "lengths", "reward_rate", "steps", "episodes":
        assert_array_equal(getattr(history, name), getattr(expected, name))
    return host, device


@on_a_device
@pytest.mark.parametrize("cls", TABULAR[:2] if config.ENABLE_CUDASIM else TABULAR)
def test_tables_are_the_cpus_to_the_bit(cls):
    assert_same_on_both(cls, lake(), {"steps": 3000}, initial_q=1)


@on_a_device
@pytest.mark.parametrize("n_actions", [6] if config.ENABLE_CUDASIM else [3, 6, 8, 70])
def test_so_they_are_with_masks_schedules_and_single_precision(n_actions):
    mask = np.arange(9)[:, None] % 3 + np.arange(n_actions) % 4 < 4
    mdp = random_mdp(9, n_actions, action_mask=mask, time_limit=20)
    options = {"epsilon": fastrl.Linear(1, 0, steps=999), "alpha": fastrl.Exponential(1, 0.999)}
    host, device = assert_same_on_both(
        fastrl.ExpectedSarsa, mdp, {"episodes": 99}, dtype="float32", **options
    )
    assert_array_equal(device.evaluate(mdp, 9, backend="cuda"), host.evaluate(mdp, 9))


@on_a_device
def test_a_callback_sees_and_may_change_the_live_table():
    def halve(agents, history):
        agents.q *= 0.5
        return len(history.steps[0]) == 3

    length = {"steps": 1000, "points": 5, "callback": halve, "progress": True}
    assert_array_equal(
        assert_same_on_both(fastrl.QLearning, lake(), length, initial_q=1)[1].steps, 600
    )


@on_a_device
def test_arrays_that_move_in_pieces_on_several_threads_arrive_whole(monkeypatch):
    monkeypatch.setattr(transfers, "_SMALLEST_PIECE", 72)
    start = np.arange(N_AGENTS)[:, None, None] == 4  # so that some pieces are all zeros
    assert_same_on_both(fastrl.QLearning, lake(), {"steps": 3000, "threads": 12}, initial_q=start)


@on_a_device
def test_ctrl_c_and_divergence_bring_the_tables_back(monkeypatch):
    agents = fastrl.QLearning(16, 4, alpha=1, n_agents=N_AGENTS, initial_q=1)
    agents.q[0] = np.nan
    with pytest.raises(FloatingPointError):
        agents.learn(lake(), steps=1000, backend="cuda")
    agents.reset()

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastrl.backends.cpu.Pace.adapt", interrupt)
    with pytest.raises(KeyboardInterrupt):
        agents.learn(lake(), steps=10**12, backend="cuda")
    assert agents.steps.min() > 0
    assert (agents.q.min(axis=(1, 2)) < 1).all()


@on_a_device
def test_what_cannot_run_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="only table MDPs"):
        fastrl.QLearning.for_env(env := gym.make("Blackjack-v1")).learn(env, 1, backend="cuda")
    with pytest.raises(ValueError, match="shared table"):
        fastrl.QLearning(16, 4, q=np.zeros((16, 4)), n_agents=2).learn(lake(), 1, backend="cuda")
    with pytest.raises(ValueError, match="only tabular agents"):
        fastrl.DQN.for_env(lake()).learn(lake(), 1, backend="cuda")


@on_a_device
def test_only_a_failed_allocation_refuses_a_job(monkeypatch):
    cuda, agents = gpu.require_cuda(), fastrl.QLearning(16, 4, n_agents=N_AGENTS)
    context = cuda.current_context()
    little = context.get_memory_info()._replace(free=1000)
    monkeypatch.setattr(type(context), "get_memory_info", lambda _: little)
    agents.learn(lake(), 1, backend="cuda")

    before, failure = state_of(agents), cuda.cudadrv.driver.CudaAPIError(2, "out of memory")
    monkeypatch.setattr(cuda, "device_array", mock.Mock(side_effect=failure))
    failure.code = 2
    with pytest.raises(MemoryError, match=f"{N_AGENTS} agents need .* GiB of GPU memory"):
        agents.learn(lake(), 1, backend="cuda")
    assert state_of(agents) == before
    failure.code = 700  # an illegal address
    with pytest.raises(type(failure)):
        agents.learn(lake(), 1, backend="cuda")


def test_free_memory_counts_what_waits_to_be_freed(monkeypatch):
    waiting = [300, 200]
    context = SimpleNamespace(
        memory_manager=SimpleNamespace(deallocations=waiting),
        get_memory_info=lambda: SimpleNamespace(free=1000 - sum(waiting)),
    )
    cuda = SimpleNamespace(current_context=lambda: context)
    monkeypatch.setattr(gpu, "require_cuda", lambda: cuda)
    assert gpu.free_memory() == 1000


@on_a_device
def test_threads_clear_on_the_callers_device_and_are_waited_for(monkeypatch):
    cuda, events, local = gpu.require_cuda(), [], threading.local()
    assert gpu.free_memory() > 0

    @contextlib.contextmanager
    def chosen(device):
        local.device = device
        yield

    monkeypatch.setattr(transfers, "_SMALLEST_PIECE", 64)
    monkeypatch.setattr(gpu, "current_device", lambda: 3)
    monkeypatch.setattr(gpu, "on_device", chosen)
    monkeypatch.setattr(gpu, "clear", lambda *_: events.append(local.device))
    monkeypatch.setattr(cuda, "synchronize", lambda: events.append("wait"))
    copy = transfers.Mirror([zeros := np.zeros(512, np.uint8)], 4, 1)
    with copy.with_threads():
        copy.upload([zeros])
    assert events == [3] * 8 + ["wait"]


@on_a_device
def test_ctrl_c_waits_for_a_launch_which_may_be_compiling(monkeypatch):
    finished = []

    def launch(*_):
        signal.raise_signal(signal.SIGINT)
        finished.append(True)

    kernel = mock.MagicMock()
    kernel.__getitem__.return_value = launch
    monkeypatch.setattr("fastrl._core.cuda.kernel_for", lambda _: kernel)
    with interrupted(lambda: False):
        fastrl.QLearning(16, 4, n_agents=N_AGENTS).learn(lake(), 1, backend="cuda")
    assert finished == [True]
