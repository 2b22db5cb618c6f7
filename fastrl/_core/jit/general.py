"""General types, each of which stands for many types of part. Only the build imports this.

They read the same words as the specialised types. A `Variant` is one class, whose `Const` values
and inner parts are found as the code runs. A `Choice` is any of several variants, and each use of
it switches on the part's tag. So a rule is compiled once for each class, not for each combination.
"""

import functools
import hashlib
import inspect
from collections.abc import Callable, Container, Iterable
from typing import Any

from numba import types
from numba.core.errors import TypingError
from numba.core.typing import Signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from fastrl._core.jit.parts import MethodType, PartType, read_field
from fastrl._core.jit.spans import INT, SpanType


class Variant(PartType):
    def __init__(self, like: PartType, *kinds: Any) -> None:
        self.cls, self.shape, self.tag, self.slots = like.cls, like.shape, like.tag, like.slots
        slots = like.slots.items()
        self.fields = {name: (at, kind) for (name, at), kind in zip(slots, kinds, strict=True)}
        self.variants, self.cacheable = (self,), False
        types.Type.__init__(self, f"{like.cls.__name__}_{_digest(like.shape, kinds)}")


class Choice(types.Type):
    def __init__(self, *variants: Variant) -> None:
        self.variants = variants
        super().__init__(f"Choice_{_digest(variants)}")


def _digest(*things: Any) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:16]


def merged(kinds: Iterable[Any], fixed: Container[str] | None = None) -> Any:
    """Return the general type that stands for all these types of part.

    A `Const` stays known at compile time if it is the same in all, and `fixed` names it or is None.
    """
    by_shape: dict[str, dict[Any, None]] = {}
    for kind in kinds:
        for each in getattr(kind, "variants", [kind]):
            by_shape.setdefault(each.shape, {})[each] = None
    variants = [_variant(list(by_shape[shape]), fixed) for shape in sorted(by_shape)]
    return variants[0] if len(variants) == 1 else Choice(*variants)


def with_fields(variant: Variant, **kinds: Any) -> Variant:
    return Variant(variant, *(kinds.get(name, kind) for name, (_, kind) in variant.fields.items()))


def _variant(parts: list[Any], fixed: Container[str] | None) -> Variant:
    def field(name: str) -> Any:
        first, *others = kinds = list({part.fields[name][1]: None for part in parts})
        if isinstance(first, PartType | Choice):
            return merged(kinds, fixed)
        if isinstance(first, SpanType):
            return SpanType(first.dtype)
        return first if not others and (fixed is None or name in fixed) else types.unliteral(first)

    return Variant(parts[0], *map(field, parts[0].fields))


def _common(kinds: list[Any], what: str) -> Any:
    """Return a type that holds a value of each of these unchanged."""

    def are(cls: Any) -> bool:
        return all(isinstance(kind, cls) for kind in kinds)

    if len(set(kinds)) == 1:
        return kinds[0]
    if are(Variant | Choice):
        return merged(kinds)
    if are(SpanType) and len({kind.dtype for kind in kinds}) == 1:
        return SpanType(kinds[0].dtype)
    if are(types.BaseTuple) and len(set(map(len, kinds))) == 1:
        return types.Tuple([_common(list(each), what) for each in zip(*kinds, strict=True)])
    if are(types.Boolean):
        return types.boolean
    if are(types.Integer) and types.uint64 not in kinds:
        return types.int64
    raise TypingError(f"{what} may be any of {kinds}, so these parts must be compiled apart")


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = [
            _converted(context, builder, builder.extract_value(value, index), *pair)
            for index, pair in enumerate(zip(kind, wanted, strict=True))
        ]
        return context.make_tuple(builder, wanted, members)
    if isinstance(kind, types.Integer | types.Boolean):
        return context.cast(builder, value, kind, wanted)
    return value


def _switch(builder: Any, choice: Choice, block: Any, emit: Callable[[Variant], Any]) -> Any:
    """Emit the code for each variant, and return the value that the part's own gives."""
    tag = read_field(None, builder, block, 0, types.int64)
    *cases, default, done = (builder.append_basic_block() for _ in range(len(choice.variants) + 1))
    switch, results = builder.switch(tag, default), []
    for variant, case in zip(choice.variants, [*cases, default], strict=True):
        if case is not default:
            switch.add_case(INT(variant.tag), case)
        builder.position_at_end(case)
        results.append((emit(variant), builder.block))
        builder.branch(done)
    builder.position_at_end(done)
    result = builder.phi(results[0][0].type)
    for value, source in results:
        result.add_incoming(value, source)
    return result


class ChoiceMethod(types.Callable):
    """A rule of whichever variant a part turns out to be."""

    def __init__(self, choice: Choice, method: str) -> None:
        self.choice, self.method = choice, method
        super().__init__(f"{choice}.{method}")

    def calls(self, context: Any, arguments: Any) -> dict[Variant, tuple[Any, Any]]:
        return _calls(self, context, tuple(map(types.unliteral, arguments)))

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            raise TypingError(f"{self.method} must be given its arguments by position")
        results = [each.return_type for _, each in self.calls(context, arguments).values()]
        arguments = tuple(map(types.unliteral, arguments))
        return Signature(_common(results, f"The result of {self.method}"), arguments, self)

    def get_impl_key(self, signature: Any) -> Any:
        return _call

    def get_call_signatures(self) -> Any:
        return [], True


@functools.cache
def _calls(method: ChoiceMethod, context: Any, arguments: Any) -> dict[Variant, tuple[Any, Any]]:
    bound = {
        each: MethodType(each, getattr(each.cls, method.method)) for each in method.choice.variants
    }
    return {each: (own, own.get_call_type(context, arguments, {})) for each, own in bound.items()}


def _call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    method, *arguments = signature.args
    calls = method.calls(context.typing_context, arguments)

    def emit(variant: Variant) -> Any:
        function, own = calls[variant]
        pairs = zip(values[1:], arguments, own.args, strict=True)
        given = [values[0], *(context.cast(builder, *each) for each in pairs)]
        result = context.get_function(function, own)(builder, given)
        return _converted(context, builder, result, own.return_type, signature.return_type)

    return _switch(builder, method.choice, values[0], emit)


lower_builtin(_call, ChoiceMethod, types.VarArg(types.Any))(_call)
for _kind in Variant, Choice, ChoiceMethod:
    register_model(_kind)(models.OpaqueModel)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Choice

    def generic_resolve(self, choice: Choice, name: str) -> Any:
        if all(name in each.fields for each in choice.variants):
            return _common([each.fields[name][1] for each in choice.variants], name)
        if all(inspect.isfunction(getattr(each.cls, name, None)) for each in choice.variants):
            return ChoiceMethod(choice, name)
        return None


@lower_getattr_generic(Variant)
def _attribute(context: Any, builder: Any, variant: Variant, block: Any, name: str) -> Any:
    if name not in variant.fields:
        return block
    slot, kind = variant.fields[name]
    if not isinstance(kind, Variant | Choice):
        return read_field(context, builder, block, slot, kind)
    offset = read_field(context, builder, block, slot, types.int64)
    return builder.gep(block, [builder.mul(offset, INT(8))])


@lower_getattr_generic(Choice)
def _attribute_of_any(context: Any, builder: Any, choice: Choice, block: Any, name: str) -> Any:
    def emit(variant: Variant) -> Any:
        return _attribute(context, builder, variant, block, name)

    if len({each.fields.get(name) for each in choice.variants}) == 1:
        return emit(choice.variants[0])
    return _switch(builder, choice, block, emit)
