"""What the tabular algorithms share: a table, a policy and their schedules."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastrl._common import checks
from fastrl._core import policies
from fastrl._core.entry.handle import MaskMemory
from fastrl._core.features import Features
from fastrl._core.learner import Learner
from fastrl._core.tabular import greedy, one_step
from fastrl._core.tabular.prefetch import Prefetcher
from fastrl.agents import schedules
from fastrl.agents.allowed import FloatType
from fastrl.agents.base import Agent
from fastrl.agents.memory import Block
from fastrl.agents.options import Option
from fastrl.agents.schedules import Schedule, Scheduled, Settling
from fastrl.agents.tabular import values
from fastrl.agents.tabular.masks import RememberedMasks
from fastrl.agents.tabular.storage import Storage
from fastrl.backends.job import Placement
from fastrl.backends.select import RunPlan
from fastrl.spaces.features import Bins, Tiles, Tiling, fit
from fastrl.spaces.space import Space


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
        doc="The observations, as a count or a Gymnasium space. It must be finite, unless there "
        "are `features`."
    )
    alpha: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, 1, record="alpha", counts="pairs"),
        doc="The step size α. None means `Settling()`, or 0.1 with `Tiles`.",
    )
    epsilon: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, 1, record="exploration", counts="states"),
        doc="The chance ε of a uniformly random legal action. None means 0.1, unless there is a "
        "`temperature`.",
    )
    temperature: Option[ArrayLike | Schedule | None] = Option(
        default=None,
        allowed=Scheduled(0, record="exploration", counts="states"),
        doc="The temperature of softmax exploration, in place of `epsilon`; 0 is greedy.",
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

    # What an algorithm may set, besides options of its own. Only `_rule` is required.

    _rule: ClassVar[type[one_step.Tabular]]
    _layers: ClassVar[int] = 1  # tables for each agent
    # These three only affect speed, and False is always safe.
    _caches_max: ClassVar[bool] = True  # the rule writes only through `Table.update`
    _quick: ClassVar[bool] = True  # a step makes a handful of updates at most
    _prefetchable: ClassVar[bool] = True  # the rule draws one random number a step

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
        q, illegal = self.q, self._masks.illegal() if self._masks else None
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
            ValueError: If an observation is outside the space.
        """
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
        rows = checks.indices("row", row, self._n_rows)
        return self._binning.centres(rows) if self._binning else self._observations.decode(rows)

    # Building the agent.

    def _observations_from(self, space: Any) -> Space:
        return Space(space, "observation", as_vector=self._options["features"] is not None)

    def _build(self) -> None:
        options = self._options
        q = self._given_q = options.pop("q")  # it is saved with the memory, not as an option
        features = options["features"]
        self._binning = None if features is None else fit(features, self._observations)
        self._tiling = self._binning if isinstance(self._binning, Tiling) else None
        self._n_rows = self._binning.n_rows if self._binning else self._observations.size
        options["features"] = copy.deepcopy(features)
        self._fill_in_defaults()
        self._check_options()

        shape = self._n_rows, self._actions.size
        kind = self._checked_kind(q, options["dtype"], shape)
        options["dtype"] = kind.name
        self._shares_table = q is not None and q.ndim == 2 and self.n_agents is not None
        self._n_tables = 1 if self._shares_table else self._count
        if options["initial_q"] is not None:
            label, start = f"{self._name}: initial_q", self._as_table(options["initial_q"])
            options["initial_q"] = values.starting(label, start, (self._n_tables, *shape), kind)

        table = self._n_tables, self._layers, *shape
        blocks = {"q": Block(table, kind)} if q is None else {}
        if features is None:
            blocks["forbidden"] = Block((self._n_tables, *shape), np.bool_)
        for name in self._schedules():
            blocks |= self._visit_blocks(name, options[name])
        self._allocate(blocks | self._own_blocks() | self._episode_blocks(self._count))
        if q is not None:
            self._memory["q"] = np.asarray(q).reshape(table)
        self._agent_states["table"] = np.arange(self._n_tables) * self._memory["q"][0].size
        self._masks = None
        if features is None:
            self._masks = RememberedMasks(self._memory["forbidden"], self._shares_table)
        caches_max = self._caches_max and self._exploration == "epsilon"
        self._storage = Storage(self._memory["q"], self._count, self._tiling, caches_max)
        self._last: tuple[Any, Placement, Learner] | None = None  # see `_learner`

    def _fill_in_defaults(self) -> None:
        """Settle the defaults that depend on other options, and the way of exploring."""
        options = self._options
        if options["epsilon"] is not None and options["temperature"] is not None:
            raise TypeError(f"{self._name}: give epsilon or temperature, not both")
        self._exploration = "epsilon" if options["temperature"] is None else "temperature"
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
        table = self._unbatched(self._memory["q"][:, 0])
        return table if self._given_q is None else self._given_q

    def _write_table(self, new: ArrayLike) -> None:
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
        memory = self._memory
        if placement.lanes is not None:
            memory = self._memory_with(self._episode_blocks(placement.lanes))
        exploration = self._schedule(self._exploration)
        policy = (
            policies.EpsilonGreedy(schedule=exploration)
            if self._exploration == "epsilon"
            else policies.Softmax(schedule=exploration, scratch=self._storage.scratch())
        )
        return self._rule(
            features=self._features(),
            policy=policy,
            alpha=self._schedule("alpha"),
            **self._table_fields(placement),
            **self._rule_fields(memory),
        )

    def _table_fields(self, placement: Placement) -> dict[str, Any]:
        """Return the rule's `table`, which it acts on, and any more for several `_layers`."""
        return {"table": self._storage.with_max_cache(self._storage.plain(), placement)}

    def _features(self) -> Features:
        return self._binning.grid if self._binning else Features()

    def _schedule(self, name: str) -> Any:
        """Return the part that gives a scheduled option's value to the rule."""
        cells_per_slot = 1 if self._schedules()[name].counts == "pairs" else self._actions.size
        counts = self._memory.get(f"{name}_visits")
        return schedules.rule_for(self._options[name], counts, cells_per_slot)

    def _seen_masks(self) -> MaskMemory:
        return self._masks.seen if self._masks else MaskMemory()

    def _greedy(self) -> Learner:
        features, table = self._features(), self._table_fields(Placement())["table"]
        if self._masks is None:
            return greedy.Greedy(features=features, table=table)
        return greedy.MaskedGreedy(
            features=features, table=table, seen=self._masks.seen, model_masks=self._masks.model
        )

    def _prefetcher(self, plan: RunPlan) -> Learner | None:
        env = plan.compiled
        if not (self._light and self._prefetchable and env and env.per_episode_rng):
            return None
        return Prefetcher(table=self._storage.plain(), epsilon=self._schedule("epsilon"))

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
        own = self._own_blocks() | self._episode_blocks(self._count)
        keeps_table = self._shares_table and not isinstance(agents, slice)
        if not fresh:
            for name, array in self._memory.items():
                if name in own or not keeps_table:
                    array[agents] = 0
            if self._masks:
                self._masks.adopt(self._masks.model)
        start = self._options["initial_q"]
        if start is not None and not keeps_table:
            q = self._memory["q"]
            start = start / self._tiling.tilings if self._tiling else start
            q[agents] = np.broadcast_to(start, q[:, 0].shape)[agents, None]

    def _extra_arrays(self) -> dict[str, Any]:
        model = self._masks.model if self._masks else None
        return {} if model is None else {"model_mask": model}

    def _take_extra_arrays(self, arrays: dict[str, Any]) -> None:
        if (model := arrays.get("model_mask")) is not None:
            shape = self._n_rows, self._actions.size
            model = checks.flags("model_mask", model).reshape(shape).copy()
        if self._masks:
            self._masks.adopt(model)

    def _field_bounds(self) -> dict[str, tuple[int, int]]:
        return super()._field_bounds() | {"state": self._state_bounds()}

    def _state_bounds(self) -> tuple[int, int]:
        tiling = self._tiling
        return 0, (1 << tiling.bits * self._observations.n_inputs if tiling else self._n_rows) - 1

    # Checking options.

    def _as_table(self, given: Any) -> Any:
        """Return a DataFrame, or an array with an axis for each dimension, as `[state, action]`."""
        states: Any = self._observations.counts
        if self._binning:
            states = [self._n_rows] if self._tiling else self._binning.counts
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
