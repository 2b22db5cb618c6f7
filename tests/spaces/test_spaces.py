"""From observations to rows and back, for finite spaces and through features."""

import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import drive

import fastrl
from fastrl import Bins, Tiles

pytestmark = pytest.mark.bounds

LEAVES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 3), start=st.integers(-3, 3)),
    st.just(spaces.MultiDiscrete([[2, 1], [1, 3]], start=[[0, 4], [-1, -2]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 2, (1, 2)])),
    st.builds(spaces.Box, st.just(1), st.just(2), st.sampled_from([(), (2,)]), st.just(np.uint8)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=2))
        | st.builds(spaces.Dict, z=inner, a=inner)
    ),
    max_leaves=3,
)
SQUARE = spaces.Box(0, 1, (2,))


@given(SPACES)
def test_rows_number_every_value_of_a_space_once(space):
    agent = pickle.loads(pickle.dumps(fastrl.QLearning(space, 4)))
    assert agent.observation_space == space
    rows = np.arange(len(agent.q))
    assert all(agent.decode(row) in space for row in rows)
    assert [agent.encode(agent.decode(row)) for row in rows] == list(rows)
    assert_array_equal(agent.encode(agent.decode(rows)), rows)
    space.seed(0)
    sample = space.sample()
    assert_array_equal(
        *(spaces.flatten(space, each) for each in (sample, agent.decode(agent.encode(sample))))
    )


def test_rows_follow_the_spaces_own_order():
    space = spaces.Dict([("z", spaces.Discrete(2, start=5)), ("a", spaces.Discrete(3))])
    assert fastrl.QLearning(space, 4).encode({"a": 2, "z": 6}) == 5


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiBinary(2),
        spaces.Dict(a=spaces.MultiDiscrete([2, 2])),
    ],
)
def test_actions_are_values_of_their_space(space):
    wanted = fastrl.QLearning(space, 4).decode(2)

    class Guess(gym.Env):
        observation_space, action_space = spaces.Discrete(1, start=9), space

        def reset(self, seed=None):
            return 9, {}

        def step(self, action):
            assert action in space
            right = data_equivalence(action, wanted)
            if isinstance(action, np.ndarray):
                action[:] = 7  # an env may do as it likes with its argument
            return 9, right, True, False, {}

    agent = fastrl.QLearning.for_env(Guess(), epsilon=1, seed=0)
    agent.learn(Guess(), steps=200)
    assert data_equivalence(agent.predict(9), wanted)


@pytest.mark.parametrize(
    ("space", "features", "message"),
    [
        (SQUARE, None, "pass features="),
        (spaces.Text(3), None, "must be a count, or made of"),
        (spaces.MultiBinary(100), None, "too many for a table"),
        (spaces.Box(-np.inf, np.inf, (1,), np.int64), None, "unbounded in dimension 0"),
        (2**45, None, "GiB of memory"),
        (gym.make("CartPole-v1").observation_space, Bins(3), "dimension 1 is unbounded"),
        (spaces.Box(0, np.float32([1, 3.4e38])), Tiles(2, 3), "dimension 1 is unbounded"),
        (SQUARE, Bins([2, 2, 2]), "one number or 2"),
        (SQUARE, Bins(2, low=1), "above low"),
    ],
)
def test_spaces_without_a_dense_table_are_refused(space, features, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        fastrl.QLearning(space, 4, features=features, table="dense")


def test_bins_keep_edges_and_outliers_inside_the_table():
    agent = fastrl.QLearning(SQUARE, 4, features=Bins([4, 2], high=[None, 2]))
    points = [[0, 0], [0.25, 0.99], [1, 2], [1.01, 1e300], [-1e300, -0.1], [0.99, 1]]
    assert_array_equal(agent.encode(points), [0, 2, 7, 7, 0, 7])
    assert_allclose(agent.decode(2), [0.375, 0.5])
    with pytest.raises(ValueError, match="must be finite"):
        agent.act([0, np.nan])


@given(st.integers(1, 9), st.integers(1, 5), st.lists(st.floats(0, 0.999), min_size=2, max_size=2))
def test_tiles_are_shifted_grids(tilings, counts, point):
    point = np.round(point, 3) + 1e-7  # off any edge
    agent = fastrl.QLearning(SQUARE, 4, features=Tiles(tilings, counts))
    shifts = np.arange(tilings)[:, None] * [1, 3] % tilings / tilings
    tiles = np.floor(point * counts + shifts).astype(int).T
    expected = np.ravel_multi_index((np.arange(tilings), *tiles), (tilings, counts + 1, counts + 1))
    assert_array_equal(agent.encode(point), expected)
    assert (np.abs(agent.decode(expected) - point) <= 0.5 / counts).all()


@pytest.mark.parametrize("lam", [None, 0.8])
def test_tile_coding_is_linear_sarsa_with_alpha_shared(lam):
    options = {"features": Tiles(4, 3), "alpha": 0.4, "gamma": 0.9, "initial_q": 2, "seed": 0}
    agent = (
        fastrl.SarsaLambda(SQUARE, 3, lam=lam, **options)
        if lam
        else fastrl.Sarsa(SQUARE, 3, **options)
    )
    weights, traces = np.full(agent.q.shape, 0.5), np.zeros(agent.q.shape)
    for point, after in itertools.pairwise(np.random.default_rng(0).random((200, 2))):
        active = agent.encode(point), agent.act(point)
        agent.observe(after, after[0], False, False)
        error = (
            after[0]
            + 0.9 * weights[agent.encode(after), agent.act(after)].sum()
            - weights[active].sum()
        )
        traces *= 0.9 * (lam or 0)
        traces[active] = 1
        weights += 0.1 * error * traces
    assert_allclose(agent.q, weights)


@pytest.mark.parametrize(
    ("cls", "features"), [(fastrl.DoubleQLearning, Tiles(8, 8)), (fastrl.QLearning, Bins(20))]
)
def test_features_learn_on_a_port_what_works_in_the_real_env(cls, features):
    env = gym.make("MountainCar-v0")
    agent = cls.for_env(env, features=features, seed=0)
    assert agent.learn(env, steps=3e6).backend == "compiled"
    assert agent.evaluate(env, 10, backend="python").mean() > -195
    drive(agent, env, 3)


def test_what_tiles_cannot_do_is_refused_with_the_reason():
    with pytest.raises(ValueError, match="model needs one row a state"):
        fastrl.DynaQ(SQUARE, 4, features=Tiles(2, 2))
    with pytest.raises(ValueError, match="Visits counts states"):
        fastrl.Sarsa(SQUARE, 4, features=Tiles(2, 2), alpha=fastrl.Visits())


def test_a_dict_with_its_keys_in_another_order_is_refused():
    env, three = gym.Env(), spaces.Discrete(3)
    env.observation_space, env.action_space = spaces.Dict([("y", three), ("x", three)]), three
    with pytest.raises(ValueError, match="keys in another order"):
        fastrl.QLearning(spaces.Dict([("x", three), ("y", three)]), 3).learn(env, 1)


def test_a_list_of_tuples_is_a_list_of_observations():
    agents = fastrl.QLearning(spaces.Tuple([spaces.Discrete(3)] * 2), 2, n_agents=2, alpha=1)
    assert agents.encode([(0, 1), (2, 2)]).tolist() == [1, 8]
    assert agents.encode(([0, 2], [1, 2])).tolist() == [1, 8]
    agents.act([(0, 1), (2, 2)])
    agents.observe((0, 0), 1.0, True, False)
    assert agents.q.max(axis=2).argmax(axis=1).tolist() == [1, 8]
    for square in [[0, 1], [2, 2]], np.array([[0, 1], [2, 2]]):
        with pytest.raises(ValueError, match="a tuple of arrays, one a part, or a list of tuples"):
            agents.act(square)


def test_bins_take_a_dimension_that_never_varies():
    space = spaces.Tuple([spaces.Discrete(1), spaces.Box(0, 1)])
    assert fastrl.QLearning(space, 2, features=fastrl.Bins([1, 4])).encode((0, [0.6])) == 2


def test_a_batch_of_actions_has_the_spaces_type():
    actions = spaces.Discrete(4, start=-1, dtype=np.int8)
    chosen = fastrl.QLearning(3, actions, n_agents=5).act(0)
    assert gym.vector.utils.batch_space(actions, 5).contains(chosen)
