"""Running a user's code without moving `np.random` and `random`."""

import contextlib
import random
from collections.abc import Callable, Iterator

import numpy as np


@contextlib.contextmanager
def global_generators_kept() -> Iterator[Callable[[], bool]]:
    """Yield a test of whether the body has drawn from them, and then put them back."""
    python, numpy = random.getstate(), np.random.get_state(legacy=False)  # noqa: NPY002
    try:
        yield (
            lambda: (
                random.getstate() != python
                or repr(np.random.get_state(legacy=False)) != repr(numpy)  # noqa: NPY002
            )
        )
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
