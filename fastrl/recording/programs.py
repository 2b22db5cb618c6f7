"""Turning expressions over the registers into what `_core.envs.recorded` runs."""

import math
from typing import Any, NamedTuple

from fastrl._core.envs.recorded import CONSTANT, FIRST_REGISTER, RESULT, Operation
from fastrl.recording._codec import MOST_REGISTERS
from fastrl.recording.placeholders import REGISTER, Expression

_FIRST_STAGED = FIRST_REGISTER + MOST_REGISTERS
_FIRST_SCRATCH = _FIRST_STAGED + MOST_REGISTERS


class Instruction(NamedTuple):
    operation: int
    target: int
    left: int
    right: int
    constant: float


def program_for(result: Expression | None, updates: tuple[Expression, ...]) -> list[Instruction]:
    """Compute a `result`, and give register i the value `updates[i]`, all from the old values."""
    program: list[Instruction] = []
    if result is not None:
        _compute(result, RESULT, _FIRST_SCRATCH, program)
    changed = [index for index, each in enumerate(updates) if each != (REGISTER, index)]
    staged = [i for i in changed if any(i in registers_in(updates[j]) for j in changed if j > i)]
    for index in changed:
        first = _FIRST_STAGED if index in staged else FIRST_REGISTER
        _compute(updates[index], first + index, _FIRST_SCRATCH, program)
    copy = Operation.COPY.value
    return program + [
        Instruction(copy, FIRST_REGISTER + i, _FIRST_STAGED + i, 0, 0) for i in staged
    ]


def registers_in(expression: Expression | None) -> set[int]:
    if not isinstance(expression, tuple):
        return set()
    if expression[0] == REGISTER:
        return {expression[1]}
    return registers_in(expression[1]) | registers_in(expression[2])


def as_interval(test: Any) -> tuple[int, float, float, float] | None:
    """Return (place, addend, low, high) if a test asks whether a register plus so much is in range.

    That is what a step counter's test is, and it needs no program.
    """
    operation, left, right = test
    is_upper = isinstance(right, float)
    number, bound, addend = (left, right, 0.0) if is_upper else (right, left, 0.0)
    if not (isinstance(bound, float) and math.isfinite(bound)):
        return None
    if number[0] in (Operation.ADD, Operation.SUBTRACT) and isinstance(number[2], float):
        number, addend = number[1], number[2] if number[0] == Operation.ADD else -number[2]
    if number[0] != REGISTER:
        return None
    far = -math.inf if is_upper else math.inf
    near = math.nextafter(bound, far) if operation == Operation.LESS else bound
    low, high = sorted((near, near if operation == Operation.EQUAL else far))
    return FIRST_REGISTER + number[1], addend, low, high


def _compute(expression: Expression, target: int, scratch: int, program: list[Instruction]) -> None:
    is_leaf = isinstance(expression, float) or expression[0] == REGISTER
    operation, *operands = (Operation.COPY.value, expression) if is_leaf else expression  # type: ignore[misc]
    places, constant = [CONSTANT, CONSTANT], 0.0
    for side, operand in enumerate(operands):
        if isinstance(operand, float):
            constant = operand
        elif operand[0] == REGISTER:
            places[side] = FIRST_REGISTER + operand[1]
        else:
            _compute(operand, scratch, scratch, program)
            places[side], scratch = scratch, scratch + 1
    program.append(Instruction(operation, target, places[0], places[1], constant))
