"""The option `table`, and how each kind of table reads a space."""

from typing import Any, Literal

from fastrl.agents.options import Option
from fastrl.spaces.keyed import any_space
from fastrl.spaces.space import FLOAT_ADVICE, ExactSpace, Space

Kind = Literal["auto", "dense", "sparse"]


class TableKind(Option[Kind]):
    """The option `table`, which people also try to assign values to."""

    def __set__(self, agent: Any, value: Kind) -> None:
        if not isinstance(value, str):
            raise AttributeError(f"{type(agent).__name__}: table is an option; did you mean q?")
        super().__set__(agent, value)


def reader_for(space: Any, kind: Kind) -> Space:
    """Return the reader of a table without features: numbered, exact vectors, or by key."""
    if kind == "dense":
        if space is None:
            raise TypeError('observation_space=None needs a sparse table, not table="dense"')
        return Space(space, "observation", as_vector=False)
    reader = any_space(space)
    if reader.continuous and kind == "auto":  # a row for each float is seldom what is wanted
        raise ValueError(f"observation_space {space} is not finite{FLOAT_ADVICE}")
    return ExactSpace(space) if reader.as_vector else reader
