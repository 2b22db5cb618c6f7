"""Moving a sparse table's arrays to another size.

An array for fewer rows is the leading corner of the one for more. So an algorithm's arrays grow,
and are saved, with no code of its own, as long as rows count in the major part of every index.
"""

from typing import Any

from numpy.typing import NDArray

from fastrl._common import checks
from fastrl._core.agent_state import aligned_zeros
from fastrl.agents.memory import Block
from fastrl.agents.tabular.row_index import MOST_ROWS, RowIndex


def corner(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return array[tuple(map(slice, shape))]


def enlarged(arrays: dict[str, Any], blocks: dict[str, Block]) -> dict[str, Any]:
    """Return new arrays for the blocks, which start with any old ones of the same names."""
    memory = {name: aligned_zeros(each.shape, each.dtype) for name, each in blocks.items()}
    for name in memory.keys() & arrays.keys():
        if name != "forbidden" or arrays[name].any():  # which takes no memory until it is used
            corner(memory[name], arrays[name].shape)[...] = arrays[name]
    return memory


def checked_size(name: str, index: RowIndex, capacity: int, blocks: dict[str, Block]) -> int:
    """Return the bytes that a table of this capacity takes, if it can be had."""
    all_blocks = [*blocks.values(), *RowIndex.blocks(index.packing, index.n_agents, capacity)]
    size, n_rows = sum(each.nbytes for each in all_blocks), int(index.counts.max())
    each = f" for each of {index.n_agents:,} agents" if index.n_agents > 1 else ""
    what = f"{name}: growing a sparse table beyond {n_rows:,} rows{each}"
    advice = "; it keeps what it has learned, and fewer or coarser observations would need less"
    checks.fits_in_memory(what, size, advice)
    if capacity > MOST_ROWS:
        raise MemoryError(f"{what} would pass the limit of 2^30{advice}")
    return size
