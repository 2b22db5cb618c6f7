import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal
from support import cliff, lake, random_mdp, state_of

import fastrl


def test_an_agent_depends_on_its_own_options_alone():
    alphas, spans = np.linspace(0.1, 0.9, 9), np.arange(1, 10) * 1000

    def train(alpha, span, gamma, initial_q):
        options = {"epsilon": fastrl.Linear(1, 0.1, steps=span), "dtype": "float32", "seed": 4}
        agents = fastrl.Sarsa(
            16, 4, alpha=alpha, gamma=gamma, initial_q=initial_q, n_agents=9, **options
        )
        agents.learn(lake(), episodes=500, threads=1)
        return agents.q

    mixed = train(alphas, spans, alphas[::-1], alphas)
    for index in 0, 5, 8:
        uniform = train(alphas[index], spans[index], alphas[8 - index], alphas[index])
        assert_array_equal(mixed[index], uniform[index])


@pytest.mark.parametrize("n_actions", [1, 7, 64, 65])
def test_summaries_give_the_tables_of_a_plain_search(n_actions):
    mdp = random_mdp(
        20, n_actions, 2, action_mask=np.arange(20)[:, None] % 3 + np.arange(n_actions) % 4 < 4
    )
    lone, many = (
        fastrl.QLearning.for_env(mdp, dtype="float32", n_agents=n, seed=0) for n in (None, 4)
    )
    lone.learn(mdp, steps=200_000)
    many.learn(mdp, steps=200_000, threads=1)
    assert_array_equal(lone.q, many.q[0])


def test_a_seed_for_each_agent_gives_those_lone_agents():
    agents, lone = fastrl.QLearning(48, 4, n_agents=2, seed=[5, 6]), fastrl.QLearning(48, 4, seed=6)
    for each in agents, lone:
        each.learn(cliff(), steps=1000)
    assert_array_equal(agents.q[1], lone.q)


def test_a_cohort_steps_as_its_agents_would_one_by_one():
    together, apart = (fastrl.Sarsa(5, 4, n_agents=30, seed=0) for _ in "ab")
    rng = np.random.default_rng(0)
    for _ in range(50):
        cohort = rng.permutation(30)[: rng.integers(12)]
        states, after = rng.integers(5, size=(2, len(cohort)))
        rewards, ends = rng.normal(size=len(cohort)), rng.random(len(cohort)) < 0.2
        masks = np.eye(4, dtype=bool)[states % 4] | (rng.random((len(cohort), 4)) < 0.5)
        actions = together.act(states, masks, agents=cohort)
        together.observe(after, rewards, ends, False, agents=cohort)
        for k, agent in enumerate(cohort):
            assert apart.act(states[k], masks[k], agents=agent) == actions[k]
            apart.observe(after[k], rewards[k], ends[k], False, agents=agent)
    assert state_of(together) == state_of(apart)


def test_a_bad_batch_changes_no_agent():
    agents = fastrl.QLearning(5, 4, n_agents=3, seed=0)
    agents.act([0, 1], agents=[0, 1])
    before = state_of(agents)
    mistakes = {
        r"observation\[1\] must be in Discrete\(5\), got 5": lambda: agents.act([0, 5, 0]),
        "expected shape": lambda: agents.act([0, 1]),
        r"mask\[2\] allows no action": lambda: agents.act(0, np.arange(12).reshape(3, 4) < 8),
        r"reward\[1\] must be finite": lambda: agents.observe(0, [0, np.inf], 0, 0, agents=[0, 1]),
        "agent 2 has not acted": lambda: agents.observe(0, 1.0, False, False),
        "agent 1 more than once": lambda: agents.act(0, agents=[1, 0, 1]),
        r"agents\[1\] must be": lambda: agents.act(0, agents=[0, 3]),
        "agents must be from 0 to 2, got -1": lambda: agents.act(0, agents=-1),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((ValueError, RuntimeError), match=message):
            mistake()
    assert state_of(agents) == before


def test_tuples_are_batched_part_by_part():
    pair = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2, start=1)])
    agents = fastrl.QLearning(pair, pair, initial_q=np.eye(4), epsilon=0, n_agents=3)
    assert_array_equal(agents.act(([0, 1, 1], [2, 1, 2])), [[0, 1, 1], [2, 1, 2]])


def test_reset_touches_only_the_agents_named():
    agents = fastrl.QLearning(48, 4, initial_q=[1, 2, 3], n_agents=3, seed=0)
    agents.learn(cliff(), steps=100)
    kept = agents.q[[0, 2]]
    agents.reset(agents=[False, True, False])
    assert_array_equal(agents.q[1], 2)
    assert_array_equal(agents.q[[0, 2]], kept)
    assert_array_equal(agents.steps, [100, 0, 100])


def test_a_shared_table_is_updated_in_order(tmp_path):
    table = np.zeros((2, 4))
    agents = fastrl.QLearning(2, 4, q=table, alpha=0.5, n_agents=3)
    agents.act(0, mask=[1, 0, 0, 0])
    agents.observe(1, [1, 1, 3], True, False)
    assert table[0, 0] == 1.875
    agents.reset(agents=0)
    agents.save(tmp_path / "shared.npz")
    assert_array_equal(fastrl.load(tmp_path / "shared.npz").q, table)


def test_learning_on_a_shared_table_is_the_same_as_stepping_it():
    fused, stepped = (
        fastrl.QLearning(48, 4, q=np.zeros((48, 4)), n_agents=5, seed=0) for _ in "ab"
    )
    fused.learn(cliff(), steps=2000, threads=2)
    _, _, after, rewards, ends = fastrl.MDP.from_env(cliff()).outcomes
    states = np.full(5, 36)
    for _ in range(2000):
        pairs = 4 * states + stepped.act(states)
        stepped.observe(after[pairs], rewards[pairs], ends[pairs], False)
        states = np.where(ends[pairs], 36, after[pairs])
    assert_array_equal(fused.q, stepped.q)


def test_a_population_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"n_agents=10,000,000,000 needs [\d,.]+ GiB"):
        fastrl.QLearning(500, 6, n_agents=10**10)
