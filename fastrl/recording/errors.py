"""Why a recording cannot go on as it is."""

from typing import Any

from fastrl._common.gym_audit import NotCompilable


def refusal(cause: str) -> NotCompilable:
    return NotCompilable(f"fastrl.compile cannot record this env: {cause}")


def cannot_hold(slot: Any, cause: str) -> NotCompilable:
    """Return the refusal of state that no snapshot can hold."""
    return refusal(f"{slot or 'its state'} cannot be saved and restored, as {cause}")


class WrongRole(BaseException):
    """A slot was taken for something that it is not. No `except Exception` in an env stops this.

    `finding` is "read" or "length" for a log, "shared" for a log that is also something else, and
    "constant" or "opaque" for what was thought never to change.
    """

    def __init__(self, slot: Any, finding: str) -> None:
        self.slot, self.finding = slot, finding


class Outdated(NotCompilable):
    """The recording rested on a wrong guess. That is mended, so the call can be made again."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}, so the steps so far may have been wrong. This compiled env now "
            "allows for it: train a new agent on it. A run with no callback starts over by itself"
        )
