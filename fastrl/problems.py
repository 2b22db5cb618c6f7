"""The modules that fastrl 0.1.0's pickles and manual name under `fastrl.problems`."""

import sys

from fastrl.envs import user
from fastrl.models import mdp, outcomes, planning
from fastrl.spaces import features

__path__: list[str] = []  # so that Python looks for its submodules

_MOVED = {
    "compiled_env": user,
    "features": features,
    "mdp": mdp,
    "outcomes": outcomes,
    "planning": planning,
}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MOVED.items()})
