import copy
import io
import json
import os
import resource
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import cliff, drive, state_of

import fastrl

SAVED = Path(__file__).parents[1] / "saved"


def rewritten(path, header=(), **changes):
    with np.load(path) as file:
        arrays = dict(file)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | dict(header))
    np.savez(path, **arrays | {"header": np.frombuffer(text.encode(), np.uint8)} | changes)
    return path


@pytest.fixture
def path(tmp_path):
    agent = fastrl.SarsaLambda.for_env(cliff(), seed=0)
    drive(agent, cliff(), 20)
    agent.save(tmp_path / "agent.npz")
    return tmp_path / "agent.npz"


def test_every_kind_of_option_survives(tmp_path):
    agent = fastrl.NStepSarsa(
        spaces.Dict({"β =1+1": spaces.Box(0, np.inf, (2,))}),
        spaces.Discrete(4, start=-1),
        n=[2, 3],
        alpha=fastrl.Exponential([0.5, 0.4], 0.99, per="episode"),
        temperature=fastrl.Linear(2, 1, steps=1e6),
        features=fastrl.Tiles(2, [3, 4], low=(None, -1), high=np.array([1.0, 2.0])),
        initial_q=[1, 2, 3, 4],
        dtype=np.float32,
        n_agents=2,
    )
    agent.save(tmp_path / "no suffix")
    loaded = fastrl.load(str(tmp_path / "no suffix"))
    assert os.listdir(tmp_path) == ["no suffix"]
    assert state_of(loaded) == state_of(agent)
    assert repr(loaded) == repr(agent)


@pytest.mark.parametrize("file", sorted(SAVED.glob("*.npz")), ids=lambda file: file.stem)
def test_files_of_every_format_open_whole(file):
    agent = fastrl.load(file)
    with np.load(file) as stored:
        arrays = {name: np.ascontiguousarray(stored[name]).tobytes() for name in stored}
    assert all(arrays[name] == content for name, content in state_of(agent)[1].items())
    assert_array_equal(agent.steps, 500)


@pytest.mark.parametrize(
    ("header", "changes", "message"),
    [
        ({"version": 3}, {}, "format version 3"),
        ({"format": "fastrl sweep"}, {}, "marked 'fastrl sweep'"),
        ({"class": "os.system"}, {}, "holds a os.system"),
        ({"spaces": [10**9, 4]}, {}, "far more than it holds"),
        ({"spaces": [{"type": "eval"}, 4]}, {}, "lacks 'eval'"),
        ({}, {"q": np.zeros(3)}, "q must be float64"),
        ({}, {"q": np.array([print], object)}, "allow_pickle"),
        ({}, {"mind_state": np.array([48])}, "must be from 0 to 47"),
        ({}, {"mind_backlog": np.array([10**6])}, "n_pending"),
        ({}, {"trace_cells": np.full((1, 192), -1)}, "trace_cells"),
    ],
)
def test_a_wrong_file_is_refused_by_name(path, header, changes, message):
    with pytest.raises(ValueError, match=f"agent.npz.*{message}"):
        fastrl.load(rewritten(path, header, **changes))


def test_foreign_files_and_absurd_sizes_are_refused(path):
    np.savez(path, weights=np.zeros(3))
    with pytest.raises(ValueError, match="no fastrl header"):
        fastrl.load(path)
    claim = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        claim, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("q.npy", claim.getvalue())
    with pytest.raises(ValueError, match="more than the file can hold"):
        fastrl.load(path)


@given(st.floats(0, 0.999), st.booleans())
def test_a_cut_or_damaged_file_never_loads_as_something_else(tmp_path_factory, where, cut):
    path, agent = (
        tmp_path_factory.getbasetemp() / "damaged.npz",
        fastrl.QLearning(9, 4, initial_q=1, seed=0),
    )
    agent.save(path)
    content = bytearray(path.read_bytes())
    content[position := int(where * len(content))] ^= 0x10
    path.write_bytes(content[:position] if cut else content)
    try:
        outcome = state_of(fastrl.load(path))
    except ValueError as error:
        outcome = "damaged.npz" in str(error)
    assert outcome is True or (outcome == state_of(agent) and not cut)


def test_a_full_disk_leaves_the_old_file_whole(path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"agent\.npz"):
            fastrl.QLearning(100_000, 4).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_a_kill_in_mid_save_leaves_the_old_file_whole(path):
    before = path.read_bytes()
    code = f"""
import fastrl, resource, signal
agent = fastrl.QLearning(100_000, 4)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # so that the write which passes the limit kills
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
agent.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGXFSZ
    assert len(os.listdir(path.parent)) == 2
    assert path.read_bytes() == before


def test_saving_keeps_a_files_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    fastrl.QLearning(3, 4).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert fastrl.load(path).q.shape == (3, 4)


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        fastrl.QLearning(3, 4).save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_later_edits_to_the_arguments_do_not_reach_the_file(tmp_path):
    class Warming(fastrl.Linear):
        def __init__(self, label):
            super().__init__(1, 0.1, steps=5)
            self.label = label

    box, counts = spaces.Box(0, 1, (2,)), np.array([4, 4])
    agent = fastrl.Sarsa(box, 2, features=fastrl.Bins(counts), epsilon=Warming("slow"))
    box.high *= 2
    counts *= 2
    agent.save(tmp_path / "agent")
    assert fastrl.load(tmp_path / "agent").encode([0.9, 0.9]) == agent.encode([0.9, 0.9]) == 15


def test_a_copy_honours_a_subclasss_slots_and_getstate():
    class Logging(fastrl.Sarsa):
        __slots__ = ("title",)

        def __getstate__(self):
            attributes, slots = super().__getstate__()
            return attributes | {"log": None}, slots

    agent = Logging(3, 2)
    agent.title, agent.log = "first", sys.stdout
    duplicate = copy.deepcopy(agent)
    assert (duplicate.title, duplicate.log, state_of(duplicate)) == ("first", None, state_of(agent))
