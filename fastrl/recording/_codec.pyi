from enum import IntEnum
from typing import Any

MOST_REGISTERS: int

class Role(IntEnum):
    STATE = 0
    VALUE = 1
    REGISTER = 2
    COUNTED = 3
    HIDDEN = 4

class Slot:
    owner: type
    name: str
    label: str
    key: tuple[type, str]
    role: Role
    write_only: bool
    in_baseline: bool
    is_misfit: bool
    varies_as: str | None

class Codec:
    constants: list[Any]
    slots: list[Slot]
    newly_varying: list[Slot]
    register_slots: list[Slot]
    def slot(self, owner: type, name: str) -> Slot: ...
    def admit(self, slot: Slot) -> None: ...
    def constant(self, value: Any) -> int: ...
    def encode(self, value: Any) -> bytes: ...
    def decode(self, data: bytes) -> Any: ...
