"""Compiled ports of the Gymnasium envs that have no table, built from the live env's constants."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from fastrl._common.gym_audit import NotCompilable, class_path, require_pristine, unwrap
from fastrl._core.agent_state import aligned_zeros
from fastrl._core.envs import blackjack, control
from fastrl.envs.native import NativeEnv

_LARGEST = 1e30  # of a constant, so that MountainCar's clipped state fits in float32
_NUMBERS = int, float, np.integer, np.floating


def has_port(env: Any) -> bool:
    """Say whether the class of the unwrapped env is one that `port` knows."""
    return class_path(type(getattr(env, "unwrapped", env))) in _READERS


def port(env: Any, use_action_mask: bool) -> NativeEnv:
    """Return the port of an env as it is now, or raise `NotCompilable` with the reason."""
    base, time_limit = unwrap(env)
    require_pristine(base)
    if use_action_mask:
        name = type(base).__name__
        raise NotCompilable(f'use_action_mask=True, but {name} gives no info["action_mask"]')
    build = _READERS[class_path(type(base))](base)
    return NativeEnv(build, time_limit, isinstance(base.observation_space, spaces.Box))


def _cart_pole(env: Any) -> Callable[[int], Any]:
    _require_spaces(env, 4, 2)
    # The env steps with its stored `total_mass` and `polemass_length`, whatever the masses are now.
    names = "gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"
    living, falling = (0.0, -1.0) if _flag(env, "_sutton_barto_reward") else (1.0, 1.0)
    return _classic_control(
        control.CartPole,
        **_named(env, *names),
        **_named(env, "x_threshold", "theta_threshold_radians", largest=math.inf),
        living_reward=living,
        falling_reward=falling,
        semi_implicit=int(_word(env, "kinematics_integrator") != "euler"),
    )


def _mountain_car(env: Any) -> Callable[[int], Any]:
    _require_spaces(env, 2, 3)
    return _classic_control(
        control.MountainCar,
        **_named(env, "min_position", "max_position", "max_speed", "force", "gravity"),
        **_named(env, "goal_position", "goal_velocity", largest=math.inf),
    )


def _acrobot(env: Any) -> Callable[[int], Any]:
    torques = _listed("AcrobotEnv.AVAIL_TORQUE", getattr(env, "AVAIL_TORQUE", None))
    _require_spaces(env, 6, len(torques))
    if _global(env, "pi") != math.pi:
        raise NotCompilable(f"{type(env).__module__}.pi is not π")
    mass_1, mass_2, length = _constants(env, "LINK_MASS_1", "LINK_MASS_2", "LINK_LENGTH_1")
    centre_1, centre_2, moment = _constants(env, "LINK_COM_POS_1", "LINK_COM_POS_2", "LINK_MOI")
    inertia_2, gravity = mass_2 * centre_2**2 + moment, 9.8
    torque_noise, dt = _constants(env, "torque_noise_max", "dt")
    max_speed_1, max_speed_2 = _constants(env, "MAX_VEL_1", "MAX_VEL_2", largest=math.inf)
    return _classic_control(
        control.Acrobot,
        torques=torques,
        torque_noise=torque_noise,
        dt=dt,
        max_speed_1=max_speed_1,
        max_speed_2=max_speed_2,
        inertia_1=mass_1 * centre_1**2 + moment + mass_2 * length**2 + inertia_2,
        inertia_2=inertia_2,
        coupling=mass_2 * length * centre_2,
        weight_1=(mass_1 * centre_1 + mass_2 * length) * gravity,
        weight_2=mass_2 * centre_2 * gravity,
        by_the_book=int(_word(env, "book_or_nips") != "nips"),
    )


def _blackjack(env: Any) -> Callable[[int], Any]:
    seen = env.observation_space
    if type(seen) is not spaces.Tuple or tuple(map(_count, seen.spaces)) != blackjack.SHAPE:
        raise NotCompilable(f"BlackjackEnv.observation_space was changed to {seen}")
    _require_actions(env, 2)
    deck = _listed("Blackjack's deck", _global(env, "deck"))
    if not set(deck.tolist()) <= set(range(1, 11)):
        raise NotCompilable("Blackjack's deck has a card that is not from 1 to 10")
    by_the_book = _flag(env, "sab")
    bonus = not by_the_book and _flag(env, "natural")
    table = blackjack.Blackjack(
        deck=deck.astype(np.int64),
        natural_beats_21=int(by_the_book),
        natural_reward=1.5 if bonus else 1.0,
    )
    return lambda n_agents: table


_READERS = {
    "gymnasium.envs.classic_control.acrobot.AcrobotEnv": _acrobot,
    "gymnasium.envs.classic_control.cartpole.CartPoleEnv": _cart_pole,
    "gymnasium.envs.classic_control.mountain_car.MountainCarEnv": _mountain_car,
    "gymnasium.envs.toy_text.blackjack.BlackjackEnv": _blackjack,
}


def _classic_control(part: Any, **constants: Any) -> Callable[[int], Any]:
    return lambda n_agents: part(
        states=aligned_zeros((n_agents, control.STATE_STRIDE), float), **constants
    )


def _require_spaces(env: Any, n_numbers: int, n_actions: int) -> None:
    seen = env.observation_space
    if type(seen) is not spaces.Box or seen.shape != (n_numbers,) or seen.dtype.kind != "f":
        raise NotCompilable(f"{type(env).__name__}.observation_space was changed to {seen}")
    _require_actions(env, n_actions)


def _require_actions(env: Any, n_actions: int) -> None:
    if _count(env.action_space) != n_actions:
        name = type(env).__name__
        raise NotCompilable(f"{name}.action_space is {env.action_space}, not Discrete({n_actions})")


def _count(space: Any) -> int | None:
    return int(space.n) if type(space) is spaces.Discrete and space.start == 0 else None


def _global(env: Any, name: str) -> Any:
    return getattr(sys.modules[type(env).__module__], name, None)


def _constants(env: Any, *names: str, largest: float = _LARGEST) -> list[float]:
    owner = type(env).__name__
    return [_number(f"{owner}.{name}", getattr(env, name, None), largest) for name in names]


def _named(env: Any, *names: str, largest: float = _LARGEST) -> dict[str, float]:
    return dict(zip(names, _constants(env, *names, largest=largest), strict=True))


def _number(label: str, value: Any, largest: float = _LARGEST) -> float:
    if not _is_plain(value, _NUMBERS) or not abs(number := float(value)) <= largest:
        raise NotCompilable(f"{label} is {value!r:.80}, not a plain number of moderate size")
    return number


def _listed(label: str, values: Any) -> Any:
    if type(values) not in (list, tuple, np.ndarray) or np.size(values) == 0:
        raise NotCompilable(f"{label} is {values!r:.80}, not a list of numbers")
    return np.array([_number(f"an entry of {label}", value) for value in values])


def _flag(env: Any, name: str) -> bool:
    return bool(_attribute(env, name, (*_NUMBERS, bool, np.bool_, type(None)), "true or false"))


def _word(env: Any, name: str) -> str:
    return _attribute(env, name, (str,), "a string")


def _attribute(env: Any, name: str, kinds: tuple[type, ...], wanted: str) -> Any:
    value = getattr(env, name, ...)
    if not _is_plain(value, kinds):
        raise NotCompilable(f"{type(env).__name__}.{name} is {value!r:.80}, not {wanted}")
    return value


def _is_plain(value: Any, kinds: tuple[type, ...]) -> bool:
    """A user's subclass of `float` could do anything when it is multiplied."""
    return isinstance(value, kinds) and type(value).__module__ in ("builtins", "numpy")
