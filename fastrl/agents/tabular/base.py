"""What the tabular algorithms share: a table, a policy and their schedules."""

import copy
from typing import Any, ClassVar, TypedDict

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
from fastrl.agents.base import Agent
from fastrl.agents.memory import Block, scheduled
from fastrl.agents.schedules import Schedule, Settling
from fastrl.agents.tabular import values
from fastrl.agents.tabular.masks import RememberedMasks
from fastrl.agents.tabular.storage import Storage
from fastrl.backends.job import Placement
from fastrl.backends.select import RunPlan
from fastrl.spaces.features import Bins, Tiles, Tiling, fit
from fastrl.spaces.space import Space


class TabularOptions(TypedDict, total=False):
    """The keywords of `TabularAgent`, for algorithms that add their own."""

    alpha: ArrayLike | Schedule | None
    gamma: ArrayLike
    epsilon: ArrayLike | Schedule | None
    temperature: ArrayLike | Schedule | None
    initial_q: ArrayLike | None
    q: NDArray[np.floating] | None
    dtype: DTypeLike | None
    features: Bins | Tiles | None
    n_agents: int | None
    seed: ArrayLike | None
    use_action_mask: bool


class TabularAgent(Agent):
    """An agent that keeps a value for each state and action.

    Any number below may be an array with one value for each agent of a population.

    Args:
        observation_space, action_space: A count, or a finite Gymnasium space.
        alpha: The step size, from 0 to 1: a number or a schedule. By default `Settling()`, or
            with `Tiles` 0.1.
        gamma: The discount, from 0 to 1.
        epsilon: The chance of a random action, 0.1 by default: a number or a schedule.
        temperature: Explore by softmax at this temperature, in place of `epsilon`.
        initial_q: Starting values, broadcast to the table; 0 by default.
        q: A C-contiguous table to use in place: `[state, action]`, which a population then shares,
            or `[agent, state, action]`.
        dtype: float64 (the default) or float32.
        features: `Bins` or `Tiles`, for continuous observations.
        n_agents: The size of a population of independent learners.
        seed: Agent i's random stream depends on this and on i alone.
        use_action_mask: Obey `info["action_mask"]` from Gymnasium envs.
    """

    _rule: ClassVar[type[one_step.Tabular]]
    _last: tuple[Any, Placement, Learner] | None  # see `_learner`
    _layers: ClassVar[int] = 1  # tables for each agent
    _caches_max: ClassVar[bool] = True  # every write goes through `Table.update`
    _quick: ClassVar[bool] = True  # a step makes a handful of updates at most
    _prefetchable: ClassVar[bool] = True  # it draws once a step, so a prefetch rollout can follow

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        alpha: ArrayLike | Schedule | None = None,
        gamma: ArrayLike = 0.99,
        epsilon: ArrayLike | Schedule | None = None,
        temperature: ArrayLike | Schedule | None = None,
        initial_q: ArrayLike | None = None,
        q: NDArray[np.floating] | None = None,
        dtype: DTypeLike | None = None,
        features: Bins | Tiles | None = None,
        n_agents: int | None = None,
        seed: ArrayLike | None = None,
        use_action_mask: bool = False,
    ) -> None:
        observations = Space(observation_space, "observation", as_vector=features is not None)
        actions = Space(action_space, "action", as_vector=False)
        common = {"gamma": gamma, "n_agents": n_agents, "seed": seed}
        super().__init__(observations, actions, **common, use_action_mask=use_action_mask)  # type: ignore[arg-type]
        if epsilon is not None and temperature is not None:
            raise TypeError(f"{self._name}: give epsilon or temperature, not both")
        self._exploration = "epsilon" if temperature is None else "temperature"
        explore = temperature if epsilon is None else epsilon
        self._binning = None if features is None else fit(features, observations)
        self._tiling = self._binning if isinstance(self._binning, Tiling) else None
        self._n_rows = self._binning.n_rows if self._binning else observations.size
        self._options |= {"epsilon": None, "temperature": None, "features": copy.deepcopy(features)}
        if alpha is None:
            alpha = 0.1 if self._tiling else Settling()
        for name, value in (
            ("alpha", alpha),
            (self._exploration, 0.1 if explore is None else explore),
        ):
            self._options[name] = self._checked_schedule(name, value)
        self._options |= self._checked_own_options(**vars(self).pop("_given", {}))

        self._own_q = q
        shape = self._n_rows, actions.size
        kind = self._checked_kind(q, dtype, shape)
        self._shares_table = q is not None and q.ndim == 2 and self.n_agents is not None
        self._n_tables = 1 if self._shares_table else self._count
        if initial_q is not None:
            label = f"{self._name}: initial_q"
            initial_q = self._as_table(initial_q)
            initial_q = values.starting(label, initial_q, (self._n_tables, *shape), kind)
        self._options |= {"dtype": kind.name, "initial_q": initial_q}

        table = self._n_tables, self._layers, *shape
        blocks = {"q": Block(table, kind)} if q is None else {}
        if features is None:
            blocks["forbidden"] = Block((self._n_tables, *shape), np.bool_)
        for name in "alpha", self._exploration:
            blocks |= self._visit_blocks(name, self._options[name])
        self._allocate(blocks | self._own_blocks() | self._episode_blocks(self._count))
        if q is not None:
            self._memory["q"] = np.asarray(q).reshape(table)
        self._agent_states["table"] = np.arange(self._n_tables) * self._memory["q"][0].size
        self._masks = None
        if features is None:
            self._masks = RememberedMasks(self._memory["forbidden"], self._shares_table)
        caches_max = self._caches_max and self._exploration == "epsilon"
        self._storage = Storage(self._memory["q"], self._count, self._tiling, caches_max)
        self._start()

    alpha = scheduled("alpha", "The step size. Assigning to it takes effect at once.")
    epsilon = scheduled("epsilon", "The chance of exploring, or None. It may be assigned to.")
    temperature = scheduled("temperature", "The softmax temperature, or None. Likewise.")

    @property
    def q(self) -> NDArray[Any]:
        """The live table, `[state, action]` or `[agent, state, action]`. Writes are obeyed."""
        table = self._unbatched(self._memory["q"][:, 0])
        return table if self._own_q is None else self._own_q

    @q.setter
    def q(self, new: ArrayLike) -> None:
        if self._layers > 1:
            raise AttributeError(
                f"{self._name}: q is a mean of two tables; pass initial_q= instead"
            )
        table, new = self.q, self._as_table(new)
        table[...] = values.broadcastable(f"{self._name}: q", new, table.shape, table.dtype)

    @property
    def policy(self) -> NDArray[np.int64]:
        """The index of the lowest best legal action in each row: `[state]` or `[agent, state]`."""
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
        """Return an observation's row of the table, or an array of rows for a batch.

        With `Tiles` there is a last axis, of one row for each tiling.
        """
        size = self._observations.batch_size(observation)
        if size is None and self._binning is None:
            return self._observations.read_one(observation)[0]
        rows, vectors = self._observations.read_batch(observation, 1 if size is None else size)
        rows = self._binning.encode(vectors) if self._binning else rows
        return rows if size is not None else rows[0] if self._tiling else int(rows[0])

    def decode(self, row: ArrayLike) -> Any:
        """Return the observation in a row, or a batch for an array; a bin's or tile's centre."""
        rows = checks.indices("row", row, self._n_rows)
        return self._binning.centres(rows) if self._binning else self._observations.decode(rows)

    # What an algorithm may add.

    def _checked_own_options(self, **given: Any) -> dict[str, Any]:
        """Check the options that its constructor left in `_given`."""
        return {}

    def _own_blocks(self) -> dict[str, Block]:
        """Describe the algorithm's lasting arrays, each `[agent, ...]`."""
        return {}

    def _episode_blocks(self, lanes: int) -> dict[str, Block]:
        """Describe the arrays that matter only during an episode, each `[lane, ...]`."""
        return {}

    def _own_parts(self, memory: dict[str, Any]) -> tuple[Any, ...]:
        """Return the fields that the algorithm's rule adds to `Tabular`."""
        return ()

    # Putting the rules together.

    def _visit_blocks(self, name: str, schedule: Any) -> dict[str, Block]:
        if (kind := schedules.counts_type(schedule)) is None:
            return {}
        pairs = self._n_tables, self._layers, self._n_rows, self._actions.size
        return {f"{name}_visits": Block(pairs if name == "alpha" else pairs[:-1], kind, (0, 2**53))}

    @property
    def _light(self) -> bool:  # type: ignore[override]
        cells = self._actions.size * (self._tiling.tilings if self._tiling else 1)
        return self._quick and self._exploration == "epsilon" and cells <= 256

    def _learner(self, placement: Placement) -> Learner:
        """Reuse the last one if it fits, as building it would be most of a short call."""
        if placement.lanes is not None:
            return self._new_learner(placement)
        key = self._storage.gains_by_max_cache(placement) and (
            placement.worker_slots,
            id(placement.action_mask),
        )
        if self._last is None or self._last[0] != key:
            self._last = (
                key,
                placement,
                self._new_learner(placement),
            )  # `placement` keeps that id in use
        return self._last[2]

    def _new_learner(self, placement: Placement) -> Learner:
        memory = self._memory
        if placement.lanes is not None:
            memory = self._memory_with(self._episode_blocks(placement.lanes))
        table, *more_tables = self._tables(placement)
        exploration = self._schedule(self._exploration)
        policy = (
            policies.EpsilonGreedy(exploration)
            if self._exploration == "epsilon"
            else policies.Softmax(exploration, self._storage.scratch())
        )
        common = self._features(), table, policy, self._schedule("alpha")
        return self._rule(*common, *more_tables, *self._own_parts(memory))

    def _tables(self, placement: Placement) -> tuple[Any, ...]:
        """Return the table to act on, and any further fields of the rule that are about tables."""
        return (self._storage.summarised(self._storage.plain(), placement),)

    def _features(self) -> Features:
        return self._binning.grid if self._binning else Features()

    def _schedule(self, name: str) -> Any:
        cells_per_slot = 1 if name == "alpha" else self._actions.size
        counts = self._memory.get(f"{name}_visits")
        return schedules.rule_for(self._options[name], counts, cells_per_slot)

    def _seen_masks(self) -> MaskMemory:
        return self._masks.seen if self._masks else MaskMemory()

    def _greedy(self) -> Learner:
        parts = self._features(), self._tables(Placement())[0]
        if self._masks is None:
            return greedy.Greedy(*parts)
        return greedy.GreedyAsTaught(*parts, self._masks.seen, self._masks.model)

    def _prefetcher(self, plan: RunPlan) -> Learner | None:
        env = plan.compiled
        if not (self._light and self._prefetchable and env and env.per_episode_rng):
            return None
        return Prefetcher(self._storage.plain(), self._schedule("epsilon"))

    def _learning_in(self, plan: RunPlan) -> None:
        if self._masks:
            old, env = self._masks.model, plan.compiled
            self._masks.start_learning(
                env.action_mask if env else None, not env and plan.use_action_mask
            )
            if self._masks.model is not old:
                vars(self).pop("_predictor", None)

    def _plan(self, env: Any, backend: str) -> RunPlan:
        if self._own_q is not None and not self._own_q.flags.writeable:
            raise ValueError(f"{self._name}: q has been made read-only")
        return super()._plan(env, backend)

    def _install(self, name: str, agents: Any = slice(None)) -> None:
        field = "alpha" if name == "alpha" else "exploration"
        schedules.install(self._options[name], self._agent_states, field, agents)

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
        for name in "alpha", self._exploration:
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

    def _checked_schedule(self, name: str, value: Any) -> Any:
        if schedules.counts_type(value) and self._tiling:
            raise ValueError(
                f"{self._name}: {type(value).__name__} counts states, which Tiles do not have; "
                "use Bins"
            )
        return super()._checked_schedule(name, value)

    def _as_table(self, given: Any) -> Any:
        """Return a DataFrame, or an array with an axis for each dimension, as `[state, action]`."""
        states: Any = self._observations.counts
        if self._binning:
            states = [self._n_rows] if self._tiling else self._binning.counts
        return values.as_rows(given, tuple(states), tuple(self._actions.counts))

    def _checked_kind(self, q: Any, dtype: Any, shape: tuple[int, int]) -> np.dtype[Any]:
        """Check `q` and `dtype`, and return the type of the values."""
        if q is None:
            return self._checked_dtype(np.float64 if dtype is None else dtype)
        label = f"{self._name}: q"
        if self._layers > 1:
            raise TypeError(f"{label} cannot be given, as there are two tables; use initial_q")
        values.require_table(label, q, shape, self.n_agents)
        if dtype is not None and self._checked_dtype(dtype) != q.dtype:
            raise ValueError(f"{label} is {q.dtype}, but dtype is {np.dtype(dtype)}")
        return q.dtype
