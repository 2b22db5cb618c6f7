"""Finding out, by a few hundred random steps, what in an env is state."""

import random
import statistics
import time
from collections import Counter
from typing import Any, NamedTuple

from fastrl.recording._codec import Role, Slot
from fastrl.recording._player import Player, Step
from fastrl.recording._trace import Event
from fastrl.recording.plan import Plan
from fastrl.recording.programs import registers_in
from fastrl.recording.recording import Recording

_MOST_STEPS, _FIRST_EPISODE = 600, 100
_ENOUGH = (150, 0.05), (20, 2.0)  # of a slow env: so many steps, once they have taken so long
_EARLY = 25  # steps, by when a number whose value nearly every step needs is known for state


class Sample(NamedTuple):
    """Steps that were played straight through: the action, the position and what was seen."""

    steps: list[tuple[int, int, tuple[Any, ...]]]
    step_seconds: float
    reset_seconds: float
    episode_length: float


def play_through(player: Player, time_limit: int | None) -> Sample:
    """Play the env as it stands, with no placeholder, and let its snapshots see what varies."""
    choices, reset, start = random.Random(0), player.n_actions, time.perf_counter()
    steps: list[tuple[int, int, tuple[Any, ...]]] = []
    seconds: tuple[list[float], list[float]] = [], []
    action, age = reset, 0
    while len(steps) < _MOST_STEPS:
        position, before = choices.getrandbits(64), time.perf_counter()
        player.advance(action, position)
        seconds[action == reset].append(time.perf_counter() - before)
        _, mask, _, terminated, truncated = seen = player.result()[2:]
        steps.append((action, position, seen))
        age = 0 if action == reset else age + 1
        if terminated or truncated or age == time_limit or len(steps) == _FIRST_EPISODE:
            action = reset
        elif mask is None:
            action = choices.randrange(reset)
        else:
            action = choices.choice([index for index, legal in enumerate(mask) if legal])
        if any(len(steps) >= count and before - start > long for count, long in _ENOUGH):
            break
    typical = (statistics.median_low(each) for each in seconds)
    return Sample(steps, next(typical), next(typical), len(steps) / len(seconds[1]))


def play_restored(player: Player, start: tuple[bytes, list[float]], sample: Sample) -> Sample:
    """Return the sample as it goes when the env is restored from a snapshot before each step."""
    (state, registers), steps, is_over = start, [], True
    for action, position, _ in sample.steps:
        action = player.n_actions if is_over else action
        result = player.play(state, registers, action, position)
        state, registers, is_over = result[0], result[1], result[5] or result[6]
        steps.append((action, position, result[2:]))
    return sample._replace(steps=steps)


class Trial:
    """Records the sample, to see what becomes of each guess of the plan."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._n_steps = 0
        self._needed: Counter[Slot] = Counter()  # the steps that needed each one's very value
        self._read: set[Slot] = set()
        self._accumulated: set[Slot] = set()
        self._touched: set[Slot] = set()

    def run(self, sample: Sample) -> bool | None:
        """Return whether the plan stands, or None if the steps are not those of the sample."""
        recording, tree = self._recording, self._recording.tree
        state, registers = recording.start, recording.start_registers
        for count, (action, position, seen) in enumerate(sample.steps, 1):
            outcome = recording.record(state, registers, action, position)
            self._note(recording.last_step)  # type: ignore[arg-type]
            if outcome and outcome not in tree.python_reasons:
                result = tree.result(outcome, registers)
            else:
                result = recording.player.play(tree.states[state][0], registers, action, position)
            if result[2:] != seen:
                return None
            state, registers = tree.state_id(result[0], len(result[1])), result[1]
            if count == _EARLY and self._judge_registers(0.6):
                return False
            if not state:
                break
        return not (self._judge_registers(0.2) | self._judge_the_idle())

    def _note(self, step: Step) -> None:
        self._n_steps += 1
        self._touched |= step.touched
        if not (inputs := step.inputs):
            return
        needed = {inputs[index] for each in step.suspects for index in registers_in(each)}
        for kind, _, expression, _, _ in step.events:
            if kind >= Event.TEST:
                slots = {inputs[index] for index in registers_in(expression)}
                self._read |= slots
                needed |= slots if kind == Event.VALUE else set()
        self._needed.update(needed)
        if step.python_reason is None:
            self._read |= {inputs[index] for index in registers_in(step.reward)}
            for slot, update in zip(step.outputs, step.updates, strict=True):
                if isinstance(update, tuple) and len(update) == 3:
                    self._accumulated.add(slot)
        else:  # what became of them is not known
            self._accumulated.update(inputs)

    def _slots(self, *roles: Role) -> list[Slot]:
        return [slot for slot in self._recording.player.snapshots.slots if slot.role in roles]

    def _judge_registers(self, share: float) -> bool:
        """A register is no use if this share of steps need its value, or if it does not fit one."""
        useless = [
            slot
            for slot in self._slots(Role.REGISTER, Role.COUNTED)
            if self._needed[slot] >= share * self._n_steps or slot.is_misfit
        ]
        for slot in useless:
            self._recording.plan.move_on(slot)
        return bool(useless)

    def _judge_the_idle(self) -> bool:
        """What is only ever set, and what no step adds to, is no counter and no log."""
        plan: Plan = self._recording.plan
        idle = [
            slot
            for slot in self._slots(Role.REGISTER)
            if slot not in self._accumulated and (slot in self._read or not slot.in_baseline)
        ] + [
            slot
            for slot in self._slots(Role.HIDDEN)
            if slot not in self._touched and slot.varies_as != "number" and not slot.write_only
        ]
        idle = [slot for slot in idle if slot.key not in plan.found_late]
        plan.roles |= {slot.key: Role.STATE for slot in idle}
        return bool(idle)
