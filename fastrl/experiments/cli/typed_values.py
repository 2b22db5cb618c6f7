"""Reading what people type on the command line. What could mean two things is refused."""

import ast
import inspect
import os
import re
from typing import Any

import gymnasium as gym
from gymnasium.envs import registration

from fastrl._common import checks
from fastrl.agents.allowed import Allowed
from fastrl.agents.options import Option, options_of
from fastrl.agents.populations import comparable_classes

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "n", "off"), False)
BOUNDS = "low", "high"  # keys of --set that go to the features of --bins; each value is a list
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+(\.\d*)?|(\.\d{3})+(,\d+)?)")
_PADDED = re.compile(r",0\d")  # as in 1,000 and 0,05: nobody lists a number so


def agent_options() -> dict[str, dict[str, Option[Any]]]:
    """Return each option's declarations, by its name and then by the agents that have it."""
    found: dict[str, dict[str, Option[Any]]] = {}
    for agent, cls in comparable_classes().items():
        for name, option in options_of(cls).items():
            found.setdefault(name, {})[agent] = option
    return found


def _allowed(name: str) -> Allowed:
    return next((option.allowed for option in agent_options().get(name, {}).values()), Allowed())


def number(text: str) -> float:
    """Read a number. What is whole and typed with no point, such as 4 or 1e3, is an `int`."""
    try:
        value = float(text)
    except ValueError:
        advice = ": write it with no comma, as 0.5 or 1000" if "," in text else ""
        raise ValueError(f"expected a number, got {text!r}{advice}") from None
    return int(value) if "." not in text and value.is_integer() and abs(value) < 2**53 else value


def count(text: str, least: int = 1) -> int:
    """Read a whole number. 100.000 is refused, as it may stand for 100000."""
    try:
        if not _THOUSANDS.fullmatch(text):
            return checks.count("it", int(text) if text.isdecimal() else float(text), least)
    except ValueError:
        pass
    raise ValueError(
        f"expected a whole number from {least}, such as 1000, 1_000 or 1e3, got {text!r}"
    )


def numbers(name: str, text: str) -> list[float]:
    """Read the values of an agent's option, with commas between them."""
    _require_no_stray_comma(text, whole=_allowed(name).whole)
    return [number(part) for part in text.removesuffix(",").split(",")]


def agent_values(name: str, text: str) -> list[Any]:
    """Read `--set`: one value, or several with commas between them, bare or in brackets."""
    bracketed, allowed = text.startswith(("[", "(")), _allowed(name)
    always_list = allowed.ndim > 0 and not allowed.per_agent  # as hidden is; initial_q may be one
    if name in BOUNDS or always_list or (allowed.ndim and bracketed):
        value = _value(text)
        return [[value] if always_list and type(value) is int else value]
    if bracketed:
        text = text[1:-1] if text.endswith(("]", ")")) else text
    else:
        _require_no_stray_comma(text, whole=_allowed(name).whole)
    return [_value(part.strip()) for part in text.removesuffix(",").split(",")]


def env_value(text: str, usual: Any) -> Any:
    """Read `--env`, for an option whose `usual` value is known, or else is None."""
    value = _value(text)
    if isinstance(usual, bool):
        if value is not None and value not in (True, False):
            raise ValueError(f"expected true or false (yes or no, on or off, 1 or 0), got {text!r}")
        return value if value is None else bool(value)
    if isinstance(usual, str) and isinstance(value, bool) and text.lower() not in ("true", "false"):
        return text  # as in axis=y
    if "," in text and not text.startswith(("[", "(", "{", "'", '"')):
        if isinstance(usual, int | float):
            return number(text)
        if not isinstance(usual, str | list | tuple):
            _require_no_stray_comma(text, whole=False)
    return os.path.expanduser(text) if text.startswith("~") else value


def seconds(text: str) -> float:
    if not 0 <= (value := number(text)) <= 3600:
        raise ValueError(f"expected from 0 to 3600 seconds, got {text!r}")
    return value


def usual_env_values(maker: Any) -> dict[str, Any]:
    """Return the defaults of an env's options, or else values of their annotated types.

    `maker` is a class, a function or a Gymnasium id, whose module has been imported.
    """
    registered = {}
    if isinstance(maker, str):
        space, name, version = registration.parse_env_id(maker.rpartition(":")[2])
        version = registration.find_highest_version(space, name) if version is None else version
        spec = gym.spec(registration.get_env_id(space, name, version))
        maker, registered = spec.entry_point, spec.kwargs
        maker = registration.load_env_creator(maker) if isinstance(maker, str) else maker
    makers = [base.__init__ for base in maker.__mro__] if isinstance(maker, type) else [maker]  # type: ignore[misc]
    usual = {}
    for function in [*reversed(makers), gym.make]:
        for key, parameter in inspect.signature(function).parameters.items():
            if parameter.default is not None and parameter.default is not parameter.empty:
                usual[key] = parameter.default
            elif example := _example(parameter.annotation):
                usual[key] = example
    return usual | {key: value for key, value in registered.items() if value is not None}


def _example(annotation: Any) -> Any:
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    kind = re.sub(r"typing\.Optional|None|[][| ]", "", text)
    return {"bool": True, "int": 1, "float": 1.0, "str": "text"}.get(kind)


def _value(text: str) -> Any:
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if text.lower() in ("none", "null"):
        return None
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return number(text) if isinstance(value, float) and not text.startswith("(") else value


def _require_no_stray_comma(text: str, whole: bool) -> None:
    if "," not in text:
        return
    if _THOUSANDS.fullmatch(text):
        one = text.replace(",", "") if text.rfind(",") < text.rfind(".") or "." not in text else ""
        one = one or text.replace(".", "").replace(",", ".")
    elif _DECIMAL_COMMA.fullmatch(text) and not whole:
        one = text.replace(",", ".")
    elif _PADDED.search(text):
        raise ValueError(f"write each number in {text!r} with no comma in it, as 0.05 or 1000")
    else:
        return
    raise ValueError(
        f"write {text!r} as {one} if it is one number; several go in brackets after =, "
        "or with spaces after a flag"
    )
