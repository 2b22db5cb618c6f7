"""Building games, and the MDP that a player faces."""

import itertools
import pickle

import numpy as np
import pytest
from arena import learners, payoffs, random_arrays
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from fastrl import Game, play

TRANSITIONS, REWARDS = random_arrays()


def dense(mdp):
    """Return the transitions `[s, a, s']` that do not terminate, and the mean rewards `[s, a]`."""
    offsets, chance, after, reward, ended = mdp.outcomes
    pairs, shape = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), (mdp.n_states, -1)
    transitions = np.zeros((len(offsets) - 1, mdp.n_states))
    np.add.at(transitions, (pairs, after), chance * ~ended)
    return transitions.reshape(*shape, mdp.n_states), np.bincount(pairs, chance * reward).reshape(
        shape
    )


@pytest.mark.parametrize(
    ("memory", "alternating", "observations"),
    [(0, False, [1] * 3), (2, False, [576] * 3), (0, True, [1] * 3), (2, True, [144, 64, 36])],
)
def test_each_player_has_its_own_spaces(memory, alternating, observations):
    game = Game.repeated(payoffs(2, 3, 4), memory, alternating)
    assert [game.player(n).observation_space.n for n in range(3)] == observations
    assert [game.player(n).action_space.n for n in range(3)] == [2, 3, 4] == list(game.n_actions)


@pytest.mark.parametrize("memory", [0, 1, 2])
def test_an_alternating_player_sees_the_others_last_moves(memory):
    table, rng = payoffs(2, 3, 2), np.random.default_rng(memory)
    game = Game.repeated(table, memory, alternating=True)
    sizes = [game.player(n).observation_space.n for n in range(3)]
    policies = [rng.integers(n, size=size) for n, size in zip(game.n_actions, sizes, strict=True)]
    rewards, past = play(game, policies, 30, start=0).rewards[0].T, [[0, 0] for _ in range(3)]
    for step, mover in zip(range(30), itertools.cycle(range(3))):
        seen = 0
        for age, other in itertools.product(range(-memory, 0), range(3)):
            seen = seen if other == mover else seen * game.n_actions[other] + past[other][age]
        past[mover].append(policies[mover][seen])
        np.testing.assert_array_equal(rewards[step], table[*(each[-1] for each in past)])


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(0, 2))
def test_a_player_faces_the_mean_over_the_others_policies(seed, player):
    transitions, rewards = random_arrays(seed, 4, (2, 3, 2))
    rng = np.random.default_rng(seed)
    policies = [rng.dirichlet(np.ones(size), 4) for size in (2, 3, 2)]
    mdp = Game.from_arrays(transitions, rewards, 1, time_limit=9).against(policies, player)
    policies[player], own = np.ones_like(policies[player]), "abc"[player]
    found = dense(mdp)
    np.testing.assert_allclose(
        found[0], np.einsum(f"sa,sb,sc,sabct->s{own}t", *policies, transitions)
    )
    expected = np.einsum(f"sa,sb,sc,sabc->s{own}", *policies, rewards[..., player])
    np.testing.assert_allclose(found[1], expected)
    assert (mdp.time_limit, mdp.start.tolist()) == (9, [0, 1, 0, 0])


def test_against_takes_the_greedy_policy_of_one_session():
    table = payoffs(3, 3)
    game, start = Game.repeated(table), np.random.default_rng(0).normal(size=(4, 9, 3))
    firms = learners(game, n_agents=4, initial_q=start)
    transitions, rewards = dense(game.against(firms, player=0, session=2))
    replies = start[2].argmax(axis=1)
    np.testing.assert_array_equal(rewards, table[:, replies, 0].T)
    np.testing.assert_array_equal(transitions.argmax(axis=2), np.arange(3) * 3 + replies[:, None])
    with pytest.raises(ValueError, match="session must be at most 3"):
        game.against(firms, session=4)


def test_what_is_not_read_may_hold_anything():
    transitions, rewards, mask = TRANSITIONS.copy(), REWARDS.copy(), np.ones((5, 3), bool)
    transitions[4] = rewards[4] = transitions[0, 1] = rewards[0, 1] = rewards[1, :, 1:] = np.nan
    mask[0, 1], moves = False, np.ones((5, 2), bool)
    moves[1, 1] = False
    game = Game.from_arrays(transitions, rewards, None, {4}, moves=moves, action_mask=[mask, None])
    assert np.isfinite(play(game, [np.full((5, 3), 1 / 3)] * 2, 2000, seed=0).rewards).all()


def test_a_game_is_immutable_keeps_its_own_arrays_and_pickles():
    table = payoffs(3, 3)
    game, first = Game.repeated(table), table[0, 0].copy()
    table[:] = 0
    copy = pickle.loads(pickle.dumps(game))
    assert repr(copy) == "Game(n_players=2, n_actions=(3, 3), n_states=9)"
    assert (play(copy, np.zeros((2, 9), int), 1).rewards.ravel() == first).all()
    with pytest.raises(AttributeError, match="immutable"):
        game.n_players = 3


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": TRANSITIONS[..., :4]}, "do not describe the same"),
        ({"transitions": TRANSITIONS[0, 0]}, "for the 2 players"),
        (
            {"transitions": changed(TRANSITIONS, (1, 2, 0, 3), 5)},
            r"transitions\[1, 2, 0\] must sum",
        ),
        ({"transitions": changed(TRANSITIONS, (1, 2, 0, 3), -1)}, r"\[1, 2, 0, 3\] must be a prob"),
        (
            {"transitions": changed(np.zeros((5, 3, 3)), (1, 2, 0), 5)},
            r"\[1, 2, 0\] must be a state",
        ),
        ({"rewards": changed(REWARDS, (1, 2, 0, 1), np.inf)}, r"rewards\[1, 2, 0, 1\] must be fin"),
        ({"rewards": REWARDS[..., 0]}, "rewards must be"),
        ({"next_states": np.full((5, 3, 3, 5), 0.5)}, r"next_states\[0, 0, 0, 0\]"),
        ({"start": 1, "terminal": [1]}, "start includes state 1"),
        ({"terminal": range(5)}, "every state is terminal"),
        ({"moves": [0, 1, 2, 0, 1]}, r"moves\[2\]"),
        ({"moves": np.ones((2, 5))}, "moves must be"),
        ({"observations": np.full((5, 2), -1)}, r"observations\[0, 0\]"),
        ({"action_mask": changed(np.ones((5, 3)), 2, 0)}, "player 0 no action in state 2"),
        ({"action_mask": np.ones((5, 2, 3))}, "for each of the 2 players"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        Game.from_arrays(**{"transitions": TRANSITIONS, "rewards": REWARDS} | changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.zeros((3, 3))], "np.stack"),
        ([np.zeros((2, 3, 3))], "payoffs must be"),
        ([np.full((2, 2, 2), np.nan)], r"payoffs\[0, 0, 0\] must be finite"),
        ([np.zeros((2, 2, 2)), -1], "memory must be at least 0"),
        ([np.zeros((15, 15, 2)), 9], "memory=9 of 225 joint actions"),
    ],
)
def test_bad_payoffs_and_memories_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Game.repeated(*arguments)


def test_a_game_or_a_player_in_place_of_an_env_says_what_to_do():
    game = Game.repeated(payoffs(3, 3))
    with pytest.raises(TypeError, match=r"game\.player\(i\)"):
        fastrl.QLearning.for_env(game)
    with pytest.raises(TypeError, match=r"fastrl\.play"):
        learners(game)[0].learn(game.player(0), 10)
    with pytest.raises(ValueError, match="player must be at most 1"):
        game.player(2)
