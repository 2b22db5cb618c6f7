"""Finding a GPU, and fitting a job to it."""

from typing import Any


def require_cuda() -> Any:
    """Return `numba.cuda`, or say why it cannot be used."""
    advice = 'backend="cuda" needs an NVIDIA GPU, its driver, and the cuda extra (numba-cuda)'
    try:
        from numba import cuda

        cuda.current_context()
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise RuntimeError(f"{advice}: {cause}") from error
    return cuda


def require_room(size: int, n_agents: int) -> None:
    """Refuse a job that the device's memory cannot hold."""
    context = require_cuda().current_context()
    if size > context.get_memory_info().free:
        getattr(context, "deallocations", []).clear()  # Numba frees lazily
    if size > (free := context.get_memory_info().free):
        raise MemoryError(
            f"{n_agents:,} agents need {size / 2**30:,.1f} GiB of GPU memory, "
            f"but {free / 2**30:,.1f} GiB is free"
        )


def grid(n_agents: int) -> tuple[int, int]:
    """Return blocks and threads. A warp's threads wait for each other, so few agents spread out."""
    processors = getattr(require_cuda().current_context().device, "MULTIPROCESSOR_COUNT", 1)
    threads = min(64, 1 << (n_agents // (8 * processors)).bit_length())
    return -(-n_agents // threads), threads
