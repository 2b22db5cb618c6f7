"""Every way that one step of a recorded env can go, with its probability."""

import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from fastrl._core.envs.recorded import MOST_REPEATS
from fastrl.recording._trace import Event
from fastrl.recording.cuts import ALL
from fastrl.recording.recording import Recording

NEGLIGIBLE = 1e-13  # a path of draws that is less likely, as by a rounding error, is left out
_LOOP_TOLERANCE = 1e-12  # the chance of more passes of a rejection loop than have been tried
_DEEPEST = 300

Chances = dict[int, float]
"""By outcome. While a subtree is being summed, a negative key is a way back to that branch."""


class Unlistable(ValueError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"MDP.from_env cannot list this env's outcomes: {cause}")


class Branches:
    """Records whatever is missing, in at most `most_steps` steps.

    `asked` collects all that has been asked of the registers, as (event kind, expression).
    """

    def __init__(self, recording: Recording, most_steps: int) -> None:
        self._recording, self._tree = recording, recording.tree
        self.asked: set[tuple[int, Any]] = set()
        self._asked_under: dict[int, list[tuple[int, Any]]] = defaultdict(list)  # by first link
        self._known: dict[tuple[Any, ...], Chances] = {}
        self._positions, self._most_steps = itertools.count(1), most_steps

    def chances(self, state: int, registers: list[float], action: int) -> Chances:
        self._step = state, registers, action
        link = self._tree.link(state + action)
        if link <= 0 and link not in self._asked_under:
            self._require_few_paths()
        link = self._tree.link(state + action)
        if link > 0 and link not in self._tree.python_reasons:
            return {link: 1.0}
        if (found := self._known.get(self._key(link))) is None:
            self._questions = self._asked_under[link]
            found = self._below(state + action, 0, {}, 1.0, 0)
            self._known[self._key(link)] = found
        return found

    def answers(self, questions: Any, registers: list[float]) -> tuple[float, ...]:
        return tuple(self._tree.evaluate(expression, registers) for _, expression in questions)

    def _key(self, link: int) -> tuple[Any, ...]:
        return link, *self.answers(self._asked_under[link], self._step[1])

    def _record(self, ranges: dict[int, tuple[int, int]]) -> None:
        position = next(self._positions)
        if position > self._most_steps or self._tree.is_full:
            raise Unlistable(f"they take more than {position - 1:,} steps to find")
        self._recording.record(*self._step, position * 0x2545F4914F6CDD1D % 2**64, _script(ranges))

    def _require_few_paths(self) -> None:
        """If the paths that chance takes are each very unlikely, there are very many."""
        for _ in range(5):
            self._record({})
            events = self._recording.last_step.events  # type: ignore[union-attr]
            repeated = {n for first, again in self._tree.repeated for n in range(first, again)}
            even = (e[2] for n, e in enumerate(events) if e[0] == Event.EVEN and n not in repeated)
            if (count := math.prod(even)) <= self._most_steps:
                return
        what = "reset" if self._step[2] == self._recording.player.n_actions else "a step"
        raise Unlistable(f"{what} can go in about 10^{math.log10(count):.0f} ways")

    def _below(
        self, place: int, draw: int, ranges: dict[int, tuple[int, int]], chance: float, depth: int
    ) -> Chances:
        """Sum the subtree at a place that draws in these `ranges` reach, with that `chance`."""
        tree = self._tree
        if depth > _DEEPEST:
            raise Unlistable(f"a step draws more than {_DEEPEST} times")
        if not tree.link(place):
            self._record(ranges)
        if (link := tree.link(place)) in tree.python_reasons:
            raise Unlistable(f"a step has {tree.python_reasons[link]}")
        if link == 0:
            raise Unlistable(f"they take more than {tree.most_bytes >> 20:,} MiB")
        if link > 0:
            return {link: 1.0}
        (first, skip), question = tree.branch(link), tree.questions[-link]
        if question is None:
            self._rejected = _script(ranges)
            return {tree.link(first): 1.0}
        kind, argument = question
        if kind >= Event.TEST:
            if question not in self._questions:
                self._questions.append(question)
                self.asked.add(question)
            answer = tree.evaluate(argument, self._step[1])
            if kind == Event.VALUE and tree.place_of_value(link, answer) < 0:
                self._record(ranges)
            child = (
                tree.place_of_value(link, answer) if kind == Event.VALUE else first + int(answer)
            )
            if child < 0:
                raise Unlistable(f"they take more than {tree.most_bytes >> 20:,} MiB")
            return self._below(child, draw, ranges, chance, depth + 1)

        draw += skip
        total: Chances = defaultdict(float)
        for child, share, within in _children(kind, argument, ranges.get(draw, (0, ALL))):
            if share * chance >= NEGLIGIBLE:
                below = self._below(
                    first + child, draw, ranges | {draw: within}, share * chance, depth + 1
                )
                for outcome, part in below.items():
                    total[outcome] += share * part
                if link in below:
                    rejected = self._rejected
        if again := total.pop(link, 0):
            self._require_endless(rejected, draw, again)
            accepted = sum(total.values())
            return {outcome: part / accepted for outcome, part in total.items()}
        return total

    def _require_endless(self, script: list[int], start: int, again: float) -> None:
        """Try a rejection loop for as many passes as have any weight."""
        passes = math.ceil(math.log(_LOOP_TOLERANCE) / math.log(min(again, 0.9999)))
        state, registers, action = self._step
        call = self._tree.states[state][0], registers, action, 0
        longer = script[:start] + script[start:] * passes
        if passes > MOST_REPEATS and not self._recording.makes_no_difference(
            call, longer, script[:start]
        ):
            raise Unlistable(f"a loop that rejects {again:.0%} of its draws gives up too soon")


def _children(kind: int, argument: Any, known: tuple[int, int]) -> list[Any]:
    """Return each child that a draw in a `known` range can reach, its share, and its own range."""
    if kind == Event.EVEN:
        return [
            (n, 1 / argument, (ALL * n // argument, ALL * (n + 1) // argument))
            for n in range(argument)
        ]
    edges = np.clip([0, *np.frombuffer(argument, np.int64).tolist(), ALL], *known).tolist()
    width = known[1] - known[0]
    return [
        (n, (b - a) / width, (a, b)) for n, (a, b) in enumerate(itertools.pairwise(edges)) if b > a
    ]


def _script(ranges: dict[int, tuple[int, int]]) -> list[int]:
    middles = (sum(ranges.get(draw, (0, ALL))) // 2 for draw in range(max(ranges, default=-1) + 1))
    return [middle << 11 for middle in middles]
