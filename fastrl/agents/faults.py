"""What the core's fault codes mean to a user."""

from fastrl._core.mind import Fault
from fastrl._core.refusals import DivergenceError


def error_for(code: int, name: str, reward: float | None = None) -> Exception:
    """Return the exception for a fault of the agent class `name`."""
    match Fault(code):
        case Fault.BAD_STATE:
            return ValueError(f"{name} got an observation outside its space, or too large to hold")
        case Fault.BAD_REWARD:
            return ValueError(f"reward must be finite, got {reward}")
        case Fault.EMPTY_MASK:
            return ValueError("mask allows no action, in a state that is live")
        case Fault.NO_ACTION:
            return RuntimeError("observe must follow act: there is no action to learn from")
        case Fault.NOT_FINITE:
            return DivergenceError(
                f"{name} diverged: an update was not finite, and the last finite values are kept. "
                "The step size or the rewards are too large, or a NaN or infinity was written in"
            )
        case fault:
            return ValueError(f"{name} refused a step: {fault.name}")
