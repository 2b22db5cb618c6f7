"""Declaring an agent's options.

An option is one annotated class attribute::

    class NStepSarsa(TabularAgent):
        n: Option[ArrayLike] = Option(
            default=4, allowed=Range(1, 2**20, whole=True), doc="Rewards before it bootstraps."
        )

The constructor's keyword and its static type, the check, the attribute, the docstring's entry, the
saved value, the place in sweeps and the command-line flag all come from that.
"""

import copy
import difflib
import inspect
import textwrap
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

import numpy as np

from fastrl.agents.allowed import Allowed
from fastrl.agents.schedules import Scheduled

Given = TypeVar("Given")
REQUIRED = inspect.Parameter.empty

_ANYTHING = Allowed()
_RAISES = """
Raises:
    TypeError: If an option is unknown or of the wrong type, or a space is unsuitable.
    ValueError: If an option is out of range, or has the wrong shape.
    MemoryError: If the agent would not fit in the memory that is available.
"""


class Option(Generic[Given]):
    """A keyword of an agent's constructor, of type `Given`, and the attribute that reads it back.

    Only an option that is `Scheduled` can be assigned to.

    Args:
        default: If it is None, None is allowed, and the `doc` should say what that means.
        allowed: The values that it takes.
        doc: What it means. The allowed values and the default are added to this.
        sweepable: Whether a sweep may be given it.
        kw_only: False for the two spaces, which come first.
    """

    def __init__(
        self,
        *,
        default: Any = REQUIRED,
        allowed: Allowed = _ANYTHING,
        doc: str,
        sweepable: bool = True,
        kw_only: bool = True,
    ) -> None:
        self.default, self.allowed, self.doc = default, allowed, doc
        self.sweepable, self.kw_only, self.takes_none = sweepable, kw_only, default is None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with another `default` or `doc`, for a subclass to declare."""
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def describe(self) -> str:
        """Return the option's whole documentation."""
        shown = self.default is not None and self.default is not REQUIRED
        default = f"The default is `{self.default!r}`." if shown else ""
        return " ".join(filter(None, (self.doc, self.allowed.describe(), default)))

    def checked(self, owner: str, value: Any, n_agents: int | None) -> Any:
        """Return a value as the agent keeps it, or raise an error that names the option."""
        if value is None and self.takes_none:
            return None
        return self.allowed.checked(f"{owner}: {self.name}", value, n_agents)

    def read(self, agent: Any) -> Any:
        return agent._options[self.name]

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.__doc__ = name, textwrap.fill(self.doc, 76)

    @overload
    def __get__(self, agent: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, agent: object, owner: Any = None) -> Any: ...
    def __get__(self, agent: Any, owner: Any = None) -> Any:
        return self if agent is None else self.read(agent)

    def __set__(self, agent: Any, value: Given) -> None:
        options = getattr(agent, "_options", {})
        if isinstance(self.allowed, Scheduled) and self.name in options:
            agent._reschedule(self.name, value)
        # A user's subclass may store the value that it has just passed to the constructor.
        elif self.name not in options or not np.array_equal(options[self.name], value):  # type: ignore[arg-type]
            raise AttributeError(
                f"{self.name} is an option, fixed when a {type(agent).__name__} is built"
            )


class SpaceArgument(Option[Any]):
    """`observation_space` or `action_space`. It reads back as a Gymnasium space."""

    def read(self, agent: Any) -> Any:
        return (agent._actions if self.name == "action_space" else agent._observations).gym


@dataclass_transform(
    kw_only_default=True, eq_default=False, field_specifiers=(Option, SpaceArgument)
)
class Configurable:
    """Collects the `Option` attributes of each subclass, for its signature and its docstring.

    Type checkers take every annotated attribute of a subclass for a keyword of its constructor,
    so annotate any other as a `ClassVar`.
    """

    _declared: ClassVar[dict[str, Option[Any]]]  # the keyword options, the class's own first

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        found: dict[str, Option[Any]] = {}
        for base in cls.__mro__:
            for name, member in vars(base).items():
                if isinstance(member, Option):
                    found.setdefault(name, member)
        cls._declared = {name: option for name, option in found.items() if option.kw_only}

        # `AgentMemory`'s constructor takes **options. Any other one shows its own signature.
        written = next(base for base in cls.__mro__ if "__init__" in vars(base))
        generic = Configurable in written.__bases__
        cls.__signature__ = _signature(found) if generic else None  # type: ignore[attr-defined]
        if cls.__doc__ and cls.__module__.startswith("fastrl."):
            named = [found[name] for name in inspect.signature(cls).parameters if name in found]
            cls.__doc__ = _with_arguments(cls.__doc__, named)

    @classmethod
    def _checked_options(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value of every keyword option, whether `given` or left to its default."""
        owner, declared = cls.__name__, cls._declared
        if unknown := given.keys() - declared.keys():
            meant = difflib.get_close_matches(min(unknown), declared, 1)
            advice = f"; did you mean {meant[0]}?" if meant else ""
            raise TypeError(f"{owner} got an unexpected keyword argument {min(unknown)!r}{advice}")
        n_agents = declared["n_agents"].checked(owner, given.get("n_agents"), None)
        if missing := [n for n in declared if declared[n].default is REQUIRED and n not in given]:
            raise TypeError(f"{owner} needs {missing[0]}=")
        return {
            name: option.checked(owner, given.get(name, option.default), n_agents)
            for name, option in declared.items()
        }


def options_of(cls: type[Configurable]) -> Mapping[str, Option[Any]]:
    """Return the keyword options of an agent class, by name."""
    return cls._declared


def _signature(options: dict[str, Option[Any]]) -> inspect.Signature:
    kinds = inspect.Parameter
    spaces = ["observation_space", "action_space"]
    parameters = [inspect.Parameter(name, kinds.POSITIONAL_OR_KEYWORD) for name in spaces]
    parameters += [
        inspect.Parameter(name, kinds.KEYWORD_ONLY, default=option.default)
        for name, option in options.items()
        if option.kw_only
    ]
    return inspect.Signature(parameters)


def _with_arguments(doc: str, options: list[Option[Any]]) -> str:
    """Add the options to a docstring, which may end with an `Args:` section of its own."""
    doc = inspect.cleandoc(doc)
    entries = (
        textwrap.fill(
            f"{option.name}: {option.describe()}",
            88,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
            break_on_hyphens=False,
        )
        for option in options
    )
    return "\n".join([doc if "\nArgs:" in doc else f"{doc}\n\nArgs:", *entries, _RAISES])
