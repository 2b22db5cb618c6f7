"""Any space, or none, names the states of a sparse table."""

import collections
import dataclasses
import enum
import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import cliff, state_of

import fastrl


class Mission(spaces.Space):
    """A space from another package, which holds a function."""

    def __init__(self):
        super().__init__(dtype=str)
        self.text = lambda: "reach the goal"

    def __eq__(self, other):
        return isinstance(other, Mission)


def picture(state):
    return (np.arange(48) == state).astype(np.uint8).reshape(4, 12)


PICTURE = spaces.Box(0, 255, (4, 12), np.uint8)
DISGUISES = {
    "text": (spaces.Text(9), lambda state: f"cell{state}"),
    "sequence": (spaces.Sequence(spaces.Discrete(2)), lambda state: (1,) * state),
    "stacked": (spaces.Sequence(spaces.Discrete(2), stack=True), lambda state: np.ones(state, int)),
    "one of": (spaces.OneOf([spaces.Discrete(24)] * 2), lambda state: divmod(state, 24)),
    "picture": (PICTURE, picture),
    "floats": (spaces.Box(-9, 9, (2,)), lambda state: np.float32([state / 7, -0.0])),
    "unbounded": (spaces.Box(-np.inf, np.inf, (2,), int), lambda state: np.array([-state, 2**52])),
    "mission": (
        spaces.Dict(image=PICTURE, direction=spaces.Discrete(4), mission=Mission()),
        lambda state: {"image": picture(state // 4), "direction": state % 4, "mission": "go"},
    ),
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguised_env_is_learned_as_the_plain_one_is(name, declared, tmp_path):
    space, disguise = DISGUISES[name]
    env = gym.wrappers.TransformObservation(cliff(50), disguise, space)
    plain = fastrl.QLearning(48, 4, seed=0)
    agent = fastrl.QLearning(space if declared else None, 4, table="sparse", seed=0)
    for _ in range(2):
        plain.learn(cliff(50), 400, backend="python")
        agent.learn(env, 400)
        agent.save(tmp_path / "agent")
        saved, agent = state_of(agent), fastrl.load(tmp_path / "agent")
        assert state_of(agent) == saved
    assert_array_equal(agent.evaluate(env, 2), plain.evaluate(cliff(50), 2, backend="python"))
    assert_array_equal([agent.action_values(disguise(state)) for state in range(48)], plain.q)
    assert [agent.encode(agent.decode(row)) for row in range(9)] == list(range(9))
    if declared and name != "one of":
        assert data_equivalence(agent.decode(0), disguise(36))
    assert state_of(agent) == saved


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("n_agents", [None, 2])
def test_vector_envs_give_batches_of_keys(n_agents, declared):
    space = spaces.Tuple([spaces.Dict(image=PICTURE), spaces.Text(9)])

    def disguise(state):
        return {"image": picture(state % 12)}, f"row{state // 12}"

    def disguised():
        return gym.wrappers.TransformObservation(cliff(50), disguise, space)

    plain = fastrl.QLearning(48, 4, n_agents=n_agents, seed=0)
    agent = fastrl.QLearning(space if declared else None, 4, n_agents=n_agents, seed=0)
    plain.learn(gym.vector.SyncVectorEnv([lambda: cliff(50)] * 2), 300)
    agent.learn(gym.vector.SyncVectorEnv([disguised] * 2), 300)
    assert_array_equal(agent.action_values(list(map(disguise, range(48)))), plain.q)


ATOMS = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
FLAT = ATOMS | st.booleans() | st.tuples(ATOMS, ATOMS)
VALUES = FLAT | st.tuples(FLAT) | st.frozensets(FLAT, max_size=3)


@given(st.lists(VALUES, max_size=20))
def test_states_are_the_same_exactly_where_a_dict_says_so(tmp_path_factory, states):
    agent, table = fastrl.QLearning(None, 4, alpha=0.5), {}
    for reward, state in enumerate(states):
        row, action = table.setdefault(state, np.zeros(4)), agent.act(state)
        row[action] += 0.5 * (reward - row[action])
        agent.observe("end", reward, True, False)
    agent.save(path := tmp_path_factory.getbasetemp() / "keys")
    for each in agent, fastrl.load(path):
        assert each.decode(np.arange(len(each.q))) == list(table)
        assert_array_equal(each.action_values(list(table)), np.reshape([*table.values()], (-1, 4)))


def test_arrays_are_told_apart_by_shape_and_value_and_are_copied():
    agent, board = fastrl.QLearning(None, 4), np.array([1, 0, 255])
    others = [
        board[None].copy(),
        np.array([1, 0, -1]),
        board + 0.5,
        (1, 0, 255),
        board * 1000,
        board > 0,
    ]
    others += [np.array(["a", "b"]), np.array([2**64 - 1], np.uint64), np.array([-1])]
    for state in board, *others, board.astype(np.uint8), np.float32([1, -0.0, 255]):
        agent.act(state)
    board[0] = 9
    assert (len(agent.q), agent.decode(0).tolist()) == (1 + len(others), [1, 0, 255])
    assert pickle.loads(pickle.dumps(agent)).encode(others).tolist() == list(range(1, 10))


Point = collections.namedtuple("Point", "x y")
Level = enum.IntEnum("Level", "LOW HIGH")


@dataclasses.dataclass(frozen=True)
class Board:
    cells: str


def test_a_file_keeps_plain_values_and_a_pickle_any(tmp_path):
    agent, states = (
        fastrl.QLearning(None, 4),
        [Point(np.int8(1), Level.HIGH), "007", "=1+1\n\ud800"],
    )
    for state in states:
        agent.act(state)
    agent.save(tmp_path / "agent")
    assert fastrl.load(tmp_path / "agent").decode([0, 1, 2]) == [(1, 2), *states[1:]]
    agent.act(Board("xo"))
    with pytest.raises(TypeError, match="only pickle can keep"):
        agent.save(tmp_path / "agent")
    assert pickle.loads(pickle.dumps(agent)).decode(3) == Board("xo")


def test_evaluating_keeps_no_keys():
    env = gym.wrappers.TransformObservation(cliff(50), str, spaces.Text(2))
    agent = fastrl.QLearning.for_env(env)
    agent.evaluate(env, 1), agent.predict("7"), agent.action_values(["8", "9"])
    assert (agent.table, len(agent.q), agent._observations.keys.ids) == ("sparse", 0, {})


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (None, ((0, 1), {}), "unpack it"),
        (None, (1, float("nan")), "NaN"),
        (None, np.array([np.nan]), "NaN"),
        (None, [1, 2], "a list is a batch"),
        (None, collections.deque(), "unhashable"),
        (spaces.Text(3), 5, "expected a string"),
        (spaces.Text(3), "long", "length"),
        (spaces.Sequence(spaces.Discrete(2)), (0, 2), "must be in"),
        (DISGUISES["mission"][0], {"mission": "go"}, "expected a dict of"),
        (spaces.MultiBinary(100), np.full(100, 2), "must be in"),
        (spaces.MultiBinary(100), np.full(100, 0.5), "must be in"),
        (DISGUISES["unbounded"][0], np.array([0, 2**52 + 1]), "must be in"),
    ],
)
def test_a_bad_observation_is_refused_and_takes_no_row(space, observation, message):
    agent = fastrl.QLearning(space, 4)
    with pytest.raises((TypeError, ValueError), match=message):
        agent.act(observation)
    assert len(agent.q) == 0


def test_a_population_takes_a_list_and_refuses_what_could_be_either():
    agents = fastrl.QLearning(None, 4, n_agents=2)
    agents.act(["a", "b"]), agents.act(("a", "b"))
    assert agents.decode([0, 1, 2]) == ["a", ("a", "b"), "b"]
    with pytest.raises(ValueError, match="one value or a batch"):
        agents.act(np.array([0, 1]))
    with pytest.raises(ValueError, match="batch of 2, got 3"):
        agents.act([1, 2, 3])


def test_an_env_of_another_space_is_refused():
    env = gym.wrappers.TransformObservation(cliff(), str, spaces.Text(2))
    with pytest.raises(ValueError, match="but the agent's is Sequence"):
        fastrl.QLearning(spaces.Sequence(spaces.Discrete(2)), 4).learn(env, 1)


SAVED = Path(__file__).parents[1] / "saved" / "QLearning-sparse.npz"


def test_the_saved_sparse_agent_knows_its_states():
    agent = fastrl.load(SAVED)
    assert data_equivalence(agent.decode(0), {"image": picture(9).astype(int), "place": ("007", 0)})
    assert agent.encode({"place": ("007", 0), "image": picture(9)}) == 0


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("n_rows", lambda counts: counts + 1, "n_rows"),
        ("keys", lambda keys: keys * 0, "a state twice"),
        ("keys", lambda keys: keys + 1, "out of range"),
        ("keys", lambda keys: keys[..., :0], "keys must be"),
        ("q", lambda q: q[..., :3], "q must be"),
        ("q", lambda q: q[:, :, :5], "q must be"),
        ("observations", lambda _: np.frombuffer(b'{"eval":"1"}\n' * 99, np.uint8), "unknown kind"),
    ],
)
def test_a_wrong_sparse_file_is_refused(name, change, message, tmp_path):
    with np.load(SAVED) as file:
        assert json.loads(file["header"].tobytes())["version"] == 2
        np.savez(tmp_path / "wrong.npz", **{**file, name: change(file[name])})
    with pytest.raises(ValueError, match=f"wrong.npz.*{message}"):
        fastrl.load(tmp_path / "wrong.npz")
