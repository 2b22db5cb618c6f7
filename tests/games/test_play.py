"""`play`, against loops written by hand."""

import copy
import threading

import numpy as np
import pytest
from arena import OPTIONS, learners, payoffs, random_arrays, repeated_by_hand
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TABULAR, interrupted, state_of

import fastrl
from fastrl import Game, play
from fastrl.games import matches

TABLE = payoffs(3, 3)
GAME = Game.repeated(TABLE)
# Each algorithm that keeps a table meets the next.
MIXES = [list(pair) for pair in zip(TABULAR[::2], [*TABULAR[1::2], TABULAR[0]], strict=False)]


def assert_same(agents, others):
    for agent, other in zip(agents, others, strict=True):
        np.testing.assert_array_equal(agent.q, other.q)
        assert np.array_equal(agent.steps, other.steps)


@pytest.mark.bounds
@pytest.mark.parametrize("classes", MIXES)
def test_a_loop_over_act_and_observe_leaves_the_same_tables(classes):
    ours, theirs = (learners(GAME, classes, gamma=1, alpha=0.05) for _ in range(2))
    result = play(GAME, ours, 600, start=4, points=3)
    earned, state = repeated_by_hand(TABLE, theirs, 4, 600)
    for agent in theirs:
        agent._entries.interrupt(0)  # as the end of a run settles the updates that wait
    assert_same(ours, theirs)
    assert (result.state, result.steps, result.converged) == ([state], [600], [False])
    np.testing.assert_allclose(result.rewards[0], earned.reshape(3, 200, 2).mean(axis=1).T)


@pytest.mark.bounds
@settings(max_examples=12)
@given(
    st.sampled_from([(3,), (3, 3), (3, 2), (2, 3, 3)]),
    st.integers(0, 2),
    st.sampled_from([1, 7, 19]),
    st.integers(1, 40),
    st.integers(0, 99),
)
def test_each_session_stops_when_a_plain_loop_does(sizes, memory, sessions, stable, seed):
    table = payoffs(*sizes, seed=seed)
    game = Game.repeated(table, memory)
    ours = learners(game, n_agents=sessions, seed=seed, initial_q=seed % 2)
    starts, checked = np.arange(sessions) % game.n_states, {0, sessions // 2, sessions - 1}
    theirs = {session: [agents[session] for agents in ours] for session in checked}
    result = play(game, ours, 300, until_stable=stable, start=starts, points=4)
    for session, agents in theirs.items():
        earned, state = repeated_by_hand(table, agents, int(starts[session]), 300, memory, stable)
        assert (result.steps[session], result.state[session]) == (len(earned), state)
        assert result.converged[session] or len(earned) == 300
        assert_same([each[session] for each in ours], agents)
        means = [earned[first : first + 75].mean(axis=0) for first in range(0, len(earned), 75)]
        expected = np.r_[means, np.full((4 - len(means), len(sizes)), np.nan)]
        np.testing.assert_allclose(result.rewards[session], expected.T, atol=1e-12)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (fastrl.ExpectedSarsa, {"n_agents": 8, "dtype": "float32", "alpha": None}),
        (fastrl.DoubleQLearning, {"n_agents": 1}),
        (fastrl.QLearning, {"n_agents": 1, "epsilon": None, "temperature": 0.3}),
        (fastrl.QLearning, {"n_agents": 8, "epsilon": None, "ucb": 0.5}),
    ],
)
def test_other_tables_and_policies_stop_when_a_plain_loop_does(cls, options):
    ours = learners(GAME, cls, **options)
    theirs = [agents[0] for agents in ours]
    result = play(GAME, ours, 5000, until_stable=60, start=0)
    assert result.steps[0] == len(repeated_by_hand(TABLE, theirs, 0, 5000, 1, 60)[0]) < 5000
    assert_same([agents[0] for agents in ours], theirs)


def test_traces_count_as_stable_only_if_no_row_has_changed():
    ours, theirs = (learners(GAME, fastrl.QLambda) for _ in range(2))
    steps = play(GAME, ours, 20_000, until_stable=100, start=0).steps[0]
    state = repeated_by_hand(TABLE, theirs, 0, steps - 100)[1]
    assert len(repeated_by_hand(TABLE, theirs, state, 999, 1, 100)[0]) == 100
    assert_same(ours, theirs)


@pytest.mark.parametrize("game", [GAME, Game.from_arrays(*random_arrays(), time_limit=7)])
def test_a_session_depends_on_the_seeds_and_its_number_alone(game):
    many, few = learners(game, n_agents=70), learners(game, n_agents=3)
    alone = [agents[69] for agents in many]
    whole = play(game, many, 3000, until_stable=150, threads=2)
    assert len(set(whole.steps)) > 20
    part = play(game, few, 3000, until_stable=150, threads=1)
    single = play(game, alone, 3000, until_stable=150)
    np.testing.assert_array_equal(whole.rewards[:3], part.rewards)
    np.testing.assert_array_equal(whole.rewards[69:], single.rewards)
    np.testing.assert_array_equal(many[1].q[:3], few[1].q)
    assert_same([agents[69] for agents in many], alone)


@pytest.mark.bounds
@pytest.mark.parametrize("sessions", [9, 37])
def test_stepping_a_group_in_halves_changes_nothing(sessions, monkeypatch):
    classes = [fastrl.QLearning, fastrl.Sarsa]
    whole, halves = (learners(GAME, classes, sessions) for _ in range(2))
    expected = play(GAME, whole, 3000, until_stable=150, threads=1)
    monkeypatch.setattr(matches, "_FAR_BYTES", 0)
    found = play(GAME, halves, 3000, until_stable=150, threads=1)
    np.testing.assert_array_equal(found.rewards, expected.rewards)
    assert_same(halves, whole)


@pytest.mark.parametrize("head_start", [0, 1])
def test_players_with_equal_seeds_do_not_share_a_stream(head_start):
    agents = [fastrl.QLearning(9, 3, n_agents=900, seed=5, **OPTIONS) for _ in range(2)]
    for _ in range(head_start):
        agents[0].act(0)
    last = play(GAME, agents, 1).state
    joint = play(GAME, agents, 1).state
    for first, second in (joint // 3, joint % 3), (last // 3, joint % 3):
        assert np.mean(first == second) == pytest.approx(1 / 3, abs=0.06)


def test_a_repeated_game_starts_anywhere():
    stay = [np.arange(9) // 3, np.arange(9) % 3]
    players = [np.tile(policy, (9000, 1)) for policy in stay]
    states = play(GAME, players, 1, seed=0).state
    np.testing.assert_allclose(np.bincount(states), 1000, atol=120)
    assert (states == play(GAME, players, 1, seed=0).state).all()
    assert (states != play(GAME, players, 1).state).any()


class ByHand:
    """Q-learning under a discount for each transition, which explores as `agent` does."""

    def __init__(self, agent):
        self.agent, self.last = agent, None

    def move(self, observation, mask=None):
        self.settle(self.agent.q[observation][slice(None) if mask is None else mask].max())
        self.last = [observation, self.agent.act(observation, mask), 0.0, 1.0]
        return self.last[1]

    def pay(self, reward):
        if self.last:
            self.last[2:] = self.last[2] + self.last[3] * reward, self.last[3] * 0.9

    def settle(self, next_value):
        if self.last:
            *pair, reward, discount = self.last
            self.agent.q[*pair] += 0.3 * (reward + discount * next_value - self.agent.q[*pair])
        self.last = None


@pytest.mark.bounds
@pytest.mark.parametrize("sizes", [(3, 3), (3, 3, 3)])
def test_alternating_players_are_paid_and_discounted_at_every_step(sizes):
    table = payoffs(*sizes)
    game, n = Game.repeated(table, alternating=True), len(sizes)
    ours = learners(game, epsilon=0.3)
    theirs, standing = list(map(ByHand, copy.deepcopy(ours))), [0] * n
    result, total = play(game, ours, 600, start=0, points=1), 0
    for step in range(601):
        others = [action for player, action in enumerate(standing) if player != step % n]
        standing[step % n] = theirs[step % n].move(int(np.ravel_multi_index(others, sizes[1:])))
        for player, reward in zip(theirs, table[*standing], strict=True):
            player.pay(reward)
        total += table[*standing] * (step < 600)
    for agent, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(agent.q, other.agent.q)
    np.testing.assert_allclose(result.rewards[0, :, 0], total / 600)
    assert ours[0].steps == 600 // n


def uneven_arrays(seed):
    rng = np.random.default_rng(seed)
    after, rewards = random_arrays(seed, 8, certain=True)
    masks = rng.random((2, 8, 3)) < 0.6
    masks[..., 2] |= ~masks.any(axis=-1)
    return after, rewards, rng.random((8, 2)) < 0.6, masks, rng.integers(5, size=(8, 2))


@pytest.mark.bounds
@settings(max_examples=15)
@given(st.integers(0, 999))
def test_turns_masks_observations_and_endings_are_those_of_a_plain_loop(seed):
    after, rewards, moves, masks, seen = uneven_arrays(seed)
    game = Game.from_arrays(
        after, rewards, 0, [7], moves=moves, action_mask=list(masks), observations=seen
    )
    ours = learners(game, epsilon=0.3)
    theirs, state, episodes = list(map(ByHand, copy.deepcopy(ours))), 0, 0
    result = play(game, ours, 200)
    for step in range(201):
        actions = [
            player.move(seen[state, n], masks[n, state]) if moves[state, n] else 0
            for n, player in enumerate(theirs)
        ]
        if step < 200:
            paid, state = rewards[state, *actions], after[state, *actions]
            for player, reward in zip(theirs, paid, strict=True):
                player.pay(reward)
                if state == 7:
                    player.settle(0.0)
            state, episodes = state % 7, episodes + (state == 7)
    for agent, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(agent.q, other.agent.q)
    assert (result.state, result.episodes) == ([state], [episodes])


@pytest.mark.parametrize("cls", [fastrl.NStepSarsa, fastrl.DynaQ, fastrl.SarsaLambda])
def test_learners_that_keep_transitions_discount_them_by_the_steps_between_moves(cls):
    # Five steps in turn. Only the last pays, and it is player 0's third move.
    after, rewards = np.minimum(np.arange(1, 7), 5), np.zeros((6, 3, 3, 2))
    rewards[4] = 1
    game = Game.from_arrays(after[:, None, None], rewards, 0, [5], moves=np.arange(6) % 2)
    agents = learners(game, cls, epsilon=1.0)
    play(game, agents, episodes=2000)
    np.testing.assert_allclose(agents[0].q[[0, 2, 4]].T, [[0.9**4, 0.9**2, 1]] * 3)
    np.testing.assert_allclose(agents[1].q[[1, 3]].T, [[0.9**3, 0.9]] * 3)
    assert (agents[0].steps, agents[1].steps, agents[1].episodes) == (6000, 4000, 2000)


def test_such_learners_are_refused_where_those_steps_vary():
    after, rewards, moves, *_ = uneven_arrays(0)
    game = Game.from_arrays(after, rewards, moves=moves)
    agents = learners(game, fastrl.DynaQ)
    before = list(map(state_of, agents))
    with pytest.raises(ValueError, match="DynaQ, which keeps transitions under one discount"):
        play(game, agents, 10)
    assert list(map(state_of, agents)) == before
    assert play(game, learners(game, fastrl.DynaQ, gamma=1), 10).steps == [10]


def test_a_time_limit_keeps_the_next_value_and_counts_for_a_player_that_waits():
    ones = np.ones((2, 3, 3, 2))
    game = Game.from_arrays([[[1]], [[0]]], ones, 0, moves=[0, 1], time_limit=4)
    agents = learners(game, epsilon=1.0)
    result = play(game, agents, episodes=3000, points=2)
    np.testing.assert_allclose([agents[0].q[0], agents[1].q[1]], 10)
    assert [agent.episodes for agent in agents] == [3000, 3000]
    assert (result.steps, result.rewards.tolist()) == ([12_000], [[[1, 1], [1, 1]]])


def test_chance_has_its_probabilities():
    chances, paid = [[[[0.2, 0.0, 0.5, 0.3]]]], np.eye(4)[None, None, None, :, [0, 2]]
    game = Game.from_arrays(chances, paid, next_states=np.zeros((1, 1, 1, 4), int))
    rewards = play(game, [[0], [0]], 100_000, seed=0, points=1).rewards
    np.testing.assert_allclose(rewards.ravel(), [0.2, 0.5], atol=0.006)


def test_a_learner_finds_the_best_response_to_a_fixed_policy():
    game = Game.from_arrays(*random_arrays())
    rival = np.random.default_rng(0).dirichlet(np.ones(3), 5)
    agent = fastrl.QLearning.for_env(game.player(1), gamma=0.5, epsilon=1.0, seed=0)
    play(game, [rival, agent], 2_000_000)
    best = fastrl.value_iteration(game.against([rival, None], player=1), 0.5)
    np.testing.assert_allclose(agent.q, best.q, atol=0.06)


@pytest.mark.bounds
@pytest.mark.parametrize("memory", [0, 1])
def test_counterfactual_updates_move_the_whole_row_from_the_old_values(memory):
    game = Game.repeated(TABLE, memory)
    ours = learners(game, epsilon=0.3, initial_q=[-3.0, -3.01, -3.02])
    theirs, state, steps, stable = copy.deepcopy(ours), 0, 0, 0
    result = play(game, ours, 9999, until_stable=25, counterfactual=True, start=0)
    while stable < 25:
        before, (first, second) = [a.policy for a in theirs], [a.act(state) for a in theirs]
        options = np.arange(3)
        for n, joints in enumerate([options * 3 + second, first * 3 + options]):
            q = theirs[n].q
            q[state] += 0.3 * (
                TABLE.reshape(9, 2)[joints, n] + 0.9 * q[joints * memory].max(1) - q[state]
            )
        stable = (stable + 1) * np.array_equal(before, [agent.policy for agent in theirs])
        state, steps = (first * 3 + second) * memory, steps + 1
    np.testing.assert_array_equal([agent.q for agent in ours], [agent.q for agent in theirs])
    assert result.steps == [steps] == [ours[0].steps]


def test_counterfactual_updates_share_the_shock():
    paid = np.zeros((1, 3, 3, 2, 2))
    paid[..., 1, :] = 1
    game = Game.from_arrays(np.full((1, 1, 1, 2), 0.5), paid, next_states=[[[[0, 0]]]])
    agents = learners(game, epsilon=0.3)
    play(game, agents, 50, counterfactual=[True, False])
    assert (np.ptp(agents[0].q), np.ptp(agents[1].q) > 0) == (0, True)


@pytest.mark.bounds
@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.SarsaLambda])
def test_self_play_keeps_each_seats_episode_apart(cls):
    # With no ties and no exploring, two agents on one table draw nothing that matters.
    start = np.random.default_rng(0).normal(size=(9, 3))
    agent = cls(9, 3, initial_q=start, **OPTIONS | {"epsilon": 0.0})
    pair = cls(9, 3, q=start.copy(), n_agents=2, **OPTIONS | {"epsilon": 0.0})
    after, rewards = random_arrays(3, 9, certain=True)
    seen = np.c_[np.arange(9), np.roll(np.arange(9), 4)]
    play(Game.from_arrays(after, rewards, 0, observations=seen), agent, 300)
    state = 0
    for _ in range(300):
        actions = pair.act(seen[state])
        paid, state = rewards[state, *actions], after[state, *actions]
        pair.observe(seen[state], paid, False, False)
    np.testing.assert_array_equal(agent.q, pair.q)
    assert agent.steps == 600


def test_self_play_counts_each_move_but_each_episode_once():
    game = Game.from_arrays(*random_arrays(), time_limit=3)
    schedules = {
        "epsilon": fastrl.Linear(1, 0, episodes=10),
        "alpha": fastrl.Linear(1, 0, steps=40),
    }
    agent = fastrl.QLearning.for_env(game.player(0), seed=0, **schedules)
    for _ in range(2):
        play(game, agent, episodes=2)
    assert (agent.steps, agent.episodes) == (24, 4)
    now = [agent._agent_states[name]["value"][0] for name in ("exploration", "alpha")]
    assert now == pytest.approx([0.6, 0.4])


def test_two_agents_on_one_array_see_each_others_updates():
    tables = np.zeros((2, 9, 3))
    ours, theirs = (learners(GAME, q=table) for table in tables)
    play(GAME, ours, 500, start=0)
    repeated_by_hand(TABLE, theirs, 0, 500)
    np.testing.assert_array_equal(*tables)


def test_a_player_that_does_not_learn_is_greedy_and_unchanged():
    agents = learners(GAME, initial_q=np.random.default_rng(0).normal(size=(9, 3)))
    before, rival = state_of(agents[1]), copy.deepcopy(agents[0])
    play(GAME, agents, 500, learn=[True, False], start=0)
    play(GAME, [rival, agents[1].policy], 500, start=0)
    assert state_of(agents[1]) == before
    assert_same([rival], agents[:1])


def test_an_agent_with_features_plays_as_in_a_plain_loop():
    features = np.random.default_rng(0).random((9, 4)) / 2
    ours, theirs = (learners(GAME, features=features) for _ in range(2))
    result = play(GAME, ours, 300, start=0)
    repeated_by_hand(TABLE, theirs, 0, 300)
    assert_same(ours, theirs)
    fixed = play(GAME, [agent.policy for agent in ours], 1, start=result.state)
    np.testing.assert_allclose(result.long_run().rewards, fixed.long_run().rewards)
    with pytest.raises(TypeError, match="until_stable needs a table"):
        play(GAME, ours, 10, until_stable=5)


def test_a_network_plays_too():
    game = Game.repeated([[[0, 0], [0, 0]], [[1, 0], [1, 0]]])
    agent = fastrl.DQN.for_env(game.player(0), gamma=0.5, seed=0)
    result = play(game, [agent, np.full((4, 2), 0.5)], 3000)
    assert result.long_run().rewards[0].tolist() == pytest.approx([1, 0])
    with pytest.raises(TypeError, match="until_stable needs a table"):
        play(game, [agent, np.zeros(4, int)], 10, until_stable=5)


def test_ctrl_c_keeps_what_was_learned_and_play_goes_on():
    agents, threads = learners(GAME, n_agents=40), threading.active_count()
    play(GAME, agents, 1)
    with interrupted(lambda: agents[0].steps.max() > 1):
        play(GAME, agents, 10**15, threads=2)
    assert threading.active_count() == threads
    before = agents[0].steps
    assert (before == agents[1].steps).all()
    play(GAME, agents, 10)
    assert (agents[0].steps == before + 10).all()


@pytest.mark.parametrize("sessions", [2, 9])
def test_divergence_names_the_player_and_keeps_finite_values(sessions):
    game = Game.repeated(np.ones((3, 3, 2)) * [0, 1e308])
    agents = learners(game, n_agents=sessions, gamma=1)
    with pytest.raises(fastrl.DivergenceError, match=r"QLearning \(player 1, session \d\)"):
        play(game, agents, 10**12)
    assert np.isfinite(agents[1].q).all()
    assert play(GAME, [agents[0], np.zeros(9, int)], 5).steps[0] == 5


TURNS = Game.repeated(TABLE, alternating=True)
MASKED = Game.from_arrays(*random_arrays(0, 9), action_mask=np.tile([0, 1, 1], (9, 1)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"backend": "cuda"}, fastrl.NotCompilable, "cuda.* cannot run games"),
        ({"backend": "python"}, ValueError, "made of tables"),
        ({"game": TABLE}, TypeError, "game must be a fastrl.Game"),
        ({"steps": None}, TypeError, "exactly one of steps= and episodes="),
        ({"steps": None, "episodes": 3}, ValueError, "never be reached"),
        ({"steps": 10**12, "points": 2**31}, MemoryError, "points="),
        ({"until_stable": 0}, ValueError, "until_stable must be at least 1"),
        ({"until_stable": 5, "learn": False}, ValueError, "needs a player that learns"),
        ({"start": 9}, ValueError, "start must be a whole number from 0 to 8"),
        ({"learn": [True]}, ValueError, "learn must be True, False or a list of 2"),
        ({"rival": fastrl.QLearning(9, 3, n_agents=5)}, ValueError, r"players\[1\] has 5"),
        ({"rival": fastrl.QLearning(8, 3, n_agents=8)}, ValueError, "for_env"),
        ({"rival": fastrl.QLearning(9, 3, n_agents=8, q=np.zeros((9, 3)))}, ValueError, "shared"),
        ({"rival": fastrl.Sarsa(9, 3, n_agents=8), "counterfactual": True}, TypeError, "Sarsa;"),
        ({"rival": fastrl.QLearning(9, 3, n_agents=8, table="sparse")}, ValueError, '"dense"'),
        ({"rival": np.zeros(8, int)}, ValueError, r"players\[1\] must be actions"),
        ({"rival": np.full(9, 3)}, ValueError, "from 0 to 2"),
        ({"rival": np.ones((9, 3))}, ValueError, "the sum of"),
        ({"rival": "tit for tat"}, TypeError, "an agent or an array"),
        ({"rival": np.zeros(9, int), "game": MASKED}, ValueError, "only illegal actions"),
        ({"players": []}, ValueError, "must have 2 entries"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(changes, error, message):
    agent, rival = learners(GAME, n_agents=8)
    before, changes = state_of(agent), dict(changes)
    arguments = {"game": GAME, "players": [agent, changes.pop("rival", rival)], "steps": 10}
    with pytest.raises(error, match=message):
        play(**arguments | changes)
    assert state_of(agent) == before


def test_counterfactual_updates_are_refused_for_a_player_that_waits():
    with pytest.raises(ValueError, match="moves at every step"):
        play(TURNS, learners(TURNS), 10, counterfactual=True)
