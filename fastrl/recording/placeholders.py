"""What an env's code is given in place of a counter, a uniform draw or a log.

Each acts as the real thing would, and notes in the trace whatever the step's course depends on.
"""

import functools
import math
import operator
import sys
import traceback
from typing import Any, NoReturn

import numpy as np

from fastrl._core.envs.recorded import Operation
from fastrl.recording import cuts
from fastrl.recording._trace import Absent, Builtin, Event, Placeholder, trace
from fastrl.recording.code import is_printing
from fastrl.recording.errors import WrongRole

Expression = float | tuple[Any, ...]
"""A constant, `(REGISTER, index)`, or `(operation, left, right)`."""

REGISTER = -1
_LARGEST_EXPRESSION = 15  # operations, which bounds the scratch that a program needs
_EXACT = frozenset({int, float, bool, np.int64, np.float64, np.bool_})  # as float64, up to 2⁵³
_WHOLE = int, np.int64

_ARITHMETIC = {
    operator.add: Operation.ADD.value,
    operator.sub: Operation.SUBTRACT.value,
    operator.mul: Operation.MULTIPLY.value,
    operator.truediv: Operation.DIVIDE.value,
    operator.floordiv: Operation.FLOOR_DIVIDE.value,
    operator.mod: Operation.MODULO.value,
}
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
# For each: the operation, whether it takes the operands in reverse, and whether it is negated.
_COMPARISONS = {
    operator.lt: (Operation.LESS.value, False, False),
    operator.le: (Operation.AT_MOST.value, False, False),
    operator.gt: (Operation.LESS.value, True, False),
    operator.ge: (Operation.AT_MOST.value, True, False),
    operator.eq: (Operation.EQUAL.value, False, False),
    operator.ne: (Operation.EQUAL.value, False, True),
}
_OTHER_OPERATORS = "pow", "and_", "or_", "xor", "lshift", "rshift", "matmul"
_UFUNCS: dict[Any, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.floor_divide: operator.floordiv, np.mod: operator.mod},
    **{np.less: operator.lt, np.less_equal: operator.le, np.equal: operator.eq},
    **{np.greater: operator.gt, np.greater_equal: operator.ge, np.not_equal: operator.ne},
}
_TEST, _VALUE = Event.TEST.value, Event.VALUE.value


def concrete(value: Any) -> Any:
    """Return the real thing, and let the step's course depend on it."""
    return value.concrete() if isinstance(value, Placeholder) else value  # type: ignore[attr-defined]


def _with_operators(cls: Any) -> Any:
    """Send every binary operator to `cls.combine(function, left, right)`."""
    others = (getattr(operator, name) for name in _OTHER_OPERATORS)
    for function in (*_ARITHMETIC, *_COMPARISONS, *others, divmod):
        name, combine = function.__name__.rstrip("_"), cls.combine
        setattr(cls, f"__{name}__", lambda a, b, f=function, c=combine: c(f, a, b))
        if function not in _COMPARISONS:
            setattr(cls, f"__r{name}__", lambda b, a, f=function, c=combine: c(f, a, b))
    return cls


def _on_real_values(function: Any, left: Any, right: Any) -> Any:
    for operand in left, right:
        if type(operand) is Unknown:
            return operand
    return function(concrete(left), concrete(right))


class _Number(Placeholder):
    """Whatever a subclass does not follow is done to the real number."""

    __slots__ = ()
    combine: Any

    def concrete(self) -> Any:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for `isinstance`
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.value, name):
            raise AttributeError(name)
        return getattr(self.concrete(), name)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in _UFUNCS:
            # NumPy passes its own scalars as arrays here, when it compares them.
            left, right = (x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
            return self.combine(_UFUNCS[ufunc], left, right)
        return getattr(ufunc, method)(*map(concrete, inputs), **options)

    def __neg__(self) -> Any:
        return self.combine(operator.mul, self, -1)

    def __pos__(self) -> Any:
        return self

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return next, (iter([self.concrete()]),)


def _on_real_value(function: Any) -> Any:
    return lambda self, *rest: function(self.concrete(), *rest)


def _as_text(function: Any) -> Any:
    def text(self: Any, *rest: Any) -> str:
        if not is_printing(sys._getframe(1)):
            return function(self.concrete(), *rest)
        return "(not kept)" if type(self) is Unknown else function(self.value, *rest)

    return text


for _writer in str, repr, format:
    setattr(_Number, f"__{_writer.__name__}__", _as_text(_writer))
for _function in (
    *(float, int, bool, complex, hash, round, abs),
    *(math.floor, math.ceil, math.trunc, operator.index, operator.invert),
):
    setattr(_Number, f"__{_function.__name__}__", _on_real_value(_function))


@_with_operators
class Symbol(_Number):
    """A number that follows from the registers by an `expression` of `size` operations."""

    __slots__ = ("expression", "size")

    def __init__(self, value: Any, expression: Expression, size: int) -> None:
        self.value, self.expression, self.size = value, expression, size

    def concrete(self) -> Any:
        # From here on it is a constant, so a cache that takes it as a key gets a plain value.
        if type(self.expression) is not float:
            trace.note_register(_VALUE, self.expression, float(self.value))
            self.expression, self.size = float(self.value), 0
        return self.value

    @staticmethod
    def combine(function: Any, left: Any, right: Any) -> Any:
        if type(left) is Uniform or type(right) is Uniform:
            return Uniform.combine(function, left, right)
        first, second = _operand(left), _operand(right)
        if first is None or second is None or first[2] + second[2] >= _LARGEST_EXPRESSION:
            return _on_real_values(function, left, right)
        if type(first[1]) is float and type(second[1]) is float:
            return function(first[0], second[0])
        if function in _COMPARISONS:
            operation, reverse, negated = _COMPARISONS[function]
            answer = function(first[0], second[0])
            operands = (second[1], first[1]) if reverse else (first[1], second[1])
            trace.note_register(_TEST, (operation, *operands), int(answer != negated))
            return answer
        if function not in _ARITHMETIC or (function in _DIVISIONS and right == 0):
            return _on_real_values(function, left, right)
        value, expression = (
            function(first[0], second[0]),
            (_ARITHMETIC[function], first[1], second[1]),
        )
        result = Symbol(value, expression, first[2] + second[2] + 1)
        is_count = function is not operator.mul and (_is_small(first[1]) or _is_small(second[1]))
        if type(value) in _WHOLE and not is_count and not abs(result) < 2**52:  # floats would round
            return _on_real_values(function, left, right)
        return result

    def _unary(self, operation: Operation, value: Any) -> Any:
        if type(self.expression) is float:
            return value
        return Symbol(value, (operation.value, self.expression, 0.0), self.size + 1)

    def __abs__(self) -> Any:
        if self.size > _LARGEST_EXPRESSION:
            return abs(self.concrete())
        return self._unary(Operation.ABSOLUTE, abs(self.value))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.concrete(), dtype)

    def converted(self, kind: type) -> Any:
        """Return `float(self)` or `int(self)` as a symbol, which those themselves cannot."""
        if type(self.expression) is float:
            return kind(self.value)
        if kind is float or type(self.value) in _WHOLE:
            return Symbol(kind(self.value), self.expression, self.size)
        if self.size < _LARGEST_EXPRESSION and abs(self) < 2**52:
            return self._unary(Operation.TRUNCATE, int(self.value))
        return int(self.concrete())


def register(index: int, value: Any) -> Symbol:
    return Symbol(value, (REGISTER, index), 0)


def _operand(number: Any) -> tuple[Any, Expression, int] | None:
    """Return the value, expression and size of what a program can compute with."""
    if type(number) is Symbol:
        return number.value, number.expression, number.size
    if type(number) in _EXACT and (-(2**53) < number < 2**53 or number in (math.inf, -math.inf)):
        return number, float(number), 0
    return None


def _is_small(expression: Expression) -> bool:
    """Adding this at every step would take years to outgrow a float64."""
    return type(expression) is float and abs(expression) <= 64


@_with_operators
class Uniform(_Number):
    """A uniform draw, after a `chain` of steps that keep or reverse its order.

    Comparing it, or rounding it to a whole number, cuts the draw's range into a few branches.
    """

    __slots__ = ("bits", "chain", "draw")

    def __init__(self, value: Any, draw: int, bits: int, chain: cuts.Chain = ()) -> None:
        self.value, self.draw, self.bits, self.chain = value, draw, bits, chain

    def concrete(self) -> Any:
        trace.note_python("a continuous draw")
        return self.value

    @staticmethod
    def combine(function: Any, left: Any, right: Any) -> Any:
        if left is right and function in _COMPARISONS:  # as NumPy's `searchsorted` does
            return function(0, 0)
        is_left = type(left) is Uniform
        self, other = (left, right) if is_left else (right, left)
        other = other.concrete() if type(other) is Symbol else other
        if function in cuts.ORDERINGS and (edges := cuts.edges_of(other)) is not None:
            narrowed = np.result_type(self.value, other) if type(other) not in _EXACT else None
            where = cuts.of_comparison(self.chain, function, is_left, edges, narrowed)
            trace.split(self.draw, self.bits, where)
            return function(self.value, other) if is_left else function(other, self.value)
        if type(other) in _EXACT and cuts.keeps_order(function, is_left, other):
            value = function(self.value, other) if is_left else function(other, self.value)
            chain = *self.chain, (function, is_left, float(other))
            return Uniform(value, self.draw, self.bits, chain)
        return _on_real_values(function, left, right)

    def _rounded(self, rounding: Any, function: Any) -> int:
        if (where := cuts.of_rounding(self.chain, rounding)) is None:
            return function(self.concrete())
        trace.split(self.draw, self.bits, where)
        return function(self.value)

    def __int__(self) -> int:
        return self._rounded(np.trunc, int)

    __trunc__ = __int__

    def __floor__(self) -> int:
        return self._rounded(np.floor, math.floor)

    def __ceil__(self) -> int:
        return self._rounded(np.ceil, math.ceil)

    def __round__(self, digits: int | None = None) -> Any:
        return self._rounded(np.rint, round) if digits is None else round(self.concrete(), digits)

    def converted(self, kind: type) -> Any:
        if kind is float:
            return Uniform(float(self.value), self.draw, self.bits, self.chain)
        return int(self)


_UPDATES = frozenset(
    {"append", "appendleft", "extend", "insert", "add", "discard", "update", "setdefault"}
    | {"clear", "fill", "sort", "pop", "popleft"}
)
_SUMMARIES = frozenset(
    {"copy", "get", "items", "keys", "values", "count", "tolist", "item", "astype", "round"}
    | {"sum", "mean", "std", "min", "max", "ravel", "flatten", "reshape"}
    | {"strftime", "isoformat", "timestamp", "total_seconds"}
)


@_with_operators
class Unknown(Absent):
    """A log, a total or the time, which is not kept. It absorbs updates, and cannot be read.

    What is computed from it is unknown too, and may be put into `info`.
    """

    __slots__ = ()

    def concrete(self, *_: Any, finding: str = "read", **__: Any) -> NoReturn:
        finding = "length" if self is self.slot.absent_length else finding
        trace.failure = WrongRole(self.slot, finding)  # in case the env catches it
        raise trace.failure

    @staticmethod
    def combine(function: Any, left: Any, right: Any) -> Any:
        self = left if type(left) is Unknown else right
        return self._updated()

    def _updated(self, *_: Any, **__: Any) -> "Unknown":
        if self.length is not None:
            self.concrete()
        if trace.recording:
            trace.touched.add(self.slot)
        return self

    def _summary(self, *_: Any, **__: Any) -> "Unknown":
        return self.slot.absent

    def append(self, item: Any) -> None:
        if self.length is not None:
            self.set_length(self.length + 1)
        if trace.recording:
            trace.touched.add(self.slot)

    def clear(self) -> None:
        if self.length is not None:
            self.set_length(0)

    def __getattr__(self, name: str) -> Any:
        if name in _UPDATES or name in _SUMMARIES:
            return self._updated if name in _UPDATES else self._summary
        if name.startswith("__"):
            raise AttributeError(name)
        self.concrete()

    def counted(self) -> Any:
        return self.concrete(finding="length") if self.length is None else self.length

    def __len__(self) -> int:
        return operator.index(self.counted())

    def __bool__(self) -> bool:
        return bool(self.counted())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        changed = (*options.get("out", ()), *inputs[: method == "at"])
        return self._summary() if all(type(x) is Unknown for x in changed) else self.concrete()

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        is_pure = function.__name__ in _SUMMARIES | {"median", "var", "clip", "append", "cumsum"}
        return self._summary() if is_pure and "out" not in options else self.concrete()

    __setitem__ = __delitem__ = _updated
    __getitem__ = __neg__ = __pos__ = __abs__ = __round__ = __copy__ = __deepcopy__ = _summary
    __iter__ = __contains__ = __hash__ = __setattr__ = __call__ = __array__ = concrete
    __float__ = __int__ = __index__ = __reduce_ex__ = concrete
    __str__, __repr__, __format__ = _as_text(str), _as_text(repr), _as_text(format)
    __class__ = property(concrete)


def involved_in(error: BaseException) -> tuple[list[Any], set[str]]:
    """Return the placeholders that an exception's frames hold, and the names that the last uses."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    values = [value for frame in frames for value in frame.f_locals.values()]
    values += [part for value in values if type(value) in (tuple, list) for part in value[:8]]
    found = [value for value in values if type(value) in (Symbol, Unknown)]
    return found, set(frames[-1].f_code.co_names)


def _conversion(kind: Any, *arguments: Any, **options: Any) -> Any:
    if len(arguments) == 1 and type(arguments[0]) in (Symbol, Uniform):
        return arguments[0].converted(kind)
    return _summary(kind, *arguments, **options)


def _length(function: Any, log: Any) -> Any:
    if type(log) is not Unknown:
        return function(log)
    return log.slot.absent_length if log.length is None else log.length


def _summary(function: Any, *arguments: Any, **options: Any) -> Any:
    unknown = [each for each in arguments if type(each) is Unknown]
    return unknown[0].slot.absent if unknown else function(*arguments, **options)


@functools.cache
def lenient_builtins() -> dict[str, Builtin]:
    """Return versions of the built-ins that would force a placeholder to show its value."""
    specials: dict[Any, Any] = {float: _conversion, int: _conversion, len: _length}
    specials |= dict.fromkeys((sum, min, max, list, tuple, dict, sorted), _summary)
    return {each.__name__: Builtin(each, special) for each, special in specials.items()}
