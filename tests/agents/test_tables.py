"""An agent's table and attributes: what may be given or assigned, and the greedy policy."""

import copy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from support import cliff, state_of

import fastrl

GRID = spaces.MultiDiscrete([2, 3])
TABLE = np.arange(24.0).reshape(6, 4)


@pytest.mark.parametrize(
    ("cls", "name", "advice"),
    [
        (fastrl.QLearning, "q_table", "mean q"),
        (fastrl.QLearning, "Q", "mean q"),
        (fastrl.Sarsa, "learning_rate", "mean alpha"),
        (fastrl.Sarsa, "epsilom", "mean epsilon"),
        (fastrl.DQN, "alpha", "mean learning_rate"),
        (fastrl.QLearning, "zzz", "subclass it"),
        (fastrl.DoubleQLearning, "q", "initial_q"),
    ],
)
def test_a_misnamed_attribute_is_refused(cls, name, advice):
    with pytest.raises(AttributeError, match=advice):
        setattr(cls(6, 4), name, 0.5)


def test_a_subclass_may_add_attributes():
    class Named(fastrl.Sarsa):
        pass

    agent = Named(6, 4)
    agent.title = "first"
    assert copy.deepcopy(agent).title == "first"


@pytest.mark.parametrize(
    "given",
    [
        TABLE.reshape(2, 3, 4),
        TABLE.reshape(2, 3, 2, 2).tolist(),
        pd.DataFrame(TABLE, columns=["up", "right", "down", "left"]),
        pd.DataFrame(TABLE).iloc[::-1, ::-1],
        pd.DataFrame(TABLE, pd.MultiIndex.from_product([range(2), range(3)])).sample(
            6, random_state=0
        ),
    ],
)
def test_a_table_is_taken_as_users_hold_it(given):
    actions = spaces.MultiBinary(2)
    agent, crowd = (
        fastrl.Sarsa(GRID, actions),
        fastrl.Sarsa(GRID, actions, initial_q=given, n_agents=2),
    )
    agent.q = given
    assert_array_equal([agent.q, *crowd.q], [TABLE] * 3)
    with pytest.raises((TypeError, ValueError), match="pass it as initial_q="):
        fastrl.Sarsa(GRID, actions, q=given)


def test_a_table_may_have_an_axis_for_each_binned_dimension():
    features, start = fastrl.Bins([2, 3]), TABLE.reshape(2, 3, 4)
    agent = fastrl.Sarsa(spaces.Box(0, 1, (2,)), 4, features=features, initial_q=start)
    assert_array_equal(agent.q[agent.encode([0.9, 0.5])], start[1, 1])


@pytest.mark.parametrize(("shape", "advice"), [((3, 2, 4), "reshape"), ((4, 6), "transpose")])
def test_a_table_of_another_shape_is_refused_with_the_way_that_works(shape, advice):
    with pytest.raises(ValueError, match=advice):
        fastrl.Sarsa(GRID, 4, initial_q=np.zeros(shape))


def bandit(**options):
    """Action 1 is best."""
    return fastrl.MDP.from_arrays(np.ones((1, 4, 1)), [[0, 1, 0, 0]], time_limit=5, **options)


class Bandit(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(action == 1), True, False, {}


def by_hand(agent, mask=None):
    for _ in range(500):
        agent.observe(0, agent.act(0, mask) == 1, True, False)


ONLY_FIRST = [True, False, False, False]


@pytest.mark.parametrize(
    "under_a_mask",
    [
        lambda agent: agent.act(0, ONLY_FIRST),
        lambda agent: agent.learn(bandit(action_mask=[ONLY_FIRST]), 9),
    ],
)
@pytest.mark.parametrize(
    "under_none",
    [
        lambda agent: agent.learn(bandit(), 500),
        lambda agent: agent.learn(Bandit(), 500),
        lambda agent: by_hand(agent),
        lambda agent: by_hand(agent, [True] * 4),
        lambda agent: by_hand(agent, [True, True, False, False]),
    ],
)
def test_a_mask_does_not_outlast_learning_without_it(under_a_mask, under_none):
    agent = fastrl.QLearning(1, 4, gamma=0, epsilon=1, initial_q=[0, 1, 0, 0], seed=0)
    under_a_mask(agent)
    assert agent.predict(0) == agent.policy[0] == 0
    reloaded = copy.deepcopy(agent)
    for each in agent, reloaded:
        under_none(each)
        assert each.predict(0) == each.policy[0] == 1
    assert state_of(agent) == state_of(reloaded)
    assert agent.evaluate(bandit(), 1) == 5


def test_a_nan_in_the_table_is_an_error_wherever_it_could_be_chosen():
    agent = fastrl.QLearning(48, 4)
    agent.q[36, 2] = np.nan
    with pytest.raises(ValueError, match=r"q\[36, 2\] must be a number"):
        _ = agent.policy
    for backend in "compiled", "python":
        with pytest.raises(ValueError, match="has a NaN"):
            agent.evaluate(cliff(9), backend=backend)
    with pytest.raises(ValueError, match="has a NaN"):
        agent.predict([0, 36])
    assert agent.predict(36, mask=[0, 1, 0, 1]) == 1
    agent.act(36, mask=[0, 1, 0, 1])
    assert agent.policy[36] == agent.predict(36) == 1
