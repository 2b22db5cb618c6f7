"""Each algorithm against the textbook, dynamic programming and published results."""

import gymnasium as gym
import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from support import TABULAR, TAXI, Masked, cliff, lake, random_mdp

import fastrl

pytestmark = pytest.mark.bounds

# Values that differ by rounding alone would break ties differently, so no two start equal.
START = np.random.default_rng(0).normal(size=(48, 4)) / 10
START += fastrl.value_iteration(fastrl.MDP.from_env(cliff()), 0.9).q
OPTIONS = {"alpha": 0.3, "gamma": 0.9, "epsilon": 0.3}


def both(cls, env, **options):
    shape = env.observation_space.n, env.action_space.n
    agent = cls.for_env(env, initial_q=START[: shape[0]], seed=3, **OPTIONS, **options)
    book = textbook.Learner(agent, shape, **OPTIONS, **options)
    book.q[:] = book.other[:] = START[: shape[0]]
    return agent, book


@pytest.mark.parametrize("backend", ["compiled", "python"])
@pytest.mark.parametrize("cls", TABULAR)
def test_a_whole_run_is_the_textbooks(cls, backend):
    agent, book = both(cls, cliff(60))
    history = agent.learn(cliff(60), episodes=80, backend=backend)
    q, returns = book.run(cls.__name__, cliff(60), 80)
    assert {60} < set(history.lengths), "episodes should end in both ways"
    assert_array_equal(history.returns, returns)
    assert_allclose(agent.q, q, rtol=1e-10)


@pytest.mark.parametrize("cls", TABULAR)
def test_masks_bind_the_choice_and_the_target_on_a_slippery_env(cls):
    class Seeded(Masked):
        def reset(self, seed=None):
            return super().reset(seed=None if seed is None else 7)

    env = Seeded(lake(max_episode_steps=12))
    agent, book = both(cls, env, use_action_mask=True)
    agent.learn(env, episodes=150)
    assert_allclose(agent.q, book.run(cls.__name__, env, 150, seed=7)[0], rtol=1e-10)
    assert env.masks[np.arange(4), agent.policy[:4]].all()


@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.Sarsa])
def test_runs_from_an_all_zero_table_are_the_textbooks_to_the_bit(cls):
    agent = cls.for_env(cliff(), alpha=0.5, gamma=1, seed=0)
    q, _ = textbook.Learner(agent, (48, 4), alpha=0.5, gamma=1).run(cls.__name__, cliff(), 100)
    agent.learn(cliff(), episodes=100)
    assert_array_equal(agent.q, q)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (fastrl.SarsaLambda, {"trace": "accumulating", "lam": 0.5}),
        (fastrl.SarsaLambda, {"lam": 0.01}),  # traces die within an episode
        (fastrl.QLambda, {"trace": "accumulating", "lam": 1}),
        (fastrl.NStepSarsa, {"n": 9}),
        (fastrl.NStepSarsa, {"n": 500}),
    ],
)
def test_other_options_match_the_textbook(cls, options):
    agent, book = both(cls, cliff(60), **options)
    agent.learn(cliff(60), episodes=40)
    assert_allclose(agent.q, book.run(cls.__name__, cliff(60), 40)[0], rtol=1e-9)


@pytest.mark.parametrize(
    ("cls", "options", "simpler"),
    [
        (fastrl.SarsaLambda, {"lam": 0}, fastrl.Sarsa),
        (fastrl.QLambda, {"lam": 0}, fastrl.QLearning),
        (fastrl.NStepSarsa, {"n": 1}, fastrl.Sarsa),
        (fastrl.DynaQ, {"planning_steps": 0}, fastrl.QLearning),
    ],
)
def test_reduction_to_one_step(cls, options, simpler):
    agents = cls.for_env(cliff(), seed=0, **options), simpler.for_env(cliff(), seed=0)
    for agent in agents:
        agent.learn(cliff(50), steps=20_000)
    assert_array_equal(agents[0].q, agents[1].q)


def test_an_episode_cut_by_the_end_of_a_call_gets_its_n_step_updates():
    line = fastrl.MDP.from_arrays(
        np.eye(5)[[1, 2, 3, 4, 4], None].repeat(4, 1), np.ones((5, 4)), start=0
    )
    agent = fastrl.NStepSarsa.for_env(line, n=10, alpha=1, gamma=1, initial_q=100, seed=0)
    agent.learn(line, steps=3)
    assert_array_equal(agent.q.max(axis=1), [103, 102, 101, 100, 100])


@pytest.mark.parametrize("cls", [fastrl.QLearning, fastrl.DoubleQLearning])
def test_off_policy_learning_converges_to_the_optimal_values(cls):
    mdp = random_mdp(time_limit=7)
    agent = cls.for_env(mdp, alpha=fastrl.Visits(0.8), gamma=0.8, epsilon=1, seed=0)
    agent.learn(mdp, steps=5e6)
    assert_allclose(agent.q, fastrl.value_iteration(mdp, 0.8).q, atol=0.03)


@pytest.mark.parametrize(
    ("cls", "exploration"),
    [
        (fastrl.Sarsa, {"epsilon": 0.5}),
        (fastrl.Sarsa, {"temperature": 2.0}),
        (fastrl.ExpectedSarsa, {"temperature": 2.0}),
    ],
)
def test_on_policy_learning_converges_to_its_own_policys_values(cls, exploration):
    mdp = random_mdp(time_limit=7)
    agent = cls.for_env(mdp, alpha=fastrl.Visits(0.8), gamma=0.8, seed=0, **exploration)
    agent.learn(mdp, steps=5e6)
    weights = (
        np.exp(agent.q / 2) if "temperature" in exploration else 1 + 4 * np.eye(4)[agent.policy]
    )
    own = fastrl.evaluate_policy(mdp, weights / weights.sum(axis=1, keepdims=True), 0.8)
    assert_allclose(agent.q, own.q, atol=0.03)


def test_backends_agree_in_distribution_on_a_slippery_env():
    means = []
    for backend, n_agents in ("compiled", 2000), ("python", 40):
        agents = fastrl.QLearning.for_env(
            lake(), epsilon=0.5, initial_q=1, n_agents=n_agents, seed=0
        )
        history = agents.learn(lake(), episodes=100, backend=backend)
        scores = np.stack([agents.q.mean(axis=(1, 2)), history.lengths.mean(axis=1)])
        means.append((scores.mean(axis=1), scores.var(axis=1) / n_agents))
    (fast, fast_variance), (slow, slow_variance) = means
    assert (np.abs(fast - slow) < 4 * np.sqrt(fast_variance + slow_variance)).all()


@pytest.mark.parametrize("masked", [False, True])
def test_the_learned_taxi_policy_is_optimal_in_the_real_env(masked):
    env = gym.make(TAXI)
    agent = fastrl.QLearning.for_env(env, use_action_mask=masked, seed=0)
    assert agent.learn(env, steps=1e7).backend == "compiled"
    total, starts = 0, np.flatnonzero(env.unwrapped.initial_state_distrib)
    for state in starts:
        env.reset()
        env.unwrapped.s, over = state, False
        while not over:
            state, reward, terminated, truncated, _ = env.step(agent.predict(state))
            total, over = total + reward, terminated or truncated
    assert total / len(starts) == 7.93
    if masked:
        masks = np.array([env.unwrapped.action_mask(state) for state in range(500)], bool)
        assert not agent.q[~masks].any()
        assert masks[np.arange(500), agent.policy].all()


@pytest.mark.parametrize("cls", [fastrl.SarsaLambda, fastrl.QLambda])
def test_each_traced_pair_moves_by_its_own_count_based_step(cls):
    agent = cls(2, 1, alpha=fastrl.Visits(1), gamma=1, lam=1)
    for _ in range(99):
        agent.act(0)
        agent.observe(0, 0, True, False)
    for state, reward in (0, 0), (1, 100):
        agent.act(state)
        agent.observe(1, reward, state == 1, False)
    assert_allclose(agent.q.ravel(), [1, 100])
