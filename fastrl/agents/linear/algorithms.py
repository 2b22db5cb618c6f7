"""The prediction algorithms. Each names its rule in `_core/linear/prediction.py`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._core.linear import prediction
from fastrl.agents.allowed import Range
from fastrl.agents.linear.base import PredictionAgent
from fastrl.agents.options import Option
from fastrl.agents.schedules import counts_type


class TD(PredictionAgent):
    """Linear TD(λ), which learns the values v(s) = w · x(s) of a given policy.

    After a step from s by a, with reward r, to s′, where ρ = π(a | s) / b(a | s)::

        δ = r + γ v(s′) − v(s)
        z = ρ (γ λ z + x(s))
        w += α δ z

    Off-policy and with features it can diverge, which `TDRC` and `EmphaticTD` are made to avoid.
    Traces end with the episode. On `terminated` the next state's value is 0; on `truncated` it is
    kept.

    Source: Sutton and Barto, *Reinforcement Learning: An Introduction*, 2nd ed., sections 6.1,
    12.2, 12.5 and 12.9.
    """

    _rule = prediction.TD


class TDRC(PredictionAgent):
    """TD with regularised corrections, a gradient method that is stable off-policy.

    Second weights h estimate the expected TD error. With δ and z as in `TD`::

        w += α [δ z − γ (1 − λ) (z · h) x(s′)]
        h += α η [δ z − (h · x(s)) x(s) − β h]

    With `beta=0` it is TDC, also called GTD(λ). A dutch trace serves only the term α δ z. On
    `terminated` the next state's value and features are 0; on `truncated` they are kept.

    Source: Ghiassian, Patterson, Garg, Gupta, White and White (2020); Sutton and Barto,
    *Reinforcement Learning: An Introduction*, 2nd ed., sections 11.7 and 12.11.
    """

    beta: Option[ArrayLike] = Option(
        default=1.0, allowed=Range(0), doc="How strongly the second weights are pulled to 0."
    )
    eta: Option[ArrayLike] = Option(
        default=1.0, allowed=Range(0), doc="The second weights' step size, as a multiple of α."
    )

    _rule, _vectors = prediction.TDRC, ("weights", "second_weights")

    def _rule_fields(self, parts: dict[str, Any], column: Callable[[str], Any]) -> dict[str, Any]:
        second, plain = parts["second_weights"], self._options["trace"] != "dutch"
        shares = plain and self._map.dense and counts_type(self.alpha) is None
        if shares:  # as the two traces would be equal
            second = dataclasses.replace(second, traces=parts["weights"].traces)
        own = {"beta": column("beta"), "eta": column("eta"), "own_trace": int(not shares)}
        return {"second": second, **own}

    def _largest_emphasis(self) -> Any:
        shrinking = self.beta / (self._map.square or 1.0)  # which small features do not slow
        return np.maximum(1.0, self.eta * np.maximum(1.0, shrinking))


class EmphaticTD(PredictionAgent):
    """Emphatic TD(λ), which weights each state by how often the policy would have led to it.

    The follow-on trace F is 1 at the start of an episode. With δ and ρ as in `TD`::

        z = ρ (γ λ z + (λ + (1 − λ) F) x(s))
        w += α δ z
        F = γ ρ F + 1

    Its expected update is stable off-policy, but F can vary widely, so it needs a small `alpha`.
    On `terminated` the next state's value is 0; on `truncated` it is kept.

    Source: Sutton, Mahmood and White (2016); Sutton and Barto, *Reinforcement Learning: An
    Introduction*, 2nd ed., sections 11.8 and 12.11.
    """

    _rule = prediction.EmphaticTD

    def _largest_emphasis(self) -> Any:
        return self.lam + (1 - self.lam) / np.maximum(1 - self.gamma, 0.01)
