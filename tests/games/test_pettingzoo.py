"""PettingZoo envs, stepped and compiled, against the same games as arrays."""

import numpy as np
import pytest
from arena import learners, payoffs
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import OrderEnforcingWrapper, parallel_to_aec

import fastrl
from fastrl import Game, play

TABLE = payoffs(3, 3)


class Rounds(ParallelEnv):
    """A matrix game that is cut after five rounds. With `noise`, a coin may double the payoffs."""

    metadata, render_mode, possible_agents = {}, None, ["row", "column"]

    def __init__(self, noise=False):
        self.noise, self.rng = noise, np.random.default_rng()
        self.seen, self.choices = spaces.Discrete(9), spaces.Discrete(3, start=1)

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.round = self.possible_agents[:], 0
        return self.each(0), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def step(self, actions):
        row, column = actions["row"] - 1, actions["column"] - 1
        factor = 2 if self.noise and self.rng.random() < 0.25 else 1
        paid = dict(zip(self.agents, factor * TABLE[row, column], strict=True))
        self.round += 1
        cut = self.round >= 5
        self.agents = [] if cut else self.agents
        return self.each(3 * row + column), paid, self.each(False), self.each(cut), self.each({})


class Nim(AECEnv):
    """Players take one to three of ten sticks in turn, and whoever takes the last one wins."""

    metadata, possible_agents = {}, ["first", "second"]

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(11), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.sticks = self.possible_agents[:], "first", 10
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {name: {} for name in self.agents}

    def observe(self, agent):
        return {"observation": self.sticks, "action_mask": np.int8(np.arange(3) < self.sticks)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.sticks
        self.sticks -= action + 1
        self.agent_selection = "second" if mover == "first" else "first"
        if not self.sticks:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


def nim_as_arrays():
    movers, sticks = np.divmod(np.arange(22), 11)
    taken = np.where(movers[:, None, None], np.arange(3), np.arange(3)[:, None]) + 1
    left = np.maximum(sticks[:, None, None] - taken, 0)
    after = left + 11 * (1 - movers[:, None, None])
    rewards = ((left == 0) * (1 - 2 * movers[:, None, None]))[..., None] * [1, -1]
    details = {
        "moves": movers,
        "observations": sticks,
        "action_mask": np.arange(3) < sticks[:, None],
    }
    return Game.from_arrays(after, rewards, 10, sticks == 0, **details)


ROUNDS = Game.from_arrays(np.arange(9).reshape(1, 3, 3).repeat(9, 0), TABLE[None], 0, time_limit=5)


@pytest.mark.bounds
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("env", "same"),
    [(Rounds, ROUNDS), (Rounds(), ROUNDS), (OrderEnforcingWrapper(Nim()), nim_as_arrays())],
)
def test_an_env_teaches_what_its_arrays_do(env, same, compiled):
    game = fastrl.compile(Game.from_env(env)) if compiled else Game.from_env(env)
    ours, theirs = learners(game, n_agents=2), learners(same, n_agents=2)
    terms = {"episodes": 200, "points": 5, "until_stable": 150}
    found, expected = play(game, ours, **terms), play(same, theirs, **terms)
    for name in "rewards", "steps", "episodes", "converged":
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    for agent, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(agent.q, other.q)
    if compiled:
        np.testing.assert_allclose(found.long_run().rewards, expected.long_run().rewards)


def test_a_parallel_env_in_turns_takes_a_step_for_each_move():
    game = Game.from_env(parallel_to_aec(Rounds()))
    result = play(game, {"column": np.full(9, 2), "row": np.full(9, 1)}, episodes=2)
    assert result.steps == [20]
    np.testing.assert_allclose(result.rewards[0, :, 0], TABLE[1, 2] / 2)
    agents = learners(game)
    play(game, agents, episodes=3)
    assert [(agent.steps, agent.episodes) for agent in agents] == [(15, 3)] * 2


def test_self_play_solves_nim_and_keeps_to_its_masks():
    game = Game.from_env(Nim)
    agent = fastrl.QLearning.for_env(game.player("first"), alpha=0.3, epsilon=0.3, seed=0)
    play(game, agent, episodes=1500)
    assert [agent.predict(sticks) + 1 for sticks in (1, 2, 3, 5, 6, 7, 10)] == [1, 2, 3, 1, 2, 3, 2]
    result = play(game, [agent, np.full((11, 3), 1 / 3)], episodes=50, learn=False)
    assert (result.rewards[0, 0] > 0).all()
    assert fastrl.best_return(fastrl.compile(game).against([agent, None], "second")) == -1
    with pytest.raises(ValueError, match=r"players\['second'\] had only illegal actions"):
        play(game, [np.full((11, 3), 1 / 3), np.full(11, 2)], episodes=100, seed=0)


def test_chance_follows_the_seeds_and_compiles_to_its_probabilities():
    game = Game.from_env(Rounds(noise=True))
    many, few = (play(game, learners(game, n_agents=n), 50).rewards for n in (3, 2))
    np.testing.assert_array_equal(many[:2], few)
    result = play(game, np.zeros((2, 9), int), 1, backend="compiled")
    np.testing.assert_allclose(result.long_run().rewards[0], 1.25 * TABLE[0, 0])


class Positions(Rounds):
    """Its observations are numbers, and its masks are in the infos."""

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def reset(self, seed=None, options=None):
        return self.shown(*super().reset(seed))

    def step(self, actions):
        assert 1 not in actions.values()
        return self.shown(*super().step(actions))

    def shown(self, observations, *rest):
        seen = np.float32([observations["row"] + 0.5])
        return self.each(seen), *rest[:-1], self.each({"action_mask": [0, 1, 1]})


@pytest.mark.parametrize("backend", ["auto", "compiled"])
def test_bins_read_observations_that_are_numbers(backend):
    game, mask = Game.from_env(Positions()), np.tile([0, 1, 1], (9, 1))
    after = np.arange(9).reshape(1, 3, 3).repeat(9, 0)
    same = Game.from_arrays(after, TABLE[None], 0, time_limit=5, action_mask=mask)
    ours, theirs = learners(game, features=fastrl.Bins(9)), learners(same)
    steps = play(game, ours, 2000, until_stable=50, backend=backend).steps
    assert steps == play(same, theirs, 2000, until_stable=50).steps < 2000
    np.testing.assert_array_equal(ours[0].q, theirs[0].q)


def test_errors_point_to_the_right_call():
    game = Game.from_env(Nim())
    with pytest.raises(TypeError, match=r"fastrl\.Game\.from_env"):
        fastrl.QLearning.for_env(Nim())
    with pytest.raises(TypeError, match=r"fastrl\.Game\.from_env"):
        play(Nim(), [], 1)
    with pytest.raises(TypeError, match="must be a PettingZoo env"):
        Game.from_env(game)
    with pytest.raises(TypeError, match=r"fastrl\.compile"):
        play(game, learners(game), 1).long_run()


def test_an_envs_bad_step_is_named_and_leaves_the_agents_usable():
    class Broken(Rounds):
        def step(self, actions):
            observations, paid, *rest = super().step(actions)
            return observations, paid | {"row": np.nan}, *rest

    agents = learners(Game.from_env(Rounds))
    with pytest.raises(ValueError, match="the reward of row must be finite"):
        play(Game.from_env(Broken), agents, 5)
    play(Game.from_env(Rounds), agents, 5)
    assert agents[0].steps == 5
