from typing import Any

import numpy as np
from numpy.typing import NDArray

def chosen(agents: Any, n_agents: int) -> NDArray[np.int64]: ...
