"""The progress bar of a long run."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    shown: bool, total: int | None, clock: str
) -> Iterator[Callable[[float], None] | None]:
    """Give a function that is told how far a run has come, or None if nothing is `shown`."""
    if not shown:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=f" {clock}", unit_scale=True, delay=0.5) as bar:
        yield lambda now: bar.update(int(now) - bar.n)
