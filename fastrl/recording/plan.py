"""The guesses that make a recording small, and how each is given up when it proves wrong.

A wrong guess costs a fresh start, and never changes a result.
"""

from fastrl.recording._codec import Role, Slot
from fastrl.recording.errors import WrongRole, refusal
from fastrl.recording.patches import CLOCK

_GIVEN_UP_AT = {Role.HIDDEN: 0, Role.COUNTED: 0, Role.REGISTER: 1}
SIMPLEST = 3  # when uniform draws have none either


class Plan:
    """A number that varies is first taken for a register, and a container for a log."""

    def __init__(self, write_only: set[str], hides_numbers: bool) -> None:
        self.roles: dict[tuple[type, str], Role] = {}
        self.found_late: set[tuple[type, str]] = set()  # so calibration cannot judge them
        self.simplifications = 0  # each does without one kind of placeholder
        self.shares_resets = self.merges_loops = True
        self.rebuilds_sets = False  # before every step, as their order matters
        self._write_only = write_only
        self._for_numbers = Role.HIDDEN, Role.REGISTER
        self._for_numbers = self._for_numbers if hides_numbers else self._for_numbers[::-1]
        self._tried: set[tuple[tuple[type, str], Role]] = set()

    def assign(self, slot: Slot) -> None:
        slot.write_only = (
            slot.owner is not dict and slot.name in self._write_only and slot.key not in self.roles
        )
        role = self.roles.get(slot.key, Role.HIDDEN if slot.write_only else Role.STATE)
        slot.role = Role.STATE if self.simplifications > _GIVEN_UP_AT.get(role, SIMPLEST) else role

    def adopt(self, slots: list[Slot]) -> list[Slot]:
        """Give a first guess to those of the varying slots that have none, and return them."""
        new = [
            slot
            for slot in dict.fromkeys(slots)
            if slot.varies_as != "other" and slot.key not in self.roles and not slot.write_only
        ]
        for slot in new:
            self.move_on(slot)
        return new

    def move_on(self, slot: Slot, *roles: Role) -> None:
        """Give a slot the first of these roles that it has not had; by default, of its kind's."""
        self._tried.add((slot.key, slot.role))
        roles = roles or (self._for_numbers if slot.varies_as == "number" else (Role.HIDDEN,))
        untried = (role for role in roles if (slot.key, role) not in self._tried)
        self.roles[slot.key] = next(untried, Role.STATE)

    def correct(self, error: WrongRole) -> str:
        """Learn from a slot's being what it was not taken for, and say what was found."""
        slot = error.slot
        if slot is CLOCK:
            raise refusal("it reads the clock, so the same step need not give the same result")
        if error.finding == "constant":
            return f"{slot} changes, though it is large and had not for long"
        if error.finding == "opaque":
            if self.roles.get(slot.key) == Role.VALUE:
                raise refusal(f"{slot} changes in a way that cannot be undone")
            self.roles[slot.key] = Role.VALUE
            return f"{slot} changes, though it had not for long"
        if slot.role == Role.STATE:  # the env has kept a placeholder from an earlier plan
            raise refusal(f"it keeps {slot} somewhere outside itself, and reads it back")
        if error.finding == "length" and slot.varies_as == "container":
            self.move_on(slot, Role.COUNTED)
        else:
            self.move_on(slot)
        return f"{slot} was taken for a log, but the env reads it"

    def simplify(self) -> bool:
        """Do without some placeholders, as the env can tell them from the real thing."""
        could = self.simplifications < SIMPLEST
        self.simplifications += could
        return could
