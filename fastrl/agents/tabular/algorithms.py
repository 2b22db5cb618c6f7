"""The tabular algorithms. Each names its rule in `_core/tabular`, and the arrays it needs."""

import math
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._common import checks
from fastrl._core.tabular import double, dyna, n_step, one_step, traces
from fastrl._core.values import tables
from fastrl.agents import options
from fastrl.agents.memory import Block
from fastrl.agents.schedules import counts_type
from fastrl.agents.tabular.base import TabularAgent, TabularOptions
from fastrl.backends.job import Placement


class QLearning(TabularAgent):
    """Learns the values of the best policy, however it explores. See `TabularAgent` for options."""

    _rule = one_step.QLearning


class Sarsa(TabularAgent):
    """Learns the values of its own exploring policy. See `TabularAgent` for options."""

    _rule = one_step.Sarsa


class ExpectedSarsa(TabularAgent):
    """SARSA with the mean over next actions, not a sample. See `TabularAgent` for options."""

    _rule = one_step.ExpectedSarsa


class DoubleQLearning(TabularAgent):
    """Q-learning without its upward bias, by two tables. See `TabularAgent` for options."""

    _rule, _layers, _prefetchable = double.DoubleQLearning, 2, False

    @TabularAgent.q.getter  # type: ignore[attr-defined]
    def q(self) -> NDArray[Any]:
        """The mean of the two tables, read-only: `[state, action]` or `[agent, state, action]`."""
        halves = self._memory["q"]
        mean = self._unbatched(
            (0.5 * np.add(halves[:, 0], halves[:, 1], dtype=float)).astype(halves.dtype)
        )
        mean.flags.writeable = False
        return mean

    def _tables(self, placement: Placement) -> tuple[Any, ...]:
        storage, second_table_offset = self._storage, self._state_bounds()[1] + 1
        plain = storage.plain()
        mean = tables.Mean(plain.n_actions, plain, second_table_offset, storage.scratch())
        return (
            storage.summarised(mean, placement),
            storage.summarised(plain, placement, 2),
            second_table_offset,
        )


class TracedAgent(TabularAgent):
    _caches_max = _quick = False

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        lam: ArrayLike = 0.9,
        trace: Literal["replacing", "accumulating"] = "replacing",
        **common: Unpack[TabularOptions],
    ) -> None:
        self._given = {"lam": lam, "trace": trace}
        super().__init__(observation_space, action_space, **common)

    def _checked_own_options(self, **given: Any) -> dict[str, Any]:
        return {
            "lam": options.per_agent(self._name, "lam", given["lam"], self.n_agents),
            "trace": checks.one_of(
                f"{self._name}: trace", given["trace"], ("replacing", "accumulating")
            ),
        }

    def _change_kind(self, name: str, new: Any) -> None:
        super()._change_kind(name, new)
        if name == "alpha" and (counts_type(self.alpha) or counts_type(new)):
            self._agent_states["n_pending"] = (
                0  # only a count-based α is part of the traces' weights
            )

    def _negligible(self) -> float:
        return float(np.finfo(self._options["dtype"]).eps)

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        n_cells = capacity = self._n_rows * self._actions.size
        fade = float(np.max(self.gamma * self._options["lam"]))
        if fade < 1:  # the largest trace is 1 / (1 - fade), so none lives longer than this
            life = 2 + (math.log(self._negligible() * (1 - fade), fade) if fade else 0)
            capacity = min(n_cells, int(life) * (self._tiling.tilings if self._tiling else 1))
        return {
            "trace_cells": Block((lanes, capacity), np.int64, (0, n_cells - 1)),
            "trace_weights": Block((lanes, capacity), np.float64),
            "trace_positions": Block((lanes, n_cells), np.min_scalar_type(capacity + 2**16)),
        }

    def _own_parts(self, memory: dict[str, Any]) -> tuple[Any, ...]:
        cells, positions = memory["trace_cells"], memory["trace_positions"]
        lam = np.full(self._count, self._options["lam"])
        kept = float(self._options["trace"] == "accumulating")
        lists = cells, memory["trace_weights"], cells.shape[1], positions, positions.shape[1]
        return (traces.Traces(*lists, lam, kept, self._negligible()),)

    def _field_bounds(self) -> dict[str, tuple[int, int]]:
        return super()._field_bounds() | {"n_pending": (0, self._memory["trace_cells"].shape[1])}


class SarsaLambda(TracedAgent):
    """SARSA with eligibility traces that fade by `gamma` · `lam` a step.

    A revisit sets a `trace` back to 1 ("replacing") or adds 1 to it ("accumulating", which can
    diverge at a large `alpha`). See `TabularAgent` for the other options.
    """

    _rule = traces.SarsaLambda


class QLambda(TracedAgent):
    """Watkins's Q(λ): Q-learning with the traces of `SarsaLambda`, cut by any non-greedy action."""

    _rule = traces.QLambda

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        was_best = Block((lanes, self._actions.size), np.bool_)
        return super()._episode_blocks(lanes) | {"was_best": was_best}

    def _own_parts(self, memory: dict[str, Any]) -> tuple[Any, ...]:
        return *super()._own_parts(memory), memory["was_best"]


class NStepSarsa(TabularAgent):
    """SARSA that bootstraps after `n` rewards. See `TabularAgent` for the other options."""

    _rule = n_step.NStepSarsa

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        n: ArrayLike = 4,
        **common: Unpack[TabularOptions],
    ) -> None:
        self._given = {"n": n}
        super().__init__(observation_space, action_space, **common)

    @property
    def _quick(self) -> bool:  # type: ignore[override]
        return bool(np.max(self._options["n"]) <= 64)

    def _checked_own_options(self, **given: Any) -> dict[str, Any]:
        checked = options.per_agent(self._name, "n", given["n"], self.n_agents)
        return {"n": checked}

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        shape = lanes, max(8, 1 << (int(np.max(self._options["n"])) - 1).bit_length())
        return {
            "recent_states": Block(shape, np.int64, self._state_bounds()),
            "recent_actions": Block(shape, np.int64, (0, self._actions.size - 1)),
            "recent_rewards": Block(shape, np.float64),
        }

    def _own_parts(self, memory: dict[str, Any]) -> tuple[Any, ...]:
        ring = [memory[f"recent_{name}"] for name in ("states", "actions", "rewards")]
        return np.full(self._count, self._options["n"], np.int64), *ring, ring[0].shape[1]


class DynaQ(TabularAgent):
    """Q-learning that also replays `planning_steps` remembered transitions after each real one.

    It remembers only the last outcome of each pair, so it suits problems with little chance.
    See `TabularAgent` for the other options.
    """

    _rule, _quick = dyna.DynaQ, False

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        planning_steps: ArrayLike = 10,
        **common: Unpack[TabularOptions],
    ) -> None:
        self._given = {"planning_steps": planning_steps}
        super().__init__(observation_space, action_space, **common)

    def _checked_own_options(self, **given: Any) -> dict[str, Any]:
        if self._tiling:
            raise ValueError("DynaQ: its model needs one row a state, which Tiles lack; use Bins")
        checked = options.per_agent(
            self._name, "planning_steps", given["planning_steps"], self.n_agents
        )
        return {"planning_steps": checked}

    def _own_blocks(self) -> dict[str, Block]:
        n_pairs = self._n_rows * self._actions.size
        shape = self._count, n_pairs
        return {
            "model_successors": Block(shape, np.int64, (-1, self._n_rows)),
            "model_rewards": Block(shape, np.float64),
            "model_legal": Block(shape, np.bool_),
            "model_tried": Block(shape, np.int64, (0, n_pairs - 1)),
            "model_n_tried": Block((self._count,), np.int64, (0, n_pairs)),
        }

    def _own_parts(self, memory: dict[str, Any]) -> tuple[Any, ...]:
        steps = np.full(self._count, self._options["planning_steps"], np.int64)
        model = [memory[name] for name in self._own_blocks()]
        return steps, *model, self._n_rows * self._actions.size
