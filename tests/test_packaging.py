"""How the extensions are built, and the dependencies that are declared."""

import runpy
from importlib.metadata import version
from unittest import mock

import installs
import pytest
from setuptools import Distribution
from support import ROOT


@pytest.mark.parametrize(
    ("compiler", "optimised_as_gcc"), [("unix", True), ("mingw32", True), ("msvc", False)]
)
def test_msvc_gets_no_gcc_flags(compiler, optimised_as_gcc, monkeypatch):
    monkeypatch.chdir(ROOT)
    script, given = runpy.run_path("setup.py"), []
    command = script["BuildExtensions"](Distribution())
    command.compiler, command.extensions = mock.Mock(compiler_type=compiler), script["extensions"]()
    command.build_extension = lambda extension: given.append(list(extension.extra_compile_args))
    command.build_extensions()
    flags = ["-O3", "-g0", "-fno-strict-aliasing"] if optimised_as_gcc else []
    assert given
    assert given == [flags] * len(command.extensions)


@pytest.mark.parametrize("name", ["numba", "llvmlite"])
def test_the_compiler_under_test_is_within_an_upper_bound(name):
    allowed = installs.dependencies()[name]
    assert "<" in {bound.operator for bound in allowed}
    assert version(name) in allowed


def test_the_oldest_install_pins_each_lower_bound():
    declared = installs.dependencies()
    pins = dict(pin.removesuffix(".*").split("==") for pin in installs.oldest())
    assert {"numba", "llvmlite", "numpy"} <= pins.keys()
    assert all(f">={pin}" in str(declared[name]).split(",") for name, pin in pins.items())
