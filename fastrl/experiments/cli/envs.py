"""The env that a command names: a Gymnasium id, `my_env.py:MyEnv` or `module:function`."""

import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym

from fastrl.envs.compile import spaces_of
from fastrl.experiments.cli import typed_values


def make(name: str, typed: list[tuple[str, str]], **options: Any) -> Any:
    """Make an env, with options as they were `typed` after `--env`, and then any others."""
    with _making(name):
        maker = _users_maker(name)
        usual = typed_values.usual_env_values(maker or name) if typed else {}
    for key, text in typed:
        try:
            if key in options:
                raise ValueError("it can be given only once")
            options[key] = typed_values.env_value(text, usual.get(key))
        except ValueError as error:
            raise ValueError(f"--env {key}: {error}") from None
    with _making(name):
        if maker is None:
            return gym.make(name, **options)
        takes_limit = "max_episode_steps" in inspect.signature(maker).parameters
        limit = None if takes_limit else options.pop("max_episode_steps", None)
        spaces_of(env := maker(**options))
        return env if limit is None else gym.wrappers.TimeLimit(env, limit)


def _users_maker(name: str) -> Any:
    """Return the class or function that is named, or None for an id such as `module:Env-v0`."""
    source, _, attribute = name.rpartition(":")
    if not source and attribute.endswith(".py"):
        raise ValueError(f"name the class or function in it too, as in {attribute}:MyEnv")
    if not source:
        return None
    if source.endswith(".py"):
        module = _from_file(Path(source).expanduser().resolve())
    else:
        if os.getcwd() not in sys.path:  # as with `python -m`
            sys.path.append(os.getcwd())
        module = importlib.import_module(source)
    if not source.endswith(".py") and (attribute in gym.registry or not hasattr(module, attribute)):
        return None
    if attribute in gym.registry and not hasattr(module, attribute):
        return functools.partial(gym.make, attribute)
    if not callable(maker := getattr(module, attribute, None)):
        raise ValueError(f"{source} has no class or function named {attribute}")
    return maker


@functools.cache
def _from_file(path: Path) -> ModuleType:
    path.stat()  # which says so if it is missing
    sys.path.insert(0, str(path.parent))  # for the files beside it
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(sys.modules)}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def _making(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).split(" was raised from")[0]
        if not isinstance(error, gym.error.Error | TypeError):
            cause = f"{type(error).__name__}: {cause}"
        raise ValueError(f"cannot make {name}: {cause}") from error
