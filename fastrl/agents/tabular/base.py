"""What the tabular algorithms share: a table, a policy and their schedules."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, ClassVar, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastrl._common import checks
from fastrl._core import policies
from fastrl._core.entry.handle import MaskMemory
from fastrl._core.entry.replay import Logged
from fastrl._core.features import Features
from fastrl._core.jit.interrupts import interrupts_deferred
from fastrl._core.learner import Learner
from fastrl._core.tabular import greedy, one_step
from fastrl._core.tabular.prefetch import Prefetcher
from fastrl._core.values import tables
from fastrl._core.values.sparse import SECOND_LAYER
from fastrl.agents import schedules
from fastrl.agents.allowed import FloatType, OneOf
from fastrl.agents.base import Agent
from fastrl.agents.memory import Block
from fastrl.agents.options import Option
from fastrl.agents.schedules import Schedule, Scheduled, Settling
from fastrl.agents.tabular import growth, values
from fastrl.agents.tabular.kinds import Kind, TableKind, reader_for
from fastrl.agents.tabular.masks import RememberedMasks
from fastrl.agents.tabular.row_index import RowIndex
from fastrl.agents.tabular.storage import Storage, reading
from fastrl.backends.job import Placement
from fastrl.backends.select import RunPlan
from fastrl.envs.native import CACHE_BYTES
from fastrl.spaces.features import Bins, Tiles, Tiling, fit
from fastrl.spaces.keyed import KeyedSpace
from fastrl.spaces.packing import Packing
from fastrl.spaces.space import Space

# A table beyond both, as for a one-hot space, would be nearly all empty.
_MANY_ROWS, _MANY_DIMENSIONS = 2**20, 12
_FEW_ROWS = 2**16  # if a table of so few is too large, it is for its agents or actions


class LiveTable(Option[NDArray[np.floating] | None]):
    """The option `q`, whose attribute is the agent's table whether or not one was given."""

    @overload
    def __get__(self, agent: None, owner: Any = None) -> Self: ...
    @overload
    def __get__(self, agent: object, owner: Any = None) -> NDArray[Any]: ...
    def __get__(self, agent: Any, owner: Any = None) -> Any:
        return self if agent is None else agent._read_table()

    def __set__(self, agent: Any, value: ArrayLike | None) -> None:
        agent._write_table(value)


class TabularAgent(Agent):
    """The base of the agents that keep a value for each state and action."""

    observation_space = Agent.observation_space.replace(
        doc="The observations, as a count or a Gymnasium space. With None, any hashable value or "
        "array is a state. A float `Box` needs `features`, or a sparse `table`."
    )
    alpha: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, 1, record="alpha", counts="pairs"),
        doc="The step size α. None means `Settling()`, or 0.1 with `Tiles`, or 0.1 over "
        "the largest x · x with other features x.",
    )
    epsilon: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, 1, record="exploration", counts="states"),
        doc="The chance ε of a uniformly random legal action. None means 0.1, unless there is a "
        "`temperature` or `ucb`.",
    )
    temperature: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, record="exploration", counts="states"),
        doc="The temperature of softmax exploration, in place of `epsilon`; 0 is greedy.",
    )
    ucb: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, record="exploration"),
        doc="The weight c of upper confidence bounds, in place of `epsilon`. The agent takes the "
        "best q + c √(ln t / n), where t counts the visits to the state and n the action's.",
    )
    initial_q: Option[ArrayLike | None] = Option(
        default=None,
        allowed=values.StartingValues(),
        doc="The starting values, broadcast to `[state, action]` or `[agent, state, action]`. "
        "None means 0.",
    )
    q: LiveTable = LiveTable(
        default=None,
        sweepable=False,
        doc="The live table, `[state, action]` or `[agent, state, action]`; what you write to it "
        "is obeyed. Give a C-contiguous array to have it used in place. A population shares one "
        "that is `[state, action]`.",
    )
    dtype: Option[DTypeLike | None] = Option(
        default=None,
        allowed=FloatType(),
        doc="The type of the table. None means float64, or that of a given `q`.",
    )
    features: Option[Bins | Tiles | None] = Option(
        default=None, doc="`Bins` or `Tiles`, which turn continuous observations into rows."
    )
    table: TableKind = TableKind(
        default="auto",
        allowed=OneOf("auto", "dense", "sparse"),
        doc="A dense table has a row for every state, and a sparse one for each state that it has "
        "met. Both learn the same values. The default is dense if that fits in memory, unless "
        "it has over 2²⁰ rows for 12 or more dimensions. The attribute shows which it is.",
    )

    # What an algorithm may set, besides options of its own. Only `_rule` is required.

    _rule: ClassVar[type[one_step.Tabular]]
    _layers: ClassVar[int] = 1  # tables for each agent
    # These three only affect speed, and False is always safe.
    _caches_max: ClassVar[bool] = True  # the rule writes only through `Table.update`
    _quick: ClassVar[bool] = True  # a step makes a handful of updates at most
    _prefetchable: ClassVar[bool] = True  # the rule draws one random number a step

    _takes_any_action = True

    def _check_options(self) -> None:
        """Raise if options that are each valid do not go together."""

    def _own_blocks(self) -> dict[str, Block]:
        """Describe the algorithm's lasting arrays, each `[agent, ...]`, to be saved and reset."""
        return {}

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        """Describe the arrays that matter only during an episode, each `[lane, ...]`.

        A lane is an episode under way: one for each agent, or for each sub-env of a vector env.
        """
        return {}

    def _states_held(self) -> int:
        """Return how many of an episode's latest states the rule may still read or update."""
        return 2

    def _rule_fields(self, memory: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that `_rule` adds to `Tabular`. `memory` has the blocks' arrays."""
        return {}

    # The public members.

    @property
    def policy(self) -> NDArray[np.int64]:
        """The index of the lowest best legal action in each row, `[state]` or `[agent, state]`.

        Raises:
            TypeError: With `Tiles`, where no row stands for a state.
            ValueError: If a state's legal values hold a NaN.
        """
        if self._tiling:
            raise TypeError("with Tiles no row stands for a state: use predict(observation)")
        q, illegal = self.q, self._masks.illegal(self._index) if self._masks else None
        if illegal is not None:
            q = np.where(illegal.reshape(q.shape), -np.inf, q)
        best = q.argmax(axis=-1)  # a NaN comes first
        if np.isnan(np.take_along_axis(q, best[..., None], -1)).any():
            checks.require(
                f"{self._name}: q", q, ~np.isnan(q), "a number, for an action to be best"
            )
        return best

    def encode(self, observation: Any) -> Any:
        """Return an observation's row of the table.

        Args:
            observation: One observation, or a batch.

        Returns:
            An int, or `[batch]`. With `Tiles` there is a last axis, of one row for each tiling.

        Raises:
            ValueError: If an observation is outside the space, or a sparse table has no row for it.
        """
        if self._index:
            rows, size = self._rows_of(observation)
            rows = self._index.merged_rows(rows)
            if (unseen := (rows < 0).any(axis=1)).any():
                which = repr(observation) if size is None else f"observation[{unseen.argmax()}]"
                raise ValueError(
                    f"{self._name} has no row for {which:.200}, as it has not learned there; "
                    "action_values takes any observation"
                )
            rows = rows if self._tiling else rows[:, 0]
            return rows if size is not None else rows[0] if self._tiling else int(rows[0])
        size = self._observations.batch_size(observation)
        if size is None and self._binning is None:
            return self._observations.read_one(observation)[0]
        rows, vectors = self._observations.read_batch(observation, 1 if size is None else size)
        rows = self._binning.encode(vectors) if self._binning else rows
        return rows if size is not None else rows[0] if self._tiling else int(rows[0])

    def decode(self, row: ArrayLike) -> Any:
        """Return the observation that a row of the table stands for.

        Args:
            row: An index, or an array of them.

        Returns:
            One observation or a batch. With `features` it is the centre of the bin or tile.

        Raises:
            ValueError: If the table has no such row.
        """
        if self._index:
            keys = self._index.merged_keys()
            return self._index.packing.decode(keys[checks.indices("row", row, len(keys))])
        rows = checks.indices("row", row, self._n_rows)
        return self._binning.centres(rows) if self._binning else self._observations.decode(rows)

    def action_values(self, observation: Any) -> NDArray[np.float64]:
        """Return the estimated return of each action. A state that is new has `initial_q`.

        Args:
            observation: One observation, or a batch. All agents of a population get the same.

        Returns:
            `[action]`, or `[observation, action]` for a batch. A population adds a leading axis.

        Raises:
            ValueError: If an observation is outside the space.
        """
        rows, size = self._rows_of(observation)
        tables = np.arange(self._count)[:, None, None] % self._n_tables
        cells = self._memory["q"][tables, :, rows]  # [agent, observation, tiling, layer, action]
        found = cells.sum(axis=2, dtype=float).mean(axis=2)
        return self._unbatched(found[:, 0] if size is None else found)

    def _rows_of(self, observation: Any) -> tuple[NDArray[np.int64], int | None]:
        """Return rows as `[agent or 1, observation, tiling]`, and the size of the batch if any."""
        reader = self._observations.without_adding()
        size = reader.batch_size(observation)
        if size is None:
            number, vector = reader.read_one(observation)
            numbers, vectors = np.array([number]), vector[None]
        else:
            numbers, vectors = reader.read_batch(observation, size)
        if self._index:
            return self._index.find(numbers, vectors), size
        rows = self._binning.encode(vectors) if self._binning else numbers
        return (rows if self._tiling else rows[:, None])[None], size

    # Building the agent.

    def _observations_from(self, space: Any) -> Space:
        if self._options["features"] is not None:
            return Space(space, "observation", as_vector=True)
        return reader_for(space, self._options["table"])

    def _build(self) -> None:
        options = self._options
        q = self._given_q = options.pop("q")  # it is saved with the memory, not as an option
        features = options["features"]
        self._binning = None if features is None else fit(features, self._observations)
        self._tiling = self._binning if isinstance(self._binning, Tiling) else None
        options["features"] = copy.deepcopy(features)
        self._fill_in_defaults()
        self._check_options()

        space, binning = self._observations, self._binning
        obstacle = binning.why_not_dense() if binning else None
        if obstacle and options["table"] == "dense":
            raise ValueError(obstacle)
        numbered = not obstacle if binning else not space.as_vector and space.is_pure
        if numbered and options["table"] != "sparse":
            n_rows = binning.n_rows if binning else space.size
            asked = options["table"] == "dense" or q is not None
            asked = asked or values.by_state(options["initial_q"])
            if asked or n_rows <= _MANY_ROWS or space.n_inputs < _MANY_DIMENSIONS:
                try:
                    return self._build_table("dense", n_rows)
                except MemoryError:
                    if asked or n_rows <= _FEW_ROWS:
                        raise
        self._packing = Packing(space, binning)
        self._build_table("sparse", self._capacity_for(0))

    def _build_table(self, table_kind: Kind, n_rows: int) -> None:
        options, q = self._options, self._given_q
        self._n_rows, self._grows = n_rows, table_kind == "sparse"
        self._index: RowIndex | None = None
        shape = 1 if self._grows else n_rows, self._actions.size
        if self._grows:
            values.require_no_rows(self._name, q, self._as_table(options["initial_q"]))
            self._byte_limit *= n_rows  # a file holds one row at least
        kind = self._checked_kind(q, options["dtype"], shape)
        options["dtype"] = kind.name
        self._shares_table = q is not None and q.ndim == 2 and self.n_agents is not None
        self._n_tables = 1 if self._shares_table else self._count
        if options["initial_q"] is not None:
            label, start = f"{self._name}: initial_q", self._as_table(options["initial_q"])
            options["initial_q"] = values.starting(label, start, (self._n_tables, *shape), kind)

        self._allocate(self._blocks_for(n_rows))
        if q is not None:
            self._memory["q"] = np.asarray(q).reshape(self._n_tables, self._layers, *shape)
        if self._grows:
            self._index = RowIndex(self._packing, self._count, n_rows)
        options["table"] = table_kind
        self._lanes: tuple[Placement, dict[str, Any]] | None = None  # see `_lane_memory`
        self._present_memory()

    def _blocks_for(self, n_rows: int) -> dict[str, Block]:
        """Describe all the arrays, for a table of so many rows."""
        options, actual, self._n_rows = self._options, self._n_rows, n_rows
        try:
            shape = n_rows, self._actions.size
            table = Block((self._n_tables, self._layers, *shape), options["dtype"])
            blocks = {"q": table} if self._given_q is None else {}
            if self._binning is None:
                blocks["forbidden"] = Block((self._n_tables, *shape), np.bool_)
            if self._exploration == "ucb":
                blocks["ucb_counts"] = Block(table.shape, np.float64, (0, 2**53))
                blocks["ucb_bonuses"] = Block(table.shape, np.float64, (0, np.inf))
            for name in self._schedules():
                blocks |= self._visit_blocks(name, options[name])
            return blocks | self._own_blocks() | self._lane_blocks(self._count)
        finally:
            self._n_rows = actual

    def _lane_blocks(self, lanes: int) -> dict[str, Block]:
        blocks = self._episode_blocks(lanes)
        if self._grows:
            blocks |= RowIndex.lane_blocks(self._packing, lanes, self._n_rows, self._states_held())
        return blocks

    def _present_memory(self) -> None:
        """Make all that points into the arrays."""
        self._agent_states["table"] = np.arange(self._n_tables) * self._memory["q"][0].size
        self._masks = None
        if self._binning is None:
            self._masks = RememberedMasks(self._memory["forbidden"], self._shares_table)
        caches_max = self._caches_max and self._exploration == "epsilon"
        self._storage = Storage(
            self._memory["q"], self._count, self._tiling, caches_max, self._grows
        )
        self._last: tuple[Any, Placement, Learner] | None = None  # see `_learner`

    def _fill_in_defaults(self) -> None:
        """Settle the defaults that depend on other options, and the way of exploring."""
        options = self._options
        ways = [name for name in ("epsilon", "temperature", "ucb") if options[name] is not None]
        if len(ways) > 1:
            raise TypeError(f"{self._name}: give {ways[0]} or {ways[1]}, not both")
        self._exploration = ways[0] if ways else "epsilon"
        if self._exploration == "ucb" and self._tiling:
            raise ValueError(f"{self._name}: ucb counts states, which Tiles do not have; use Bins")
        if options[self._exploration] is None:
            options["epsilon"] = 0.1
        if options["alpha"] is None:
            options["alpha"] = 0.1 if self._tiling else Settling()

    def _visit_blocks(self, name: str, schedule: Any) -> dict[str, Block]:
        if (kind := schedules.counts_type(schedule)) is None:
            return {}
        if self._tiling:
            raise ValueError(
                f"{self._name}: {name}={type(schedule).__name__} counts states, which Tiles do "
                "not have; use Bins"
            )
        pairs = self._n_tables, self._layers, self._n_rows, self._actions.size
        shape = pairs if self._schedules()[name].counts == "pairs" else pairs[:-1]
        return {f"{name}_visits": Block(shape, kind, (0, 2**53))}

    def _read_table(self) -> NDArray[Any]:
        table = self._layer(0)
        return table if self._given_q is None else self._given_q

    def _layer(self, layer: int) -> NDArray[Any]:
        table = self._memory["q"][:, layer]
        return self._unbatched(self._index.merged(table) if self._index else table)

    def _write_table(self, new: ArrayLike) -> None:
        if self._index and self._count > 1:
            raise AttributeError(f"{self._name}: the q of a sparse population is a read-only copy")
        table, new = self._read_table(), self._as_table(new)
        table[...] = values.broadcastable(f"{self._name}: q", new, table.shape, table.dtype)

    # Putting the rules together.

    @property
    def _light(self) -> bool:  # type: ignore[override]
        cells = self._actions.size * (self._tiling.tilings if self._tiling else 1)
        return self._quick and self._exploration == "epsilon" and cells <= 256

    def _learner(self, placement: Placement) -> Learner:
        """Reuse the last one if it fits, as building it would be most of a short call."""
        if placement.lanes is not None:
            return self._new_learner(placement)
        # The mask is known by its id, which stays its own while `_last` holds the placement.
        where = placement.worker_slots, id(placement.action_mask)
        key = self._storage.gains_by_max_cache(placement) and where
        if self._last is None or self._last[0] != key:
            self._last = key, placement, self._new_learner(placement)
        return self._last[2]

    def _new_learner(self, placement: Placement) -> Learner:
        memory = self._lane_memory(placement)
        features = self._features(memory)
        learner = self._rule(
            features=features,
            policy=self._exploring_policy(),
            alpha=self._schedule("alpha"),
            **self._table_fields(placement),
            **self._rule_fields(memory),
        )
        return reading(learner, features)

    def _exploring_policy(self) -> policies.Policy:
        schedule = self._schedule(self._exploration)
        if self._exploration == "epsilon":
            return policies.EpsilonGreedy(schedule=schedule)
        scratch = self._storage.scratch()
        if self._exploration == "temperature":
            return policies.Softmax(schedule=schedule, scratch=scratch)
        arrays = {name: self._memory[f"ucb_{name}"] for name in ("counts", "bonuses")}
        return policies.UpperBound(schedule=schedule, scratch=scratch, **arrays)

    def _replayer(self) -> tuple[Learner, bool]:
        learner: Any = self._learner(Placement())
        own, ahead = learner.policy, isinstance(learner, one_step.Sarsa)
        policy = Logged(schedule=own.schedule, own=own, looks_ahead=ahead)
        table = learner.table
        if type(table) is tables.Plain:  # the log shows much earlier what to load
            table = dataclasses.replace(table, far=False)
        return dataclasses.replace(learner, policy=policy, table=table), ahead

    def _far_table(self) -> Any:
        q = self._memory["q"]
        by_observation = not (self._binning or self._grows)
        return q if by_observation and q[0].nbytes > CACHE_BYTES // 2 else q[:0]

    def _lane_memory(self, placement: Placement) -> dict[str, Any]:
        """Return the memory for a placement, whose lanes keep their episodes as the table grows."""
        if placement.lanes is None:
            return self._memory
        blocks = self._lane_blocks(placement.lanes)
        if not self._grows:
            return self._memory_with(blocks)
        last = self._lanes[1] if self._lanes and self._lanes[0] is placement else {}
        self._lanes = placement, growth.enlarged(last, blocks)
        return self._memory | self._lanes[1]

    def _table_fields(self, placement: Placement) -> dict[str, Any]:
        """Return the rule's `table`, which it acts on, and any more for several `_layers`."""
        return {"table": self._storage.with_max_cache(self._storage.plain(), placement)}

    def _features(self, memory: dict[str, Any] | None = None) -> Features:
        """Only features that are given the learner's `memory` add rows to a sparse table."""
        if self._index:
            return self._index.part(memory or self._index.blank_lanes(), memory is not None)
        return self._binning.grid if self._binning else Features()

    def _schedule(self, name: str) -> Any:
        """Return the part that gives a scheduled option's value to the rule."""
        cells_per_slot = 1 if self._schedules()[name].counts == "pairs" else self._actions.size
        counts = self._memory.get(f"{name}_visits")
        rule: Any = schedules.rule_for(self._options[name], counts, cells_per_slot)
        return dataclasses.replace(rule, far=True) if self._grows and counts is not None else rule

    def _seen_masks(self) -> MaskMemory:
        return self._masks.seen if self._masks else MaskMemory()

    def _greedy(self) -> Learner:
        return self._greedy_on(self._features(), self._table_fields(Placement())["table"])

    def _greedy_on(self, features: Features, table: Any) -> Learner:
        if self._masks is None:
            return reading(greedy.Greedy(features=features, table=table), features)
        model = self._masks.model
        return greedy.MaskedGreedy(
            features=features,
            table=table,
            seen=self._masks.seen,
            model_masks=model,
            n_model_states=0 if model is None else len(model),
        )

    def _prefetcher(self, plan: RunPlan) -> Learner | None:
        env = plan.compiled
        if not (self._light and self._prefetchable and env and env.per_episode_rng):
            return None
        table, epsilon = self._storage.plain(), self._schedule("epsilon")
        return Prefetcher(features=self._features(), table=table, epsilon=epsilon)

    def _learning_in(self, plan: RunPlan) -> None:
        if self._masks:
            old, env = self._masks.model, plan.compiled
            gives_masks = env.gives_masks if env else plan.use_action_mask
            self._masks.start_learning(env.action_mask if env else None, gives_masks)
            if self._masks.model is not old:
                vars(self).pop("_predictor", None)

    def _plan(self, env: Any, backend: str) -> RunPlan:
        if self._given_q is not None and not self._given_q.flags.writeable:
            raise ValueError(f"{self._name}: q has been made read-only")
        if self._grows and backend == "cuda":
            raise ValueError(f'backend="cuda" needs table="dense", and this {self._name} is sparse')
        return super()._plan(env, backend)

    def _change_kind(self, name: str, new: Any) -> None:
        blocks = self._visit_blocks(name, new)
        for block in blocks.values():
            checks.fits_in_memory(f"{self._name}: the visit counts of {name}", block.nbytes)
        for arrays in self._memory, self._blocks:
            arrays.pop(f"{name}_visits", None)
        self._blocks |= blocks
        self._memory = self._memory_with(blocks)

    def _rebuild(self) -> None:
        self._last = None
        super()._rebuild()

    def _renew(self, agents: Any, fresh: bool) -> None:
        for name in self._schedules():
            self._install(name, agents)
        if self._index and not fresh:
            if isinstance(agents, slice):
                if isinstance(self._observations, KeyedSpace):
                    self._observations.keys.clear()
                return self._resize(self._capacity_for(0), keep=False)
            self._index.forget(agents)
        own = self._own_blocks() | self._lane_blocks(self._count)
        keeps_table = self._shares_table and not isinstance(agents, slice)
        if not fresh:
            for name, array in self._memory.items():
                if name in own or not keeps_table:
                    array[agents] = 0
            if self._masks:
                self._masks.adopt(self._masks.model)
        if not keeps_table:
            self._write_initial_q(self._memory["q"], agents)

    def _write_initial_q(self, q: NDArray[Any], agents: Any) -> None:
        if (start := self._options["initial_q"]) is not None:
            start = start / self._tiling.tilings if self._tiling else start
            q[agents] = np.broadcast_to(start, q[:, 0].shape)[agents, None]

    def _extra_arrays(self) -> dict[str, Any]:
        model = self._masks.model if self._masks else None
        extras = {} if model is None else {"model_mask": model}
        return extras | self._index.observations() if self._index else extras

    def _take_extra_arrays(self, arrays: dict[str, Any]) -> None:
        if (model := arrays.get("model_mask")) is not None:
            shape = -1 if self._index else self._n_rows, self._actions.size
            model = checks.flags("model_mask", model).reshape(shape).copy()
        if self._masks:
            self._masks.adopt(model)
            vars(self).pop("_predictor", None)
        if self._index:
            self._index.adopt(arrays)

    def _field_bounds(self) -> dict[str, tuple[int, int]]:
        return super()._field_bounds() | {"state": self._state_bounds()}

    def _state_bounds(self) -> tuple[int, int]:
        tiling = self._tiling
        if tiling and self._grows:
            return 0, SECOND_LAYER - 1
        return 0, (1 << tiling.bits * self._observations.n_inputs if tiling else self._n_rows) - 1

    # Growing a sparse table.

    def _capacity_for(self, n_rows: int) -> int:
        return RowIndex.capacity_for(self._packing, n_rows, self._count, self._actions.size)

    def _make_room(self) -> None:
        if self._index and self._index.is_full():
            self._resize(self._capacity_for(int(self._index.counts.max())), keep=True)

    def _resize(self, capacity: int, keep: bool) -> None:
        """Move to arrays of another size, and `keep` what was learned or not."""
        old, blocks = self._index, self._blocks_for(capacity)
        assert old
        size = growth.checked_size(self._name, old, capacity, blocks)
        memory = growth.enlarged(self._memory if keep else {}, blocks)
        self._write_initial_q(memory["q"][:, :, old.capacity if keep else 0 :], slice(None))
        index = RowIndex(self._packing, self._count, capacity)
        if keep:
            index.take(old.keys, old.counts)
        with interrupts_deferred():
            model = self._masks.model if self._masks else None
            old.retire()
            self._memory, self._blocks, self._nbytes = memory, blocks, size
            self._index, self._n_rows = index, capacity
            self._present_memory()
            if self._masks:
                self._masks.adopt(model)
            self._entries.bind(self._handle(self._learner(Placement()), self._agent_states))
            vars(self).pop("_predictor", None)

    def _saved_memory(self) -> dict[str, Any]:
        if self._index is None:
            return self._memory
        keys = self._index.saved_keys()
        blocks = self._blocks_for(keys.shape[1])
        used = {
            name: growth.corner(self._memory[name], each.shape) for name, each in blocks.items()
        }
        return used | {"keys": keys, "n_rows": self._index.counts.copy()}

    def _memory_to_fill(self, arrays: dict[str, Any]) -> dict[str, Any]:
        if self._index is None:
            return self._memory
        n_rows = self._index.rows_in(arrays)
        self._resize(self._capacity_for(n_rows), keep=False)
        shapes = {name: each.shape for name, each in self._blocks_for(n_rows).items()}
        # An agent that is taken out of a population brings the empty episode of a new agent.
        for name in self._lane_blocks(1):
            shapes[name] = self._count, *arrays[name].shape[1:]
        return {name: growth.corner(self._memory[name], shape) for name, shape in shapes.items()}

    # Checking options.

    def _as_table(self, given: Any) -> Any:
        """Return a DataFrame, or an array with an axis for each dimension, as `[state, action]`."""
        states: Any = self._observations.counts
        if self._binning:
            states = [self._n_rows] if self._tiling else self._binning.counts
        states = [1] if self._grows else states
        return values.as_rows(given, tuple(states), tuple(self._actions.counts))

    def _checked_kind(self, q: Any, dtype: Any, shape: tuple[int, int]) -> np.dtype[Any]:
        """Check `q` and `dtype`, and return the type of the values."""
        if q is None:
            return np.dtype(dtype or np.float64)
        label = f"{self._name}: q"
        if self._layers > 1:
            raise TypeError(f"{label} cannot be given, as there are two tables; use initial_q")
        values.require_table(label, q, shape, self.n_agents)
        if dtype is not None and dtype != q.dtype:
            raise ValueError(f"{label} is {q.dtype}, but dtype is {dtype}")
        return q.dtype
