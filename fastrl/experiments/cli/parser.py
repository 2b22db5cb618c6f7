"""The arguments of the `fastrl` command."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym

from fastrl import __version__
from fastrl.agents.options import Option
from fastrl.agents.populations import comparable_classes
from fastrl.backends.select import BACKENDS
from fastrl.experiments.cli import commands, typed_values, watching

# The order of flags is the order of a sweep's settings, by which a checkpoint knows its sweep. So
# these keep theirs for good. The flag of any other option follows them, and needs no entry here.
_FIRST_FLAGS = (
    *("alpha", "gamma", "epsilon", "temperature", "lam", "n", "planning_steps", "initial_q"),
    *("learning_rate", "actor_learning_rate", "entropy"),
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A mistake gets one line on standard error."""
    given = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"fastrl: {message}", file=sys.stderr)
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            given.command(given)
        except KeyboardInterrupt:
            print("fastrl: interrupted", file=sys.stderr)
            return 130
        except (
            ValueError,
            TypeError,
            OSError,
            MemoryError,
            RuntimeError,
            gym.error.Error,
        ) as error:
            print("fastrl: error:", *str(error).split(), file=sys.stderr)
            return 2
    return 0


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # or -1e3 is taken for a flag

    def error(self, message: str) -> Any:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastrl", description="Temporal-difference learning at compiled speed.")
    parser.add_argument("--version", action="version", version=f"fastrl {__version__}")
    add = parser.add_subparsers(required=True, metavar="COMMAND").add_parser

    train = add("train", help="train an agent and score it", allow_abbrev=False)
    _add_env(train, commands.train)
    _add_learning(train, many=False)
    train.add_argument("--save", "-o", type=_path, metavar="FILE", help="write the agent here")

    evaluate = add("evaluate", help="score a saved agent", allow_abbrev=False)
    evaluate.add_argument("file", type=_path, metavar="FILE", help="an agent that was saved")
    _add_env(evaluate, commands.evaluate)
    evaluate.add_argument(
        "--episodes",
        type=_count,
        help="episodes to play (default: 10,000 for a table in a compiled env, else 100)",
    )
    evaluate.add_argument("--max-steps", type=_count, help="cut episodes at this length")

    watch = add("watch", help="show a saved agent playing", allow_abbrev=False)
    watch.add_argument("file", type=_path, metavar="FILE", help="an agent that was saved")
    _add_env(watch, watching.watch, has_backends=False)
    watch.add_argument("--episodes", type=_count, default=1, help="episodes to play (default 1)")
    watch.add_argument(
        "--max-steps", type=_count, default=500, help="cut episodes at this length (default 500)"
    )
    watch.add_argument(
        "--delay",
        type=_typed(typed_values.seconds),
        default=0.2 if sys.stdout.isatty() else 0,
        metavar="SECONDS",
        help="pause after each step that is shown as text (default: 0.2 on a terminal)",
    )

    sweep = add("sweep", help="compare settings over many seeds, as CSV", allow_abbrev=False)
    _add_env(sweep, commands.sweep)
    _add_learning(sweep, many=True)
    sweep.add_argument("--seeds", type=_count, default=10, help="runs of each setting (default 10)")
    sweep.add_argument(
        "--last",
        type=_count,
        metavar="POINTS",
        help="score only this many of the last of a curve's 100 points",
    )
    sweep.add_argument(
        "--output",
        "-o",
        type=_path,
        metavar="FILE",
        help="write the CSV here (default: standard output)",
    )
    sweep.add_argument(
        "--checkpoint", type=_path, metavar="FILE", help="keep finished runs here, and resume"
    )
    sweep.add_argument("--threads", type=_count, help="threads to use (default: all usable cores)")
    return parser


def _add_env(parser: argparse.ArgumentParser, command: Any, has_backends: bool = True) -> None:
    parser.set_defaults(command=command)
    parser.add_argument(
        "env_id",
        metavar="ENV",
        help="a Gymnasium id such as Taxi-v4, or my_env.py:MyEnv, or module:function",
    )
    _add_pairs(parser, "--env", "-e", help="an option of the env, such as map_name=8x8")
    parser.add_argument("--seed", type=_seed, default=0, help="seeds every random draw (default 0)")
    if has_backends:
        parser.add_argument(
            "--backend",
            choices=BACKENDS,
            default="auto",
            help="auto, the default, steps an env of your own in Python, and compiled records it",
        )


def _add_learning(parser: argparse.ArgumentParser, many: bool) -> None:
    names = ", ".join(comparable_classes())
    usual = "default: QLearning, or ActorCritic for continuous observations"
    parser.add_argument("--agent", type=_agent, metavar="NAME", help=f"{names} ({usual})")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--steps", type=_count, help="steps to learn for, such as 1e6; the default suits the env"
    )
    length.add_argument("--episodes", type=_count, help="episodes to learn for, in place of steps")
    _add_options(parser, many)
    parser.add_argument(
        "--mask", action="store_true", help='obey info["action_mask"] or action_masks()'
    )
    parser.add_argument("--bins", type=_count, help="bins a dimension, for continuous observations")
    parser.add_argument("--tilings", type=_count, help="with --bins: use that many tilings")


def _add_options(parser: argparse.ArgumentParser, many: bool) -> None:
    """Give a flag to each option that takes a number for each agent, and `--set` to the rest."""
    declared = typed_values.agent_options()
    flagged = [
        name for name, by in declared.items() if any(o.allowed.per_agent for o in by.values())
    ]
    flagged = list(dict.fromkeys([*_FIRST_FLAGS, *sorted(flagged)]))
    parser.set_defaults(numbers=flagged)
    several: dict[str, Any] = {"nargs": "+", "action": "extend"} if many else {}
    group = parser.add_argument_group(
        "options of the agent", "Give several values to sweep them." if many else None
    )
    for name in flagged:
        read = _typed(partial(typed_values.numbers, name) if many else typed_values.number)
        flag, help = "--" + name.replace("_", "-"), _help(declared[name])
        group.add_argument(flag, type=read, metavar="X", help=help, **several)
    # Features are objects, which --bins builds.
    unlisted = {*flagged, "features"}
    sweepable = (name for name, by in declared.items() if all(o.sweepable for o in by.values()))
    others = ", ".join(sorted(set(sweepable) - unlisted))
    repeat = "; list values, or repeat a key, to sweep it" if many else ""
    _add_pairs(group, "--set", help=f"any option of the agent, such as {others}{repeat}")


def _help(by_agent: dict[str, Option[Any]]) -> str:
    """Return the first sentence of an option's documentation, and which agents have it."""
    meaning = next(iter(by_agent.values())).doc.split(". ")[0].removesuffix(".").replace("`", "")
    # Greek letters would not print where the output is not UTF-8.
    meaning = re.sub(r" ?[^ -~]+", "", meaning).replace("%", "%%")
    lacking = [name for name in comparable_classes() if name not in by_agent]
    if len(lacking) >= len(by_agent):
        meaning += f" ({', '.join(by_agent)})"
    elif lacking:
        meaning += f" (not for {', '.join(lacking)})"
    return meaning[0].lower() + meaning[1:]


def _add_pairs(parser: Any, *flags: str, help: str) -> None:
    parser.add_argument(
        *flags, type=_pair, action="append", default=[], metavar="KEY=VALUE", help=help
    )


def _typed(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Have argparse show a reader's own message."""

    def typed(text: str) -> Any:
        try:
            return read(text.strip())
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return typed


_count, _seed = _typed(typed_values.count), _typed(partial(typed_values.count, least=0))


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("expected the name of a file")
    return os.path.expanduser(text)  # which a shell does not do after --save=


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key.replace("-", "_"), value


def _agent(text: str) -> Any:
    wanted = text.lower().replace("-", "").replace("_", "")
    for name, cls in comparable_classes().items():
        if name.lower() == wanted:
            return cls
    raise argparse.ArgumentTypeError(f"there is no agent named {text!r}")
