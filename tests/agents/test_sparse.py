"""A sparse table learns what the dense one does, bit for bit, by every way of training it."""

import copy
import pickle

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import TABULAR, Masked, cliff, drive, random_mdp, state_of

import fastrl
from fastrl._common import limits
from fastrl.agents import saving
from fastrl.agents.tabular.row_index import RowIndex

DILEMMA = fastrl.Game.repeated([[[3, 3], [0, 4]], [[4, 0], [1, 1]]], memory=1)
CONTROL = [cls for cls in TABULAR if cls._improves_policy]
LARGE = random_mdp(3000)


@pytest.fixture
def cramped(monkeypatch):
    """Start tables so small that they grow several times in a little env."""
    usual = RowIndex.capacity_for
    monkeypatch.setattr(
        RowIndex, "capacity_for", staticmethod(lambda *sizes: usual(*sizes[:3], n_actions=100))
    )


def both(cls, env, **options):
    return [cls.for_env(env, table=kind, seed=0, **options) for kind in ("dense", "sparse")]


def assert_same(dense, sparse):
    states = dense.decode(np.arange(dense.q.shape[-2]))
    assert_array_equal(sparse.action_values(states), dense.q)
    rows = dense.encode(sparse.decode(np.arange(sparse.q.shape[-2])))
    assert_array_equal(sparse.q, dense.q[..., rows, :])
    assert_array_equal(sparse.policy, dense.policy[..., rows])
    assert_array_equal(sparse.steps, dense.steps)


@pytest.mark.parametrize("cls", CONTROL)
def test_every_algorithm_learns_the_dense_values_as_it_grows(cls):
    dense, sparse = both(cls, LARGE, initial_q=[0.5, 0, 1, 2])
    histories = [agent.learn(LARGE, 6000) for agent in (dense, sparse)]
    assert len(sparse.q) > 2000
    assert_same(dense, sparse)
    assert_array_equal(*(history.returns for history in histories))

    resumed = copy.deepcopy(sparse)
    for agent in dense, sparse, resumed:
        agent.learn(LARGE, episodes=20)
    assert_same(dense, resumed)
    assert state_of(resumed) == state_of(sparse)


@settings(max_examples=15)
@given(
    n_states=st.integers(1, 5000),
    n_agents=st.integers(8, 40),
    threads=st.integers(1, 2),
    length=st.sampled_from([{"steps": 1}, {"steps": 3000, "points": 7}, {"episodes": 100}]),
)
def test_populations_grow_on_any_threads(n_states, n_agents, threads, length):
    mdp = random_mdp(n_states, time_limit=50)
    dense, sparse = both(fastrl.QLearning, mdp, n_agents=n_agents)
    expected = dense.learn(mdp, **length)
    assert_array_equal(sparse.learn(mdp, threads=threads, **length).returns, expected.returns)
    assert_same(dense, sparse)
    assert_array_equal(sparse.evaluate(mdp, 5), dense.evaluate(mdp, 5))


def test_a_model_beyond_the_cache_is_prefetched_to_the_same_values():
    mdp = random_mdp(20_000)
    dense, sparse = both(fastrl.QLearning, mdp)
    for agent in dense, sparse:
        agent.learn(mdp, 400_000)
    assert_same(dense, sparse)


@pytest.mark.parametrize("lanes", [0, 3])
@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.SarsaLambda])
def test_python_envs_keep_their_masks_and_traces_through_growth(cls, lanes, cramped):
    def make():
        return Masked(cliff(40))

    dense, sparse = both(cls, make(), use_action_mask=True, epsilon=fastrl.Visits(0.1))
    for agent in dense, sparse:
        agent.learn(gym.vector.SyncVectorEnv([make] * lanes) if lanes else make(), 1500)
        drive(agent, make(), 100, masked=True)
    assert sparse._index.capacity > 15
    assert_same(dense, sparse)
    assert_array_equal(sparse.predict(np.arange(48)), dense.predict(np.arange(48)))


def test_a_models_mask_holds_in_states_that_were_never_met(tmp_path):
    mask = np.random.default_rng(0).random((200, 4)) < 0.5
    mask[:, 3] = True
    mdp = random_mdp(200, action_mask=mask)
    dense, sparse = both(fastrl.QLearning, mdp)
    spaceless = fastrl.QLearning(None, 4, seed=0)
    for agent in dense, sparse, spaceless:
        assert agent.learn(mdp, 100).backend == "compiled"
    spaceless.save(tmp_path / "agent")
    for agent in sparse, fastrl.load(tmp_path / "agent"):
        assert_array_equal(agent.predict(list(range(200))), dense.policy)
    assert_same(dense, sparse)
    assert spaceless.predict(["elsewhere", 10**9]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("cls", "features"),
    [
        (fastrl.QLearning, fastrl.Bins([90, 70])),
        *[(cls, fastrl.Tiles(3, [60, 50])) for cls in (fastrl.NStepSarsa, fastrl.DoubleQLearning)],
        (fastrl.SarsaLambda, fastrl.Tiles(3, [60, 50])),
    ],
)
def test_features_give_the_dense_values(cls, features, cramped):
    car = gym.make("MountainCar-v0")
    dense, sparse = both(cls, car, features=features, initial_q=-1, n_agents=2)
    for agent in dense, sparse:
        agent.learn(car, 3000)
    sparse = copy.deepcopy(sparse)
    for agent in dense, sparse:
        agent.learn(car, 1000)
    points = np.random.default_rng(0).uniform([-0.8, -0.02], [-0.2, 0.02], (500, 2))
    assert np.ptp(dense.action_values(points)) > 0.1
    assert_array_equal(sparse.action_values(points), dense.action_values(points))
    assert 100 < sparse.q.shape[1] < dense.q.shape[1] / 4
    start = [-0.5, 0]
    assert_array_equal(sparse.decode(sparse.encode(start)), dense.decode(dense.encode(start)))


@pytest.mark.parametrize(
    ("dimensions", "features", "rows_each"),
    [(21, fastrl.Bins(10), 1), (12, fastrl.Tiles(8, 40), 8)],
)
def test_many_dimensions_never_collide(dimensions, features, rows_each):
    agent = fastrl.QLearning(spaces.Box(0, 1, (dimensions,)), 4, features=features, alpha=1)
    # Points that differ in one dimension only, from the first word of a key to the last.
    points, expected = 0.15 + 0.7 * np.eye(dimensions), np.zeros((dimensions, 4))
    for index, point in enumerate(points):
        expected[index, agent.act(point)] = index + 1
        agent.observe(np.ones(dimensions), index + 1, True, False)
    assert agent.q.shape == (dimensions * rows_each, 4)
    assert_array_equal(agent.action_values(points), expected)
    assert np.abs(agent.decode(agent.encode(points[3])) - points[3]).max() < 0.051


@numba.njit
def _reset_walk(state, rng):
    state[:] = 0
    state[50] = 1
    return state


@numba.njit
def _step_walk(state, action, rng):
    old = state.argmax()
    new = min(max(old + (-3, -1, 1, 3)[action], 0), 99)
    state[old], state[new] = 0, 1 + (state[0] > 1)
    return state, -1.0, new == 99


def test_a_compiled_env_may_be_one_hot_and_is_held_to_its_space():
    env = fastrl.CompiledEnv(
        _reset_walk, _step_walk, spaces.MultiBinary(100), 4, state=np.zeros(100), time_limit=500
    )
    agent = fastrl.QLearning.for_env(env, gamma=1, seed=0)
    agent.learn(env, 200_000)
    assert (agent.table, agent.q.shape, agent.evaluate(env, 1)[0]) == ("sparse", (99, 4), -17)

    narrow = spaces.Box(0, (np.arange(100) != 50).astype(int), dtype=int)
    env = fastrl.CompiledEnv(_reset_walk, _step_walk, narrow, 4, state=np.zeros(100))
    with pytest.raises(ValueError, match=r"1\.0 in an observation is outside its space"):
        fastrl.QLearning.for_env(env).learn(env, 10)


class Maze(gym.Env):
    action_space = spaces.Discrete(4)

    def __init__(self, space, label):
        self.observation_space, self.label = space, label

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.label(self.place), {}

    def step(self, action):
        self.place = (4 * self.place + int(action)) % 499
        return self.label(self.place), self.place % 7 - 3.0, self.place > 480, False, {}


def test_a_recorded_env_brings_new_keys_while_threads_run():
    numbered, named = Maze(spaces.Discrete(499), int), Maze(spaces.Text(3), str)
    dense, sparse = (
        fastrl.QLearning.for_env(env, n_agents=20, epsilon=0.5, seed=0) for env in (numbered, named)
    )
    dense.learn(fastrl.compile(numbered), 10_000)
    sparse.learn(fastrl.compile(named), 10_000, threads=2)
    assert sparse.q.shape == (20, 481, 4)
    assert_array_equal(sparse.action_values(list(map(str, range(499)))), dense.q)


def test_looking_adds_nothing_and_terminal_states_take_no_row():
    agent = fastrl.QLearning(3000, 4, table="sparse", initial_q=7, alpha=1, seed=0)
    action = agent.act(5)
    agent.observe(9, 1, True, False)
    before = state_of(agent)
    agent.evaluate(LARGE, 20), agent.predict(77)
    assert agent.action_values(9).tolist() == [7] * 4
    with pytest.raises(ValueError, match="no row for 9"):
        agent.encode(9)
    assert state_of(agent) == before
    assert (agent.q.shape, agent.q[agent.encode(5), action], agent.decode(0)) == ((1, 4), 1, 5)
    agent.q[0, 2] = 100
    assert agent.predict(5) == 2


def test_auto_is_dense_wherever_that_fits(monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 2**30)
    assert [fastrl.QLearning(n, 4).table for n in (16, 10**7, 10**8)] == [
        "dense",
        "dense",
        "sparse",
    ]
    assert fastrl.QLearning(10**7, 4, n_agents=10).table == "sparse"
    with pytest.raises(MemoryError):
        fastrl.QLearning(10**8, 4, table="dense")
    with pytest.raises(ValueError, match=r'Bins.*table="sparse"'):
        fastrl.QLearning(spaces.Box(0, 1, (2,)), 4)


def test_past_the_memory_it_stops_and_keeps_what_it_learned(monkeypatch):
    dense, sparse = both(fastrl.QLearning, LARGE)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "free_memory", lambda: 0)
        patch.setattr(fastrl.agents.tabular.growth.Block, "nbytes", 2**26)
        with pytest.raises(MemoryError, match=r"growing a sparse table beyond 7\d\d rows"):
            sparse.learn(LARGE, 10**6)
    dense.learn(LARGE, sparse.steps)
    assert_same(dense, sparse)
    sparse.learn(LARGE, 10_000)
    assert len(sparse.q) > 2000


def test_reset_forgets_rows_and_a_snapshot_rolls_back():
    dense, sparse = both(fastrl.QLearning, LARGE, n_agents=8, initial_q=np.arange(8))
    for agent in dense, sparse:
        agent.learn(LARGE, 30)
        earlier = {name: array.copy() for name, array in saving.snapshot(agent)[1].items()}
        agent.learn(LARGE, 3000)
        saving.fill(agent, earlier)
        agent.learn(LARGE, 500)
        agent.reset([1, 4])
        agent.learn(LARGE, 500)
    assert_same(dense, sparse)
    sparse.reset()
    assert sparse.q.shape == (8, 0, 4)
    assert_array_equal(pickle.loads(pickle.dumps(sparse)).action_values(3)[:, 0], np.arange(8))


def test_each_agent_of_a_population_keeps_only_its_own_states(tmp_path):
    agents = fastrl.QLearning(10**12, 4, n_agents=100, seed=0)
    for step in range(20):
        agents.act(np.arange(100) * 1000 + step)
        agents.observe(0, 1, True, False)
    agents.save(tmp_path / "agents")
    assert (tmp_path / "agents").stat().st_size < 100 * 20 * 100
    assert fastrl.load(tmp_path / "agents").q.shape == (100, 2000, 4)
    with pytest.raises(ValueError, match="read-only"):
        agents.q[0, 0] = 1


def test_a_sweep_gives_the_dense_results_and_agents(tmp_path):
    def sweep(table, **options):
        shared = {"seeds": 8, "steps": 2000, "keep_agents": True, "table": table}
        return fastrl.sweep(fastrl.QLearning, LARGE, {"epsilon": [0.1, 1]}, **shared, **options)

    dense = sweep("dense")
    for _ in "first", "resumed":
        sparse = sweep("sparse", path=tmp_path / "sweep")
        assert_array_equal(sparse.returns, dense.returns)
        assert_same(dense.agents[1][5], sparse.agents[1][5])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: fastrl.QLearning(None, 4).handle, "no handle or capsule"),
        (lambda: fastrl.QLearning(None, 4).capsule, "no handle or capsule"),
        (lambda: fastrl.QLearning(None, 4).learn(LARGE, 1, backend="cuda"), 'table="dense"'),
        (lambda: fastrl.play(DILEMMA, [fastrl.QLearning(None, 2)] * 2, steps=1), "a game needs"),
        (lambda: fastrl.QLearning(None, 4, table="dense"), "needs a sparse table"),
        (lambda: fastrl.QLearning(2, 4, table="sparse", q=np.zeros((2, 4))), "q cannot be given"),
        (lambda: fastrl.QLearning(2, 4, table="sparse", initial_q=np.eye(2, 4)), "every state"),
        (lambda: fastrl.QLearning(2, 4, table="hashed"), "table must be"),
        (lambda: fastrl.QLearning(2, 4, table="sparse").act(2), "observation must be in"),
        (lambda: fastrl.QLearning(2, 4, table="sparse").decode(0), "row"),
    ],
)
def test_what_a_sparse_table_cannot_do_is_refused(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse()


def test_a_one_hot_space_is_sparse_even_where_a_dense_table_would_fit():
    one_hot = gym.spaces.Box(0, 1, (22,), int)
    assert fastrl.QLearning(one_hot, 2).table == "sparse"
    assert fastrl.QLearning(one_hot, 2, table="dense").q.shape == (2**22, 2)
    assert fastrl.QLearning(2**22, 2).table == "dense"
