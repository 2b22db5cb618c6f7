"""Presenting an agent's values to the rules, in the form that is fastest where they will run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastrl._core.agent_state import aligned_zeros
from fastrl._core.jit.parts import Part
from fastrl._core.values import max_cache, sparse, tables
from fastrl.backends.job import Placement
from fastrl.envs.native import CACHE_BYTES
from fastrl.spaces.features import Tiling

_MOST_CACHED_STATES = 2**15  # beyond this, reading a summary is one more cache miss


@dataclass(frozen=True)
class Storage:
    q: Any  # [table, layer, row, action]
    n_agents: int
    tiling: Tiling | None
    caches_max: bool  # the agent is ε-greedy, and its rule reports every write
    is_sparse: bool = False

    def plain(self) -> tables.Plain:
        q, n_actions = self.q, self.q.shape[-1]
        if self.tiling and self.is_sparse:
            return sparse.SparseTiled(
                n_actions=n_actions,
                q=q,
                cells_per_value=self.tiling.tilings,
                far=False,
                scratch=self.scratch(),
                recent=np.zeros(self.tiling.tilings, np.int64),  # see `reading`
                last_state=0,
                capacity=q.shape[2],
            )
        if self.tiling:
            bits, offsets = self._tile_offsets
            return tables.Tiled(
                n_actions=n_actions,
                q=q,
                cells_per_value=self.tiling.tilings,
                far=False,
                n_axes=len(offsets),
                bits=bits,
                offsets=offsets,
                scratch=self.scratch(),
            )
        # A sparse table keeps one type as it grows, so that it needs no more compiling.
        far = self.is_sparse or q[0].nbytes > CACHE_BYTES // 8
        return tables.Plain(n_actions=n_actions, q=q, cells_per_value=1, far=far)

    def gains_by_max_cache(self, placement: Placement) -> bool:
        n_states, n_actions = self.q.shape[2:]
        return (
            placement.worker_slots > 0
            and self.caches_max
            and not self.tiling
            and not (self.is_sparse and placement.action_mask is not None)  # which is not by row
            and n_actions <= max_cache.MOST_ACTIONS
            and n_states <= min(_MOST_CACHED_STATES, max(1024, placement.steps // 16))
        )

    def with_max_cache(
        self, table: tables.Table, placement: Placement, layers: int = 1
    ) -> tables.Table:
        """Return a table that spans so many `layers`, behind summaries if they pay."""
        if not self.gains_by_max_cache(placement):
            return table
        _, n_layers, n_states, n_actions = self.q.shape
        slot_size = n_layers * n_states + 2  # so that no two worker slots share a cache line
        records = aligned_zeros((placement.worker_slots, slot_size), max_cache.ROW_MAX)
        masks = placement.action_mask
        masks = masks if masks is None or layers == 1 else np.tile(masks, (layers, 1))
        return max_cache.MaxCache(
            n_actions=n_actions,
            table=table,
            summaries=records,
            slot_size=slot_size,
            n_states=layers * n_states,
            masks=masks,
        )

    def scratch(self) -> tables.Scratch:
        n_actions = self.q.shape[-1]
        stride = max(16, -(-n_actions // 8) * 8)
        return tables.Scratch(
            values=aligned_zeros((self.n_agents, stride), float), stride=stride, n_actions=n_actions
        )

    @cached_property
    def _tile_offsets(self) -> tuple[int, Any]:
        assert self.tiling
        bits, rows = self.tiling.lookup(self.q.shape[1])
        offsets = rows * self.q.shape[-1]
        offsets = offsets.astype(np.int32) if self.q[0].size < 2**31 else offsets
        offsets.flags.writeable = False
        return bits, offsets


def reading(part: Any, features: Any) -> Any:
    """Return a learner whose sparse tiles read the recent points that its `features` write."""
    if not isinstance(features, sparse.TileRows) or not isinstance(part, Part):
        return part
    if isinstance(part, sparse.SparseTiled):
        recent: Any = features.recent
        return replace(part, recent=recent, last_state=recent.size // features.tilings - 1)
    inner = {name: reading(getattr(part, name), features) for name in part._fields}
    return replace(part, **inner)  # type: ignore[type-var]
