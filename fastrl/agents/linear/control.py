"""The tabular algorithms over a user's features, where the table's rows are weights."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._common.gym_audit import NotCompilable
from fastrl._core.learner import Learner
from fastrl._core.linear.basis import Basis
from fastrl._core.linear.control import BasisStates, LinearTable
from fastrl.agents.linear import features
from fastrl.agents.linear.weights import WeightLayout, values_of
from fastrl.agents.memory import Block
from fastrl.agents.options import Option
from fastrl.agents.schedules import counts_type
from fastrl.agents.tabular import values
from fastrl.agents.tabular.base import TabularAgent
from fastrl.agents.tabular.masks import RememberedMasks
from fastrl.agents.tabular.storage import Storage
from fastrl.backends.job import Job, Placement
from fastrl.backends.select import RunPlan
from fastrl.spaces.space import Space


class LinearAgent(TabularAgent):
    """The base of the tabular agents that also take a matrix or a function as `features`.

    With any other `features` it leaves everything to `TabularAgent`.
    """

    features: Option[Any] = Option(
        default=None,
        doc="`Bins` or `Tiles`, which turn continuous observations into rows. Or a matrix "
        "`[state, feature]`, a function from an observation to its features, or `SparseFeatures`: "
        "`q` and `initial_q` are then weights, `[feature, action]`.",
    )

    _map: Any = None  # a `FeatureMap`

    # What an algorithm may set.

    def _linear_fields(self, table: LinearTable, memory: dict[str, Any]) -> dict[str, Any]:
        """Return the rule's `table`, and the fields that it adds to `Tabular`."""
        return {"table": table, **self._rule_fields(memory)}

    def _trace_length(self) -> Any:
        """Return about how many steps' features add up in a trace, or 0 if there is none."""
        return 0

    # The public members.

    @property
    def weights(self) -> NDArray[Any]:
        """Another name for `q`, whose rows are the weights of features."""
        return self.q

    @weights.setter
    def weights(self, new: ArrayLike) -> None:
        self._write_table(new)

    @property
    def policy(self) -> NDArray[np.int64]:
        """The index of the lowest best legal action in each state, `[state]` or `[agent, state]`.

        Raises:
            TypeError: With `Tiles` or a function of the observation, where no row stands for a
                state.
            ValueError: If a state's legal values hold a NaN.
        """
        if self._map is None:
            return super().policy
        if not self._map.by_row:
            raise TypeError("these features have no list of states: use predict(observation)")
        found = self._linear_values(np.arange(self._n_rows), np.zeros((self._n_rows, 0)))
        illegal = self._masks.illegal(None) if self._masks else None
        found = found if illegal is None else np.where(illegal.reshape(found.shape), -np.inf, found)
        if np.isnan(found).any():
            raise ValueError(f"{self._name} has a NaN among its weights, so no action is best")
        return self._unbatched(found.argmax(axis=-1))

    def action_values(self, observation: Any) -> NDArray[np.float64]:
        if self._map is None:
            return super().action_values(observation)
        size = self._observations.batch_size(observation)
        batch = self._observations.read_batch(observation, 1 if size is None else size)
        found = self._linear_values(*batch)
        return self._unbatched(found[:, 0] if size is None else found)

    def encode(self, observation: Any) -> Any:
        self._require_rows("encode")
        return super().encode(observation)

    def decode(self, row: ArrayLike) -> Any:
        self._require_rows("decode")
        return super().decode(row)

    action_values.__doc__ = TabularAgent.action_values.__doc__
    encode.__doc__, decode.__doc__ = TabularAgent.encode.__doc__, TabularAgent.decode.__doc__

    def _require_rows(self, what: str) -> None:
        if self._map is not None:
            raise TypeError(f"{self._name}: {what} needs a row for each state, not features")

    def _linear_values(self, rows: Any, vectors: Any) -> Any:
        found = values_of(self, self._layout, self._map, rows, vectors)
        return found.reshape(*found.shape[:2], self._layers, self._actions.size).mean(axis=2)

    # Building the agent.

    def _observations_from(self, space: Any) -> Space:
        if features.is_users(self._options["features"]):
            return features.observations_for(self._options["features"], space)
        return super()._observations_from(space)

    def _build(self) -> None:
        options = self._options
        if not features.is_users(options["features"]):
            return super()._build()
        unsuited = {
            "q": options.pop("q") is not None,
            "dtype": options["dtype"] == "float32",
            "table": options["table"] == "sparse",
            "ucb": options["ucb"] is not None,
        }
        if any(unsuited.values()):
            name = max(unsuited, key=unsuited.__getitem__)
            raise ValueError(f"{self._name}: this {name}= is for tables, so drop it or features=")
        self._map = features.fitted(self._name, options["features"], self._observations)
        options |= {"features": self._map.option, "dtype": "float64", "table": "dense"}
        self._given_q = self._binning = self._tiling = self._index = self._last = None
        self._n_rows = self._map.n_states if self._map.by_row else self._states_held() + 1
        self._n_tables, n_actions, length = self._count, self._actions.size, self._trace_length()
        if options["alpha"] is None:
            square = (self._map.square or 1.0) * np.maximum(1, length)
            options["alpha"] = np.minimum(1, 0.1 / square).tolist()
            options["alpha"] = self._declared["alpha"].checked("", options["alpha"], self.n_agents)
        self._fill_in_defaults()
        self._check_options()
        if options["initial_q"] is not None:
            label, shape = f"{self._name}: initial_q", (self._count, self._map.count, n_actions)
            options["initial_q"] = values.starting(
                label, options["initial_q"], shape, np.dtype(float)
            )
        for name in self._schedules():
            self._visit_blocks(name, options[name])

        self._layout = WeightLayout(
            "q", self._map.count, self._layers * n_actions, self._map.dense, bool(np.any(length))
        )
        blocks = self._layout.blocks(self._count) | self._own_blocks()
        if self._map.by_row:
            blocks["forbidden"] = Block((self._count, self._n_rows, n_actions), np.bool_)
        self._allocate(blocks | self._lane_blocks(self._count))
        self._agent_states["table"] = np.arange(self._count) * self._layout.size
        forbidden = self._memory.get("forbidden")
        self._masks = None if forbidden is None else RememberedMasks(forbidden, False)
        no_rows = np.zeros((self._count, self._layers, 0, n_actions))
        self._storage = Storage(no_rows, self._count, None, False, False)

    def _lane_blocks(self, lanes: int) -> dict[str, Block]:
        blocks = super()._lane_blocks(lanes)
        if self._map is None:
            return blocks
        return blocks | self._layout.trace_blocks(lanes) | self._map.blocks(lanes, self._n_rows)

    def _visit_blocks(self, name: str, schedule: Any) -> dict[str, Block]:
        if self._map is not None and counts_type(schedule):
            raise ValueError(
                f"{self._name}: {name}={type(schedule).__name__} counts the visits to a table's "
                "rows, which these features do not have"
            )
        return super()._visit_blocks(name, schedule)

    def _layer(self, layer: int) -> NDArray[Any]:
        if self._map is None:
            return super()._layer(layer)
        first = layer * self._actions.size
        return self._unbatched(
            self._layout.read(self._memory)[..., first : first + self._actions.size]
        )

    def _write_table(self, new: ArrayLike) -> None:
        if self._map is None:
            return super()._write_table(new)
        label, shape = f"{self._name}: q", self._layer(0).shape
        self._layout.write(self._memory, values.broadcastable(label, new, shape, np.dtype(float)))

    def _write_initial_q(self, q: NDArray[Any], agents: Any) -> None:
        if self._map is None:
            return super()._write_initial_q(q, agents)
        if (start := self._options["initial_q"]) is not None:
            shape = self._count, self._map.count, self._actions.size
            start = np.tile(np.broadcast_to(start, shape)[agents], self._layers)
            self._layout.shaped(q)[agents] = start

    # Putting the rules together.

    @property
    def _light(self) -> bool:  # type: ignore[override]
        if self._map is None:
            return super()._light
        return super()._light and not self._map.in_python and self._layout.size <= 256

    def _linear_table(self, memory: dict[str, Any], basis: Basis, defers: bool) -> LinearTable:
        return LinearTable(
            n_actions=self._actions.size,
            weights=self._layout.part(memory, basis, defers=defers),
            scratch=self._storage.scratch(),
        )

    def _new_learner(self, placement: Placement) -> Learner:
        if self._map is None:
            return super()._new_learner(placement)
        memory = self._lane_memory(placement)
        basis = self._map.basis(memory)
        return self._rule(
            features=BasisStates(basis=basis),
            policy=self._exploring_policy(),
            alpha=self._schedule("alpha"),
            **self._linear_fields(
                self._linear_table(memory, basis, placement.lanes is None), memory
            ),
        )

    def _greedy(self) -> Learner:
        if self._map is None:
            return super()._greedy()
        basis = self._map.scratch_basis(self._count)
        table = self._linear_fields(self._linear_table(self._memory, basis, True), self._memory)
        return self._greedy_on(BasisStates(basis=basis), table["table"])

    def _prefetcher(self, plan: RunPlan) -> Learner | None:
        return super()._prefetcher(plan) if self._map is None else None

    def _far_table(self) -> Any:
        return super()._far_table() if self._map is None else np.zeros(0)

    def _plan(self, env: Any, backend: str) -> RunPlan:
        if self._map is not None and backend == "cuda":
            raise NotCompilable('backend="cuda" is for tables, not for a user\'s features')
        return super()._plan(env, backend)

    def _job(self, *arguments: Any) -> Job:
        job = super()._job(*arguments)
        if self._map is not None and self._map.in_python:
            job.threads = 1  # more would only queue for the interpreter
        return job
