"""What is compiled when the package is built, as example programs.

An example only has to ask for its code: compiled functions do nothing here, and return 0. Sizes and
numbers do not matter. Each class of part must turn up once in each field that is to take it.
"""

import contextlib
import gc
import itertools
import math
import time
import types
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

import fastrl
from fastrl._core.entry import table_batch
from fastrl._core.jit import ahead, matmul, prebuilt
from fastrl._core.jit.ahead import Family
from fastrl.agents.tabular import row_index, storage
from fastrl.backends import prefetch
from fastrl.envs import from_mdp
from fastrl.models import linear_solve

TABULAR: list[Any] = [
    cls
    for cls in map(vars(fastrl).get, fastrl.__all__)
    if isinstance(cls, type) and issubclass(cls, fastrl.TabularAgent) and hasattr(cls, "_rule")
]
ONE_STEP = [fastrl.QLearning, fastrl.Sarsa, fastrl.ExpectedSarsa]
TIMED: list[Any] = [0.1, fastrl.Linear(1, 0, steps=9), fastrl.Exponential(1, 0.5)]
CONTROL = "CartPole-v1", "MountainCar-v0", "Acrobot-v1"


def model(
    n_states: int, width: int, masked: bool = False, uneven: bool = False, n_actions: int = 2
) -> fastrl.MDP:
    """Return an MDP with `width` outcomes a pair, and unequal chances to start."""
    shape = n_states, n_actions, width
    chances = np.full(shape, 1 / width)
    if uneven:
        chances[1:] = np.arange(width) == 0
    states = np.arange(math.prod(shape)).reshape(shape) % n_states
    mask = np.arange(n_states * n_actions).reshape(shape[:2]) > 0 if masked else None
    start = np.arange(n_states) / math.comb(n_states, 2)
    outcomes = chances, states, np.ones(shape), states == 1
    return fastrl.MDP.from_outcomes(*outcomes, start=start, action_mask=mask, time_limit=9)


def models(masked: bool) -> Iterator[fastrl.MDP]:
    """Yield each layout of outcomes, both small and too large for the cache."""
    for n_states, width in (9, 1), (9, 2), (30_000, 1), (9_000, 2):
        yield model(n_states, width, masked)
    for n_states in 3_000, 20_000:
        yield model(n_states, 9, masked, uneven=True)


def recorded(name: str) -> Any:
    return fastrl.compile(gym.wrappers.ClipReward(gym.make(name), -1, 1))


def play(agent: Any, env: Any) -> None:
    agent.learn(env, steps=1)
    agent.evaluate(env, 1, max_steps=1)


def step(agent: Any, env: Any, masks: bool = True) -> None:
    observation = env.observation_space.sample()
    for mask in (None, np.ones(env.action_space.n, bool))[: 1 + masks]:
        agent.predict(observation, mask)
        agent.act(observation, mask)
        agent.observe(observation, 0, False, False, mask)
    agent._entries.interrupt(0)


def tabular_agents(env: Any, classes: list[Any] = TABULAR, **options: Any) -> Iterator[Any]:
    """Yield each algorithm with every schedule and way of exploring that it takes."""
    schedules = [*TIMED, fastrl.Visits(), fastrl.Settling()]
    settings = [{"alpha": each} for each in schedules] + [{"alpha": 0.1, "trace": "dutch"}]
    settings += [{way: each} for way in ("epsilon", "temperature", "ucb") for each in schedules]
    for cls, setting in itertools.product(classes, settings):
        try:
            agent = cls.for_env(env, **setting, **options)
        except (TypeError, ValueError):
            continue
        yield agent


def tables(classes: list[Any], dtype: str) -> None:
    for masked in False, True:
        small, *others = models(masked)
        for table in "dense", "sparse":
            for agent in tabular_agents(small, classes, dtype=dtype, table=table):
                play(agent, small)
                step(agent, small)
        agent._index.find(np.zeros(1, np.int64), np.zeros((1, 1)))
        row_index._index_all(agent._index.part(None), 1)
        envs: list[Any] = [*others, gym.make("Blackjack-v1"), recorded("Taxi-v4")]
        for env in envs:
            masks = masked and not isinstance(env.observation_space, gym.spaces.Tuple)
            play(fastrl.QLearning.for_env(env, dtype=dtype, use_action_mask=masks), env)


def features() -> None:
    for name in CONTROL[::-1]:
        env = gym.make(name)
        bins, tiles = fastrl.Bins(2, low=-1, high=1), fastrl.Tiles(2, 2, low=-1, high=1)
        play(fastrl.QLearning.for_env(env, features=bins), env)
    for agent in *tabular_agents(env, features=bins), *tabular_agents(env, features=tiles):
        play(agent, env)
        step(agent, env, masks=False)
        agent.encode(np.zeros(4))
    play(fastrl.QLearning.for_env(env, features=bins), recorded("CartPole-v1"))


def quick_loops(classes: list[Any], envs: Iterable[Any], **options: Any) -> None:
    for cls, env in itertools.product(classes, envs):
        for alpha, epsilon in zip((*TIMED[:2], fastrl.Settling()), TIMED, strict=True):
            cls.for_env(env, alpha=alpha, epsilon=epsilon, **options).learn(env, 1, threads=1)


def lone_agents() -> None:
    classes, sizes = [fastrl.QLearning, fastrl.Sarsa], list(itertools.product((9, 40_000), (1, 2)))
    quick_loops(classes, itertools.starmap(model, sizes))
    with (  # as for very large models
        mock.patch.object(from_mdp, "_PREFETCH_BYTES", 0),
        mock.patch.object(prefetch, "_LEAST_STEPS", 0),
        mock.patch.object(storage, "_MOST_CACHED_STATES", 0),
    ):
        quick_loops(classes, itertools.starmap(model, sizes))


def recorded_envs() -> None:
    quick_loops([fastrl.QLearning, fastrl.Sarsa], [recorded("FrozenLake-v1")])


def populations() -> None:
    for dtype in "float64", "float32":
        envs = model(9, 1), model(9, 2)
        quick_loops([fastrl.QLearning, fastrl.Sarsa], envs, n_agents=8, dtype=dtype)


def populations_of_few_actions() -> None:
    for n_actions, dtype in itertools.product((2, 4, 6), ("float64", "float32")):
        envs = (model(9, width, n_actions=n_actions) for width in (1, 2))
        quick_loops([fastrl.QLearning], envs, n_agents=8, dtype=dtype)


def predictors() -> None:
    for env in (model(9, 1), model(9, 2), model(9, 3), model(3_000, 9, uneven=True)):
        dense = np.ones((env.n_states, 2))
        classes: list[Any] = [fastrl.TD, fastrl.TDRC, fastrl.EmphaticTD]
        settings = [*itertools.product((None, dense), [None, *TIMED]), (None, fastrl.Visits())]
        for cls, (features, alpha) in itertools.product(classes, settings):
            policy = np.zeros(env.n_states, int)
            try:
                agent = cls.for_env(env, policy=policy, features=features, alpha=alpha)
            except ValueError:  # it does not take this schedule
                continue
            agent.learn(env, steps=1)
            step(agent, env, masks=False)
            assert agent.v is not None


def batches() -> None:
    for updating, masked, single in itertools.product((False, True), repeat=3):
        table_batch.address(updating, table_batch.layout_of(False, masked, single, True, 2, 0), 0)


def neural_agents(env: Any) -> Iterator[Any]:
    for rate in TIMED:
        yield fastrl.DQN.for_env(env, learning_rate=rate, epsilon=rate, buffer_size=9)
        yield fastrl.ActorCritic.for_env(
            env, learning_rate=rate, actor_learning_rate=rate, entropy=rate
        )


def neural(envs: Callable[[], list[Any]], masks: bool) -> None:
    for env in envs():
        for agent in neural_agents(env):
            play(agent, env)
            step(agent, env, masks)
            agent.action_values(env.observation_space.sample())


def neural_on_float64() -> None:
    env = types.SimpleNamespace(
        observation_space=gym.spaces.Box(0, 1, (2,), np.float64),
        action_space=gym.spaces.Discrete(2),
        step=None,
    )
    for agent in neural_agents(env):
        step(agent, env, masks=False)


def critic() -> None:
    states, zeros = np.zeros((1, 2)), np.zeros(1, int)
    for rate in TIMED:
        agent = fastrl.SarsaCritic(2, 2, learning_rate=rate)
        agent.predict(states)
        agent.update(states, zeros, zeros, states, zeros, zeros)


def networks() -> None:
    matmul.products.cache_clear()
    list(neural_agents(model(9, 1)))


def planners() -> None:
    lake = fastrl.MDP.from_env(gym.make("FrozenLake-v1", desc=["S" + "F" * 3000 + "G"]))
    for gamma in 0.99999, 1:
        fastrl.value_iteration(lake, gamma)
    fastrl.QLearning(16, 4).learn(recorded("FrozenLake-v1"), steps=1)
    linear_solve._factorised(linear_solve.empty_chain(1, 0), np.zeros(1))
    for env in *models(False), *models(True):
        agent = fastrl.QLearning.for_env(env)
        agent.learn(env, steps=1)
        with contextlib.suppress(TypeError):  # a step that returns 0 cannot be unpacked
            agent.learn(env, steps=1, backend="python")


def among(*names: str) -> Callable[[str], bool]:
    return lambda name: name.startswith(tuple(f"fastrl._core.{each}" for each in names))


_PLANNING = among(
    "planning", "krylov", "envs.alias", "envs.user", "entry.handle._record", "envs.recorded"
)
_NETWORKS = among("jit.matmul", "neural.network")


def agents(
    name: str, examples: Callable[[], None], *fixed: str, patience: float = 1.5, **others: Any
) -> Family:
    """Return a family whose loops and handles all take any of its learners."""
    return Family(
        name,
        examples,
        lambda name: not (_PLANNING(name) or _NETWORKS(name)),
        fixed={"env", "observations", "masks", *fixed},
        shared={"learner", "seen"},
        patience=patience,
        **others,
    )


def quick(name: str, examples: Callable[[], None], *fixed: str, patience: float) -> Family:
    """Return a family with a whole loop for each algorithm and kind of table."""
    names = {"learner", "table", "group_size", "on_copies", "cells_per_value", *fixed}
    return Family(
        name, examples, among("loop", "tabular.prefetch"), names, narrow=True, patience=patience
    )


# The first runs kernels. After it the slowest come first, so that the workers finish together.
FAMILIES = {
    family.name: family
    for family in [
        Family("planners", planners, _PLANNING, runs_kernels=True, patience=math.inf),
        agents("tables", partial(tables, TABULAR, "float64")),
        agents("tables32", partial(tables, ONE_STEP, "float32")),
        agents("features", features),
        quick("lone_agents", lone_agents, patience=8),
        quick("recorded", recorded_envs, patience=4),
        quick("populations", populations, patience=1.5),
        quick("few_actions", populations_of_few_actions, "n_actions", patience=2.5),
        agents("predictors", predictors, "weights", literal={"width"}),
        agents(
            "neural",
            partial(neural, lambda: [*map(gym.make, CONTROL), recorded("CartPole-v1")], False),
            patience=30,
        ),
        agents(
            "neural_finite",
            partial(neural, lambda: [model(9, 1), model(9, 2), recorded("Taxi-v4")], False),
            patience=30,
        ),
        agents("neural_float64", neural_on_float64, patience=30),
        Family("critic", critic, among("entry.network_batch"), patience=30),
        Family("networks", networks, _NETWORKS, patience=30),
        Family("networks_avx512", networks, _NETWORKS, narrow=True, avx512=True, patience=30),
        Family("batches", batches, among("entry"), fixed={"masks"}, narrow=True),
    ]
    if prebuilt.IS_X86 or not family.avx512
}


def build(name: str) -> None:
    gc.set_threshold(100_000)  # Numba keeps nearly all that it makes
    start = time.process_time()
    ahead.build(FAMILIES[name], prebuilt.folder())
    print(f"prebuilt {name} in {time.process_time() - start:.1f} s", flush=True)
