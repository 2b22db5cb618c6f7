"""How α, ε and the temperature change. Each agent's own numbers are in its `SETTING` records."""

from typing import Any

import numpy as np

from fastrl._core.agent_state import Mind
from fastrl._core.jit.intrinsics import float_bits, times
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, prefetch_all

_DROPPED_BITS = 18  # which leaves 32 steps for each doubling
_STEPS = np.arange(0, 0x7F800000, 1 << _DROPPED_BITS, dtype=np.int32)  # up to infinity's bits
_ROOTS = np.sqrt(1 + _STEPS.view(np.float32).astype(float))
SETTLING_POWERS = 1 / (_ROOTS * np.sqrt(_ROOTS))  # unlike `pow`, the same on every machine
SETTLING_POWERS.flags.writeable = False


class Constant(Part):
    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        """Return the value now, for a table's `slot` that gets `visits` more visits by this use."""
        return setting.value

    def anticipate(self, mind: Mind, first: int, count: int) -> None:
        """Start loading what `value` will need for these slots."""

    def factors(self, setting: Any, value: float) -> tuple[float, float]:
        """Split a value into a factor that is the slot's own, and one that holds for all slots."""
        return 1.0, value

    def tick(self, setting: Any, episode_ended: bool) -> None:
        """Move on after a step."""


class Linear(Constant):
    """`value` moves by `rate`, between `low` and `high`. Rounding adds up to 1e-16 a tick."""

    per_episode: Const

    def tick(self, setting: Any, episode_ended: bool) -> None:
        if episode_ended or not self.per_episode:
            value = setting.value + setting.rate
            value = value if value > setting.low else setting.low
            setting.value = value if value < setting.high else setting.high


class Exponential(Constant):
    per_episode: Const

    def tick(self, setting: Any, episode_ended: bool) -> None:
        # One product a tick, where `pow` would cost more than the rest of the step. `high` is the
        # floor, or else a tiny number that keeps the value out of the slow subnormal range.
        if episode_ended or not self.per_episode:
            value = times(setting.value, setting.rate)
            setting.value = value if value > setting.high else setting.low


class Visits(Constant):
    counts: Span
    cells_per_slot: Const  # 1 to count pairs, or the number of actions to count states
    far: Const  # too large for the cache

    def anticipate(self, mind: Mind, first: int, count: int) -> None:
        if self.far:
            prefetch_all(self.counts, mind.table + first, count, 8)

    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        index = mind.table // self.cells_per_slot + slot
        count = self.counts[index] + 1.0
        self.counts[index] += visits
        return 1.0 / count if setting.rate == 1.0 else count**-setting.rate

    def factors(self, setting: Any, value: float) -> tuple[float, float]:
        return value, 1.0


class Settling(Visits):
    """(1 + x)^(−3/4), kept between `low` and `value`, where x grows by `rate` at each visit.

    `counts` holds x as float32, whose leading bits pick the power from `SETTLING_POWERS`. Two
    square roots instead would cost a population a third more time.
    """

    powers: Span

    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        count = self.counts[mind.table + slot]
        self.counts[mind.table + slot] = count + np.float32(setting.rate)
        value = self.powers[float_bits(count) >> _DROPPED_BITS]
        value = value if value > setting.low else setting.low
        return value if value < setting.value else setting.value

    def factors(self, setting: Any, value: float) -> tuple[float, float]:
        return (value, 1.0) if setting.rate else (1.0, value)
