"""A policy that a user gives to the critic, as something that compiled code can call."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numba import NumbaError
from numba.extending import is_jitted

from fastrl._core import user_policy
from fastrl._core.jit.calls import routine_address
from fastrl.embedding._network_batch import Callback
from fastrl.spaces.network_inputs import InputLayout
from fastrl.spaces.space import Space


class GivenPolicy:
    """An `@njit` policy is called directly if `fused`, and any other through the interpreter."""

    def __init__(self, policy: Any, layout: InputLayout, actions: Space, fused: bool) -> None:
        self._actions, self._refused = actions, np.zeros(2)
        self._callback = Callback(policy, rebuilder(layout), layout.space.n_inputs, actions)
        form = form_of(layout.space.gym)
        fused = fused and layout.space.n_inputs <= user_policy.MOST_NUMBERS
        self.is_compiled = bool(
            fused and is_jitted(policy) and form and isinstance(actions.gym, spaces.Discrete)
        )
        if not self.is_compiled:
            self.fields = user_policy.relay_address(), self._callback.context, self._refused
            return
        try:
            self._adapter = user_policy.adapter(policy, *form, int(actions.gym.start))
        except NumbaError as error:
            raise TypeError(
                f"policy must take an observation of {layout.space.gym} and return an action, "
                f"but Numba cannot compile it so:\n{error}"
            ) from None
        self.fields = routine_address(self._adapter), 0, self._refused

    @contextlib.contextmanager
    def errors_raised(self) -> Iterator[None]:
        """Turn the fault that stopped a run into what the policy did wrong."""
        try:
            yield
        except RuntimeError:
            if not self._refused[0]:
                raise
        if self._callback.error is not None:
            raise self._callback.error
        if self._refused[0]:
            action = self._refused[1] + (self._actions.low[0] if self._actions.n_inputs == 1 else 0)
            raise ValueError(
                f"policy returned {action:g}, which is not a legal action of {self._actions.gym} "
                "in that state"
            )


def form_of(space: Any) -> tuple[Any, ...]:
    """Describe an observation for `user_policy.adapter`, if that can build one."""
    if isinstance(space, spaces.Discrete):
        return "number", (), np.int64
    if isinstance(space, spaces.Tuple) and all(isinstance(s, spaces.Discrete) for s in space):
        return "tuple", (len(space),), np.int64
    if space.shape and space.dtype != np.float16:
        return "array", space.shape, space.dtype.type
    return ()


def rebuilder(layout: InputLayout) -> Callable[[Any], Any]:
    """Return a function from an observation's numbers to the observation."""
    space = layout.space.gym
    match form_of(space):
        case "number", *_:
            return lambda numbers: int(numbers[0])
        case "tuple", *_:
            return lambda numbers: tuple(map(int, numbers.tolist()))
        case "array", shape, dtype:
            return lambda numbers: numbers.astype(dtype).reshape(shape)

    def rebuild(numbers: Any) -> Any:
        values = numbers.astype(object)
        values[layout.whole] = numbers[layout.whole].astype(np.int64)
        return layout.space.unflatten(values)

    return rebuild
