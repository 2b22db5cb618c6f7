"""How α, ε and the temperature change. An agent's own numbers are in its `SCHEDULE_STATE`s."""

import numpy as np

from fastrl._core.agent_state import AgentState, ScheduleState
from fastrl._core.jit.intrinsics import float_bits, mul_no_fma, rounded_like
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, prefetch_all

_DROPPED_BITS = 18  # which leaves 32 steps for each doubling
_STEPS = np.arange(0, 0x7F800000, 1 << _DROPPED_BITS, dtype=np.int32)  # up to infinity's bits
_ROOTS = np.sqrt(1 + _STEPS.view(np.float32).astype(float))
SETTLING_POWERS = 1 / (_ROOTS * np.sqrt(_ROOTS))  # unlike `pow`, the same on every machine
SETTLING_POWERS.flags.writeable = False


class Schedule(Part):
    """A value over time. Without overrides it never changes."""

    def value(self, agent: AgentState, schedule: ScheduleState, slot: int, visits: int) -> float:
        """Return the value now, for a table's `slot` that gets `visits` more visits by this use."""
        return schedule.value

    def prefetch(self, agent: AgentState, first: int, count: int) -> None:
        """Start loading what `value` will need for these slots."""

    def factors(self, schedule: ScheduleState, value: float) -> tuple[float, float]:
        """Split a value into a factor that is the slot's own, and one that holds for all slots."""
        return 1.0, value

    def tick(self, schedule: ScheduleState, episode_ended: bool) -> None:
        """Move on after a step."""


class Linear(Schedule):
    """`value` moves by `rate`, between `low` and `high`. Rounding adds up to 1e-16 a tick."""

    per_episode: Const

    def tick(self, schedule: ScheduleState, episode_ended: bool) -> None:
        if episode_ended or not self.per_episode:
            value = schedule.value + schedule.rate
            value = value if value > schedule.low else schedule.low
            schedule.value = value if value < schedule.high else schedule.high


class Exponential(Schedule):
    per_episode: Const

    def tick(self, schedule: ScheduleState, episode_ended: bool) -> None:
        # One product a tick, where `pow` would cost more than the rest of the step. `high` is the
        # floor, or else a tiny number that keeps the value out of the slow subnormal range.
        if episode_ended or not self.per_episode:
            value = mul_no_fma(schedule.value, schedule.rate)
            schedule.value = value if value > schedule.high else schedule.low


class Visits(Schedule):
    counts: Span[float]
    cells_per_slot: Const  # 1 to count pairs, or the number of actions to count states
    far: Const  # too large for the cache

    def prefetch(self, agent: AgentState, first: int, count: int) -> None:
        if self.far:
            prefetch_all(self.counts, agent.table + first, count, 8)

    def value(self, agent: AgentState, schedule: ScheduleState, slot: int, visits: int) -> float:
        index = agent.table // self.cells_per_slot + slot
        count = self.counts[index] + 1.0
        self.counts[index] += visits
        return 1.0 / count if schedule.rate == 1.0 else count**-schedule.rate

    def factors(self, schedule: ScheduleState, value: float) -> tuple[float, float]:
        return value, 1.0


class Settling(Visits):
    """(1 + x)^(−3/4), kept between `low` and `value`, where x grows by `rate` at each visit.

    `counts` holds x as float32, whose leading bits pick the power from `SETTLING_POWERS`. Two
    square roots instead would cost a population a third more time.
    """

    powers: Span[float]

    def value(self, agent: AgentState, schedule: ScheduleState, slot: int, visits: int) -> float:
        count = self.counts[agent.table + slot]
        self.counts[agent.table + slot] = count + rounded_like(self.counts, schedule.rate)
        value = self.powers[float_bits(count) >> _DROPPED_BITS]
        value = value if value > schedule.low else schedule.low
        return value if value < schedule.value else schedule.value

    def factors(self, schedule: ScheduleState, value: float) -> tuple[float, float]:
        return (value, 1.0) if schedule.rate else (1.0, value)
