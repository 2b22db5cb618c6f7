"""Parts: plain classes whose methods are rules, so that one loop can be put together many ways.

A part is built in Python from arrays, numbers and other parts. Compiled code gets one pointer to
them, and the classes and `Const` values make up its Numba type. So `self.env.step(...)` is
resolved, inlined and specialised at compile time, and the result is cached on disk.
"""

import dataclasses
import functools
import hashlib
import inspect
import mmap
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, Generic, TypeVar, dataclass_transform

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_constant
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from fastrl._core.jit._words import data_address, type_of, words_of
from fastrl._core.jit.compiler import build_digest, rule
from fastrl._core.jit.spans import INT, SpanType, mark_invariant, pack

Const = Annotated[int, "known at compile time"]
Value = TypeVar("Value")


class _Lazy(Generic[Value]):
    """A cached property. That of Python 3.11 takes a lock, which costs more than these do."""

    def __init__(self, method: Callable[[Any], Value]) -> None:
        self._method, self._name = method, method.__name__

    def __get__(self, part: Any, owner: Any = None) -> Value:
        if part is None:
            return self  # type: ignore[return-value]
        return part.__dict__.setdefault(self._name, self._method(part))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Part:
    """Subclass it with annotated fields, as a dataclass. In its methods, which only compiled
    code calls, a C-contiguous array is a flat span, and an `int`, a `float` or None is itself.
    """

    _fields: ClassVar[dict[str, bool]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False, repr=False, kw_only=True)
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        cls._fields = {field.name: field.type is Const for field in fields}
        for name, method in vars(cls).items():
            if inspect.isfunction(method) and not name.startswith("__"):
                rule(method)

    def __reduce__(self) -> Any:
        raise TypeError("a handle holds addresses and cannot be copied: copy or pickle the agent")

    @_Lazy
    def _numba_type_(self) -> "PartType":
        return type_of(self, _new_type)

    @_Lazy
    def _block(self) -> Any:
        return words_of(self)

    @_Lazy
    def address(self) -> int:
        """What compiled code is passed. It is valid for as long as this part lives."""
        return data_address(self._block)


def outlive(part: Part) -> None:
    """Keep a part's words readable after it is freed, as zeros, so that its spans are empty.

    Numba's typed containers keep the address and not the part, so the address is never reused.
    The part gets a page of its own, which takes no memory once it is given back.
    """
    if "_lasting_block" in vars(part):
        return
    with _taking_a_page:
        arena, start = next(_pages)
    block = np.ndarray(len(part._block), np.int64, memoryview(arena)[start:][: mmap.PAGESIZE])
    block[:] = part._block
    vars(part).update(address=block.ctypes.data, _lasting_block=block)

    def release() -> None:
        block[:] = 0
        if sys.platform != "win32":
            arena.madvise(mmap.MADV_DONTNEED, start, mmap.PAGESIZE)

    weakref.finalize(part, release).atexit = False


def _fresh_pages() -> Iterator[tuple[mmap.mmap, int]]:
    arenas = []  # never unmapped
    while True:
        arenas.append(mmap.mmap(-1, 2**20, access=mmap.ACCESS_COPY))
        yield from ((arenas[-1], start) for start in range(0, 2**20, mmap.PAGESIZE))


_pages, _taking_a_page = _fresh_pages(), threading.Lock()


def revoke(part: Part, span: str) -> None:
    """Set the length of one `span` to 0 for all compiled code that holds this part."""
    for name in vars(part).keys() & {"_block", "_lasting_block"}:
        vars(part)[name][part._numba_type_.fields[span][0] + 1] = 0


def layout(part: Part, locate: Callable[[Any], int], nested: Callable[[Any], Any]) -> list[int]:
    """Return the 64-bit words of a part, given where each array lies and the words of its parts.

    Its tag and its own fields come first. Specialised code knows the tag, the `Const` values and
    where each inner part starts. They are written too, for general code to read.
    """
    return words_of(part, locate, lambda inner: np.array(nested(inner), np.int64)).tolist()


def _new_type(part: Part) -> "PartType":
    kinds = [_kind(getattr(part, name), const) for name, const in part._fields.items()]
    return _part_type(type(part), *kinds)


def _kind(value: Any, const: bool) -> Any:
    if const:
        return int(value)
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a part's arrays must be C-contiguous")
        return _span_type(value.dtype, not value.flags.writeable)
    if isinstance(value, Part):
        return value._numba_type_
    return {int: types.int64, float: types.float64, type(None): types.none}[type(value)]


@functools.cache
def _span_type(dtype: np.dtype[Any], constant: bool) -> SpanType:
    return SpanType(numba.from_dtype(dtype), constant)


class PartType(types.Type):
    """`fields` has each field's first word and type. `shape` names the class and its own fields'
    types, whatever its `Const` values and inner parts, and `tag` is a number for that.
    """

    def __init__(self, cls: type[Part], *kinds: Any) -> None:
        self.cls, self.size = cls, 1
        self.fields: dict[str, tuple[int, Any]] = {}
        self.slots: dict[str, int] = {}  # the same words, but for an inner part its offset's
        own = []
        for name, kind in zip(cls._fields, kinds, strict=True):
            self.slots[name] = self.size
            self.size += 2 if isinstance(kind, SpanType) else kind != types.none
            own.append(
                "" if isinstance(kind, PartType | int) else str(getattr(kind, "dtype", kind))
            )
        for name, kind in zip(cls._fields, kinds, strict=True):
            if isinstance(kind, PartType):
                self.fields[name], self.size = (self.size, kind), self.size + kind.size
            else:
                literal = types.literal(kind) if isinstance(kind, int) else kind
                self.fields[name] = self.slots[name], literal
        spans = [isinstance(kind, SpanType) for kind in kinds]
        shape = hashlib.sha256(f"{cls.__module__}.{cls.__qualname__}{own}{spans}".encode())
        self.shape = f"{cls.__name__}_{shape.hexdigest()[:16]}"
        self.tag = int(self.shape[-7:], 16)
        # Numba tells types, and the functions compiled for them, apart by name. The build's
        # digest keeps a user's cached function from running the rules of an older fastrl.
        ours = cls.__module__.startswith("fastrl._core.")
        identity = f"{build_digest()}{cls if ours else id(cls)}{self.fields}"
        digest = hashlib.sha256(identity.encode()).hexdigest()
        self.cacheable = ours and all(getattr(kind, "cacheable", True) for kind in kinds)
        super().__init__(f"{cls.__name__}_{digest[:16]}")


_part_type: Any = functools.cache(PartType)


class MethodType(types.Callable):
    """A rule bound to a part."""

    def __init__(self, part: PartType, method: Any) -> None:
        self.part, self.method = part, method
        super().__init__(f"{part}.{method.__qualname__}")
        self._resolved: Any = None

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        self._resolved = context.resolve_value_type(self.method)
        signature = self._resolved.get_call_type(context, (self.part, *arguments), keywords)
        return signature.as_method()

    def get_impl_key(self, signature: Any) -> Any:
        return self._resolved.get_impl_key(signature)

    def get_call_signatures(self) -> Any:
        return [], True


register_model(PartType)(models.OpaqueModel)
register_model(MethodType)(models.OpaqueModel)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = PartType

    def generic_resolve(self, part: PartType, name: str) -> Any:
        if name in part.fields:
            return part.fields[name][1]
        member = getattr(part.cls, name, None)
        return MethodType(part, member) if inspect.isfunction(member) else None


@lower_getattr_generic(PartType)
def _attribute(context: Any, builder: Any, part: PartType, block: Any, name: str) -> Any:
    offset, kind = part.fields.get(name) or (0, context.typing_context.resolve_getattr(part, name))
    if isinstance(kind, PartType | MethodType):
        return builder.gep(block, [INT(8 * offset)])
    return read_field(context, builder, block, offset, kind)


def read_field(context: Any, builder: Any, block: Any, offset: int, kind: Any) -> Any:
    """Emit the value of a field that is not a part."""

    def word(index: int, llvm_type: Any) -> Any:
        address = builder.gep(block, [INT(8 * (offset + index))])
        value = builder.load(builder.bitcast(address, llvm_type.as_pointer()), align=8)
        mark_invariant(builder, value)
        return value

    if isinstance(kind, SpanType):
        return pack(builder, word(0, cgutils.voidptr_t), word(1, INT))
    if isinstance(kind, types.IntegerLiteral):
        return INT(kind.literal_value)
    if kind == types.none:
        return context.get_dummy_value()
    return word(0, ir.DoubleType() if kind == types.float64 else INT)


@unbox(PartType)
def _unbox(part: PartType, value: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(value, "address")
    block = unboxer.pyapi.long_as_voidptr(address)
    unboxer.pyapi.decref(address)
    return NativeValue(block)


_frozen_into_code: list[Part] = []


@lower_constant(PartType)
def _constant(context: Any, builder: Any, kind: PartType, part: Part) -> Any:
    # Compiled code is never freed, so neither is a part that it captured as a global.
    _frozen_into_code.append(part)
    return context.add_dynamic_addr(builder, part.address, info=kind.name)


@intrinsic
def part_from(typing: Any, kind: Any, words: Any) -> Any:
    """Return the part of a given Numba type that has a tuple of words."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, values[1]), cgutils.voidptr_t)

    return kind.instance_type(kind, words), emit
