"""Presenting an agent's values to the rules, in the form that is fastest where they will run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastrl._core.agent_state import aligned_zeros
from fastrl._core.values import max_cache, tables
from fastrl.backends.job import Setting
from fastrl.envs.native import CACHE_BYTES
from fastrl.spaces.features import Tiling

_MOST_SUMMARISED = 2**15  # states; beyond, a summary is one more wait for memory


@dataclass(frozen=True)
class Storage:
    q: Any  # [table, layer, row, action]
    n_agents: int
    tiling: Tiling | None
    summarisable: bool  # the agent is ε-greedy, and its rule reports every write

    def plain(self) -> tables.Plain:
        q, n_actions = self.q, self.q.shape[-1]
        if self.tiling:
            bits, offsets = self._tile_offsets
            layout = len(offsets), bits, offsets, self.scratch()
            return tables.Tiled(n_actions, q, self.tiling.tilings, False, *layout)
        return tables.Plain(n_actions, q, 1, q[0].nbytes > CACHE_BYTES // 8)

    def gains_by_summaries(self, setting: Setting) -> bool:
        n_states, n_actions = self.q.shape[2:]
        return (
            setting.seats > 0
            and self.summarisable
            and not self.tiling
            and n_actions <= max_cache.MOST_ACTIONS
            and n_states <= min(_MOST_SUMMARISED, max(1024, setting.steps // 16))
        )

    def summarised(self, table: tables.Table, setting: Setting, layers: int = 1) -> tables.Table:
        """Return a table that spans so many `layers`, behind summaries if they pay."""
        if not self.gains_by_summaries(setting):
            return table
        _, n_layers, n_states, n_actions = self.q.shape
        seat_size = n_layers * n_states + 2  # so that no two seats share a cache line
        records = aligned_zeros((setting.seats, seat_size), max_cache.SUMMARY)
        masks = setting.action_mask
        masks = masks if masks is None or layers == 1 else np.tile(masks, (layers, 1))
        return max_cache.Summarised(n_actions, table, records, seat_size, layers * n_states, masks)

    def scratch(self) -> tables.Scratch:
        n_actions = self.q.shape[-1]
        stride = max(16, -(-n_actions // 8) * 8)
        return tables.Scratch(aligned_zeros((self.n_agents, stride), float), stride, n_actions)

    @cached_property
    def _tile_offsets(self) -> tuple[int, Any]:
        assert self.tiling
        bits, rows = self.tiling.lookup(self.q.shape[1])
        offsets = rows * self.q.shape[-1]
        offsets = offsets.astype(np.int32) if self.q[0].size < 2**31 else offsets
        offsets.flags.writeable = False
        return bits, offsets
