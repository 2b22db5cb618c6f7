"""Finding and loading the general code that was compiled when the package was built.

Each *family* has an index, which says what signatures its functions take, and an object file for
each kind of processor. They need nothing of Numba or Python. Their folder is named after a digest
of the core's source, so after an edit none is found, and Numba compiles what is needed.
"""

import ctypes
import functools
import hashlib
import json
import platform
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core.codegen import get_host_cpu_features, initialize_llvm

from fastrl._core.jit._words import data_address
from fastrl._core.jit.interrupts import interrupts_deferred

ROOT = Path(__file__).parents[1] / "machine_code"
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
# The features that each kind of processor has. The last is any processor of the architecture.
_AVX2 = "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"
_X86 = {"avx512": f"{_AVX2},+avx512f,+avx512vl,+avx512dq,+avx512bw", "avx2": _AVX2}
PROCESSORS = (_X86 if IS_X86 else {}) | {"any": ""}


class General(NamedTuple):
    """A prebuilt function."""

    address: int
    results: str  # in the format of `struct`, for a caller in Python
    patience: float  # the seconds of work after which its specialisation is worth compiling


def find(function: Any, signature: tuple[Any, ...], convention: str) -> General | None:
    """Return the prebuilt function that takes these types, if there is one."""
    if not all(getattr(kind, "cacheable", True) for kind in signature):
        return None
    for family in _families():
        for entry in family.index["functions"].get(key_of(function, convention), ()):
            if all(map(family.takes, entry["arguments"], signature)) and family.engine:
                address = family.engine.get_function_address(entry["symbol"])
                return General(address, entry["results"], family.index["patience"])
    return None


def key_of(function: Any, convention: str) -> str:
    return f"{function.__module__}.{function.__qualname__} {convention}"


def name_of(kind: Any) -> str:
    """Name a type that is not a part. Arrays that may not be written to are passed like others."""
    if isinstance(kind, types.Array):
        return f"{kind.dtype}[{kind.ndim}{kind.layout}{'' if kind.aligned else ' unaligned'}]"
    if isinstance(kind, types.BaseTuple):
        return f"({', '.join(map(name_of, kind))})"
    return str(kind)


@functools.cache
def source_digest() -> str:
    digest = hashlib.sha256()
    for source in sorted(ROOT.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def folder() -> Path:
    return ROOT / f"{sys.platform}-{platform.machine().lower()}-{source_digest()[:20]}"


def target_machine(features: str, level: int = 3) -> Any:
    """Return LLVM's code generator, with the settings that Numba gives its own."""
    initialize_llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine("generic", features, level, reloc, "jitdefault", jit=True)


def python_caller(general: General, signature: tuple[Any, ...]) -> Callable[..., Any]:
    """Return a callable that passes the arguments as words, and releases the GIL."""
    function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(general.address)
    pack = struct.Struct("".join(word for kind in signature for word in word_formats(kind))).pack
    unpack = struct.Struct(general.results.replace("?", "?7x")).unpack
    room, flatteners = ctypes.c_int64 * len(general.results), list(map(_flattener, signature))

    def call(*arguments: Any) -> Any:
        words: list[Any] = []
        for flatten, argument in zip(flatteners, arguments, strict=True):
            flatten(words, argument)
        out = room()
        if function(pack(*words), out):
            raise RuntimeError("a rule raised an exception; FASTRL_SPECIALISE=always shows which")
        results = unpack(out)
        return results if len(results) > 1 else results[0] if results else None

    return call


def word_formats(kind: Any) -> Iterator[str]:
    """Yield the format of each word that an argument is passed in."""
    if isinstance(kind, types.BaseTuple):
        for member in kind:
            yield from word_formats(member)
    elif isinstance(kind, types.Array):
        yield from "q" * (1 + 2 * kind.ndim)
    elif isinstance(kind, types.Boolean):
        yield "?7x"
    elif isinstance(kind, types.Float):
        yield "d"
    else:
        yield "q" if getattr(kind, "signed", True) else "Q"


def _flattener(kind: Any) -> Callable[[list[Any], Any], Any]:
    if isinstance(kind, types.Array):
        return lambda words, array: words.extend(
            (data_address(array), *array.shape, *array.strides)
        )
    if isinstance(kind, types.BaseTuple):
        members = list(map(_flattener, kind))
        return lambda words, values: [f(words, v) for f, v in zip(members, values, strict=True)]
    if hasattr(kind, "shape"):
        return lambda words, part: words.append(part.address)
    return list.append


class _Family:
    def __init__(self, path: Path, index: dict[str, Any], processor: str) -> None:
        self.index, self._processor = index, processor
        self._path = path.with_suffix(f".{processor}.o")
        self.takes = functools.cache(self._takes)

    def _takes(self, wanted: int | str, kind: Any) -> bool:
        """`wanted` is a type's name, or the number of a choice among the shapes of parts."""
        if isinstance(wanted, str) or not hasattr(kind, "shape"):
            return wanted == name_of(kind)
        variant = self.index["choices"][wanted].get(kind.shape)
        return variant is not None and all(
            self.takes(inner, kind.fields[name][1]) for name, inner in variant.items()
        )

    @functools.cached_property
    @interrupts_deferred()
    def engine(self) -> Any:
        """LLVM's loader with the family's code in it, or None if the file is damaged."""
        try:
            code = self._path.read_bytes()
        except OSError:
            return None
        if hashlib.sha256(code).hexdigest() != self.index["checksums"][self._processor]:
            return None
        machine, own_memory = target_machine(""), numba.config.USE_LLVMLITE_MEMORY_MANAGER
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, own_memory)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _engines.append(engine)  # even one that lost a race between threads may be in use
        return engine


_engines: list[Any] = []


@functools.cache
def _families() -> list[_Family]:
    """Return the families that this process may use, the narrowest first."""
    families, processors = [], _processors()
    for path in () if numba.config.BOUNDSCHECK else folder().glob("*.json"):
        try:
            checksum, _, text = path.read_bytes().partition(b"\n")
        except OSError:
            continue
        if hashlib.sha256(text).hexdigest().encode() == checksum:
            index = json.loads(text)
            usable = [each for each in processors if each in index["checksums"]]
            families += [_Family(path, index, each) for each in usable[:1]]
    return sorted(families, key=lambda family: family.index["rank"])


@interrupts_deferred()
def _processors() -> list[str]:
    """Return the kinds of code that run here and round as Numba's would, the best first."""
    asked = numba.config.CPU_FEATURES
    features = set((get_host_cpu_features() if asked is None else asked).split(","))
    # Polynomials and matrix products use fused multiply-adds wherever there are any.
    fuses = IS_X86 and bool(features & {"+fma", "+fma4"})
    return [
        name
        for name, needed in PROCESSORS.items()
        if features >= set(needed.split(",")) - {""} and fuses == ("+fma" in needed)
    ]
