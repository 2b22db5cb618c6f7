"""How α, ε and the temperature change. Each agent's own numbers are in its `SETTING` records."""

from typing import Any

from fastrl._core.instructions import times
from fastrl._core.mind import Mind
from fastrl._core.parts import Const, Part
from fastrl._core.spans import Span


class Constant(Part):
    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        """Return the value now, for a table's `slot` that gets `visits` more visits by this use."""
        return setting.value

    def tick(self, setting: Any, episode_ended: bool) -> None:
        """Move on after a step."""


class Linear(Constant):
    per_episode: Const

    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        time = float(mind.episodes if self.per_episode else mind.steps)
        return setting.value + times(setting.rate, time) if time < setting.span else setting.end


class Exponential(Constant):
    per_episode: Const

    def tick(self, setting: Any, episode_ended: bool) -> None:
        # One product a tick, where `pow` would cost more than the rest of the step. `span` is the
        # floor, or else a tiny number that keeps the value out of the slow subnormal range.
        if episode_ended or not self.per_episode:
            value = times(setting.value, setting.rate)
            setting.value = value if value > setting.span else setting.end


class Visits(Constant):
    counts: Span
    cells_per_slot: Const  # 1 to count pairs, or the number of actions to count states

    def value(self, mind: Mind, setting: Any, slot: int, visits: int) -> float:
        index = mind.table // self.cells_per_slot + slot
        count = self.counts[index] + 1.0
        self.counts[index] += visits
        return 1.0 / count if setting.rate == 1.0 else count**-setting.rate
