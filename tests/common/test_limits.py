"""The limits of control groups, on trees laid out as the kernel's documentation gives them."""

import os
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrl
from fastrl._common import limits
from fastrl.backends.select import thread_count

GIB = 2**30
UNIFIED = "30 23 0:26 {root} {top} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
SEPARATE = (
    "31 23 0:27 {root} {top}/memory rw - cgroup cgroup rw,memory\n"
    "32 23 0:28 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 23 0:29 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
)
STEP = "4:memory:{0}\n3:cpu,cpuacct:{0}\n2:cpuset:/\n0::/\n"


@pytest.fixture
def machine(monkeypatch, tmp_path_factory):
    """Give the process 64 cores and 100 GiB, of which it holds one, in the groups described."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GIB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GIB))

    def lay_out(membership, mounts, files, root="/"):
        process = tmp_path_factory.mktemp("self")
        top = process / "all groups"
        mounts = mounts.format(root=root, top=str(top).replace(" ", r"\040"))
        (process / "cgroup").write_text(membership)
        (process / "mountinfo").write_text("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts)
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "_PROCESS", process)
        limits._cpu_quota.cache_clear()
        return limits.usable_cores(), limits.free_memory() / GIB

    yield lay_out
    limits._cpu_quota.cache_clear()


@given(st.lists(st.tuples(*[st.none() | st.integers(1, 200)] * 2), min_size=1, max_size=4))
def test_the_tightest_group_above_the_process_holds(machine, levels):
    new, old, path = {"other/memory.max": 1, "other/cpu.max": "1000 100000"}, {}, ""
    for cores, memory in levels:
        path += "/job:1"
        quota = cores and cores * 50_000 - 25_000  # half a core short
        new[f".{path}/cpu.max"] = f"{quota or 'max'} 50000"
        new[f".{path}/memory.max"] = memory * GIB if memory else "max"
        old[f"cpu,cpuacct{path}/cpu.cfs_quota_us"] = quota or -1
        old[f"cpu,cpuacct{path}/cpu.cfs_period_us"] = 50_000
        old[f"memory{path}/memory.limit_in_bytes"] = memory * GIB if memory else 2**63 - 4096
    cores = min([64, *(cores for cores, _ in levels if cores)])
    memory = min([100, *(memory - 1 for _, memory in levels if memory)])
    assert machine(f"0::{path}\n", UNIFIED, new) == (cores, memory)
    assert machine(STEP.format(path), SEPARATE, old) == (cores, memory)
    assert thread_count(None) == cores


@pytest.mark.parametrize(
    ("path", "root"), [("/", "/"), ("/docker/a", "/docker/a"), ("/", "/docker/a"), ("/gone", "/")]
)
def test_a_container_sees_its_own_group_at_the_top(machine, path, root):
    files = {"memory.max": 4 * GIB, "cpu.max": "200000 100000"}
    assert machine(f"0::{path}\n", UNIFIED, files, root) == (2, 3)


def test_what_other_processes_of_the_group_hold_counts_but_cached_files_do_not(machine):
    stat = f"anon {4 * GIB}\nfile {3 * GIB}\nshmem {GIB}"
    assert machine("0::/a/b\n", UNIFIED, {"a/memory.max": 8 * GIB, "a/memory.stat": stat})[1] == 3
    stat = f"total_cache {GIB}\ntotal_rss {2 * GIB}\nhierarchical_memory_limit {8 * GIB}"
    assert machine(STEP.format("/"), SEPARATE, {"memory/memory.stat": stat})[1] == 6


def test_without_groups_the_machine_is_the_limit(machine):
    assert machine("", "", {}) == (64, 100)


def test_a_population_beyond_its_jobs_limit_is_refused(machine):
    machine("0::/job/step\n", UNIFIED, {"job/memory.max": 2 * GIB, "job/step/memory.max": "max"})
    with pytest.raises(MemoryError, match=r"1\.0 GiB is available"):
        fastrl.QLearning(10**6, 4, n_agents=64, table="dense")
