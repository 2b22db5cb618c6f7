"""The copy of an env that a recorder plays, made ready to be captured and restored."""

from types import FunctionType, MethodType
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from fastrl._common.gym_audit import NotCompilable, require_pristine, step_limit
from fastrl.envs.copies import maker_of
from fastrl.recording import generators, objects, patches
from fastrl.recording._codec import Codec, Role
from fastrl.recording._player import Player
from fastrl.recording._snapshot import Snapshots
from fastrl.recording.code import uses_of, with_builtins
from fastrl.recording.placeholders import lenient_builtins
from fastrl.recording.plan import SIMPLEST, Plan
from fastrl.recording.surroundings import Surroundings
from fastrl.spaces.space import Space

_CHECKERS = wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
_MOST_LENIENT = 32
_PLAIN_DATA = {int, float, str, bool, type(None)}


def copy_of(env: Any, surroundings: Surroundings, with_stand_ins: bool = False) -> Any:
    """Return a copy that shares with the env what its code knows by name, and what has no state."""
    outside = set(map(id, surroundings.objects))

    def substitute(value: Any) -> Any:
        if type(value) in _PLAIN_DATA or (type(value) is tuple and id(value) not in outside):
            return None
        if with_stand_ins and (stand_in := patches.stand_in_for(value)):
            return stand_in
        is_code = issubclass(type(value), FunctionType | type)  # which the copier looks into
        is_shared = id(value) in outside or objects.holds_no_state(value)
        is_local = type(value) is FunctionType and id(value) in outside and value.__closure__
        return value if is_local or (is_shared and not is_code) else None

    return maker_of(env, substitute)()


def without_time_limit(env: Any) -> tuple[Any, int | None]:
    """Return what is inside the outer time limits and checkers, and the limit for the loop."""
    limits = []
    while _is_own(env, *_CHECKERS, wrappers.TimeLimit):
        limits += [step_limit(env)] if type(env) is wrappers.TimeLimit else []
        env = env.env
    return env, min(map(int, limits), default=None)


def _drop_inner_checkers(layer: Any) -> None:
    while isinstance(layer, gym.Wrapper):
        if _is_own(layer.env, *_CHECKERS):
            layer.env = layer.env.env  # type: ignore[attr-defined]
        else:
            layer = layer.env


def _is_own(env: Any, *classes: type) -> bool:
    """Say whether a layer is one of these wrappers, as Gymnasium wrote it."""
    try:
        return type(env) in classes and require_pristine(env, model_only=True) is None  # type: ignore[func-returns-value]
    except NotCompilable:
        return False


class Workspace:
    def __init__(
        self, given: Any, surroundings: Surroundings, plan: Plan, labels: Codec, masked: bool
    ) -> None:
        self._surroundings, self._plan = surroundings, plan
        env, self.time_limit = without_time_limit(copy_of(given, surroundings, True))
        _drop_inner_checkers(env)
        self.snapshots = Snapshots(plan.assign, surroundings.objects)
        n_outside = len(self.snapshots.constants)
        self.snapshots.add(env)
        own = self.snapshots.constants[n_outside:]
        self._instances = [each for each in own if self.snapshots.has_attributes(each)]
        for instance in self._instances:  # or else each would make one as it first draws
            if isinstance(instance, gym.Env | gym.Space) and not isinstance(instance, gym.Wrapper):
                vars(instance).update(_np_random=generators.NUMPY, _np_random_seed=0)
                self.snapshots.save_again(instance)
        self._lenient: list[tuple[Any, str]] = []
        actions = Space(given.action_space, "action")
        self.player = Player(env, self.snapshots, labels, actions, masked, surroundings.files)

    def start_over(self) -> tuple[bytes, list[float]]:
        """Follow the plan as it now is, and return the state and registers of the env as given."""
        self.snapshots.start_over()
        self._make_methods_lenient()
        self.snapshots.start_over()
        self.player.symbolic = self._plan.simplifications < SIMPLEST
        return self.snapshots.capture(), self.player.registers()

    def _make_methods_lenient(self) -> None:
        """Keep `float(self.total)` and the like from forcing a placeholder to show its value.

        The methods are overridden on the instances, since the classes are the user's.
        """
        for instance, name in self._lenient:
            del vars(instance)[name]
        names = {slot.name for slot in self.snapshots.slots if slot.role >= Role.REGISTER}
        names -= self._surroundings.write_only
        changed, self._lenient = self._lenient, []
        instances = self._instances[:_MOST_LENIENT]  # the nearest to the env come first
        builtins = lenient_builtins()
        for instance in instances if names else ():
            classes = reversed(type(instance).__mro__)
            members = {name: each for cls in classes for name, each in vars(cls).items()}
            for name, member in members.items():
                is_reached = type(member) is FunctionType and member in self._surroundings.functions
                if not is_reached or name.startswith("__") or name in vars(instance):
                    continue
                uses = uses_of(member.__code__)
                replaced = {each: builtins[each] for each in uses.only_called & builtins.keys()}
                # A wrapper's `step` may be handed a placeholder as the reward.
                if replaced and (name in ("step", "reward") or not names.isdisjoint(uses.read)):
                    function = with_builtins(member, replaced | {"open": patches.OPEN})
                    vars(instance)[name] = MethodType(function, instance)
                    self._lenient.append((instance, name))
        for instance, _ in changed + self._lenient:
            self.snapshots.save_again(instance)
