"""Keeping players off one another's random streams."""

import numpy as np

from fastrl._core.agent_state import RandomStream
from fastrl._core.jit.compiler import kernel, rule
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span
from fastrl._core.random import draw, restart

_NEARBY_DRAWS = 4096


class Streams(Part):
    """The random streams of one seat, of an earlier one, and room to work in."""

    own: Span[RandomStream]
    earlier: Span[RandomStream]
    spare: Span[RandomStream]


@kernel
def part_streams(streams: Streams, salt: int) -> None:
    """Move each stream that is the earlier seat's, give or take some draws, to a new one."""
    for index in range(len(streams.own)):
        own, earlier = streams.own[index], streams.earlier[index]
        lag = int(np.int64(own.rng_counter - earlier.rng_counter))
        if abs(lag) <= _NEARBY_DRAWS:
            behind, ahead = (earlier, own) if lag > 0 else (own, earlier)
            if _leads_to(behind, ahead, abs(lag), streams.spare):
                restart(own, (own.rng_a ^ own.rng_c) + np.uint64(salt))


@rule
def _leads_to(
    behind: RandomStream, ahead: RandomStream, draws: int, spare: Span[RandomStream]
) -> bool:
    spare[0] = behind
    for _ in range(draws):
        draw(spare[0])
    return bool(spare[0].rng_a == ahead.rng_a and spare[0].rng_c == ahead.rng_c)
