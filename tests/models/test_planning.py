import doctest
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from support import CLIFF, TAXI, interrupted

from fastrl.models import linear_solve, planning
from fastrl.models import mdp as mdp_module
from fastrl.models.mdp import MDP
from fastrl.models.planning import best_return, evaluate_policy, policy_iteration, value_iteration

planners = pytest.mark.parametrize("plan", [value_iteration, policy_iteration])
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def random_outcomes(seed, *shape):
    rng = np.random.default_rng(seed)
    probability = rng.dirichlet(np.ones(shape[2]), shape[:2])
    next_state = rng.integers(shape[0], size=shape)
    return probability, next_state, rng.normal(size=shape), rng.random(shape) < 0.05


def back_up(outcomes, gamma, v):
    probability, next_state, reward, terminated = outcomes
    return (probability * (reward + gamma * np.where(terminated, 0, v[next_state]))).sum(axis=2)


def deterministic(next_state, reward, **options):
    """Build from [state, action] tables, in which a next state of -1 ends the episode."""
    next_state, reward = np.array(next_state)[..., None], np.array(reward)[..., None]
    ones = np.ones(next_state.shape)
    return MDP.from_outcomes(ones, next_state.clip(0), reward, next_state < 0, **options)


@pytest.mark.parametrize("module", [mdp_module, planning])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_putermans_problem_as_pairs_in_any_order():
    mdp = MDP.from_pairs([1, 0, 0], [0, 1, 0], [[0, 1], [0, 1], [0.5, 0.5]], [-1, 10, 5])
    assert policy_iteration(mdp, 0.95).v == pytest.approx([-60 / 7, -20])


def test_pairs_are_not_mistaken_for_stacked_rows():
    rows, rewards = sparse.csr_array(np.eye(3)[[0, 1, 2, 1, 2, 2]]), [1, 0, 30, 2, 0, 0]
    with pytest.raises(ValueError, match=r"layout=.*from_pairs"):
        MDP.from_arrays(rows, rewards)
    mdp = MDP.from_pairs([0, 0, 0, 1, 1, 2], [0, 1, 2, 0, 1, 0], rows, rewards)
    assert policy_iteration(mdp, 0.9).v == pytest.approx([30, 20, 0])


def test_the_action_may_come_first():
    model = [[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]], [[5, 10], [-1, 2]]
    with pytest.raises(ValueError, match="layout="):
        MDP.from_arrays(*model)
    v = policy_iteration(MDP.from_arrays(*model, layout="action-first"), 0.9).v
    assert v == pytest.approx([42.44, 36.05], abs=0.005)


@pytest.mark.parametrize("rewards", [[0, -1, 1], [[0, 0], [-1, -1], [1, 1]]])
@pytest.mark.parametrize("mask", [None, [[1, 1], [0, 0], [0, 0]], [[1, 1], [1, 0], [0, 1]]])
def test_the_rewards_of_terminal_states(rewards, mask):
    def build(**options):
        moves = np.eye(3)[[[1, 2]] * 3]
        return MDP.from_arrays(moves, rewards, terminal=[1, 2], action_mask=mask, **options)

    with pytest.raises(ValueError, match="terminal_rewards="):
        build()
    paid = build(terminal_rewards="paid")
    _, v, policy = policy_iteration(paid, 0.9)
    assert v == pytest.approx([0.9, -1, 1])
    assert (policy[0], paid.start.tolist()) == (1, [1, 0, 0])
    assert not policy_iteration(build(terminal_rewards="ignored"), 0.9).v.any()


def test_russell_and_norvigs_grid_world():
    cells = [(x, y) for y in range(3) for x in range(4) if (x, y) != (1, 1)]
    moves, transitions = [(0, 1), (1, 0), (0, -1), (-1, 0)], np.zeros((11, 4, 11))
    for (state, (x, y)), action in itertools.product(enumerate(cells), range(4)):
        for turn, chance in (0, 0.8), (1, 0.1), (3, 0.1):
            dx, dy = moves[(action + turn) % 4]
            after = cells.index((x + dx, y + dy)) if (x + dx, y + dy) in cells else state
            transitions[state, action, after] += chance
    rewards = [{(3, 2): 1, (3, 1): -1}.get(cell, -0.04) for cell in cells]
    mdp = MDP.from_arrays(transitions, rewards, terminal=[6, 10], terminal_rewards="paid")
    published = [0.705, 0.655, 0.611, 0.388, 0.762, 0.660, -1, 0.812, 0.868, 0.918, 1]
    assert value_iteration(mdp, 1).v == pytest.approx(published, abs=5e-4)


def test_the_end_of_a_log_is_no_way_out():
    log = [0, 0], [0, 1], [-1, -5], [0, 1], [False, False]
    assert value_iteration(MDP.from_transitions(*log), 0.99).v[0] == pytest.approx(-100)
    assert value_iteration(MDP.from_transitions(*log, unseen="terminal"), 0.99).v[0] == -5


@planners
def test_putermans_two_state_problem(plan):
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]
    mdp = MDP.from_arrays(transitions, [[5, 10], [-1, -np.inf]], layout="state-first")
    q, v, policy = plan(mdp, 0.95)
    assert v == pytest.approx([-60 / 7, -20], abs=1e-9)
    assert policy.tolist() == [0, 0]
    assert q[1, 1] == -np.inf


@pytest.mark.parametrize(
    ("name", "options", "optimum"),
    [
        ("FrozenLake-v1", {}, 0.7441902878),
        ("FrozenLake-v1", {"max_episode_steps": -1}, 14 / 17),
        ("FrozenLake-v1", {"max_episode_steps": 10**12}, 14 / 17),
        ("FrozenLake8x8-v1", {}, 0.9132201502),
        ("FrozenLake8x8-v1", {"max_episode_steps": 100}, 0.6407192703),
        ("FrozenLake8x8-v1", {"max_episode_steps": -1}, 1),
        (TAXI, {}, 7.93),
        (TAXI, {"max_episode_steps": -1}, 7.93),
        (CLIFF, {}, -13),
        (CLIFF, {"is_slippery": True}, -64.7091759100),
    ],
)
def test_best_return_matches_reference_values(name, options, optimum):
    assert best_return(MDP.from_env(gym.make(name, **options))) == pytest.approx(optimum, abs=1e-9)


@quick
@given(
    seed=st.integers(0, 2**32),
    n_states=st.sampled_from([1, 2, 7, 200]),
    n_actions=st.integers(1, 4),
    width=st.integers(1, 3),
    gamma=st.sampled_from([0, 0.5, 0.9, 0.999]),
)
def test_discounted_values_satisfy_bellmans_equations(seed, n_states, n_actions, width, gamma):
    outcomes = random_outcomes(seed, n_states, n_actions, width)
    rng = np.random.default_rng(seed)
    mask = rng.random((n_states, n_actions)) < 0.7
    mask[:, -1] = True
    mdp = MDP.from_outcomes(*outcomes, action_mask=mask)

    exact = policy_iteration(mdp, gamma)
    q = np.where(mask, back_up(outcomes, gamma, exact.v), -np.inf)
    np.testing.assert_allclose(exact.q, q, atol=1e-9)
    np.testing.assert_allclose(exact.v, q.max(axis=1), atol=1e-9)
    for tolerance in (1, 1e-6):
        rough = value_iteration(mdp, gamma, tolerance=tolerance)
        assert np.abs(rough.v - exact.v).max() <= tolerance
        assert (exact.v - evaluate_policy(mdp, rough.policy, gamma).v).max() <= 2 * tolerance

    policy = rng.random(mask.shape) * mask
    policy /= policy.sum(axis=1, keepdims=True)
    v = evaluate_policy(mdp, policy, gamma).v
    np.testing.assert_allclose(v, (policy * back_up(outcomes, gamma, v)).sum(axis=1), atol=1e-9)


def total_reward(outcomes, policy):
    """Sum 2^24 steps by repeated squaring; a total that is still moving is infinite."""
    probability, next_state, reward, terminated = (
        part[np.arange(len(policy)), policy] for part in outcomes
    )
    step = np.zeros((len(policy),) * 2)
    np.add.at(step, (np.arange(len(policy))[:, None], next_state), probability * ~terminated)
    total = (probability * reward).sum(axis=1)
    for _ in range(24):
        total, step = total + step @ total, step @ step
    return np.where(np.abs(total) > 1e4, np.copysign(np.inf, total), total)


@planners
@quick
@given(seed=st.integers(0, 2**32), n_states=st.integers(1, 4), width=st.integers(1, 2))
def test_undiscounted_optimum_is_the_best_of_all_policies(plan, seed, n_states, width):
    rng = np.random.default_rng(seed)
    shape = n_states, 2, width
    terminated = rng.random(shape) < 0.25
    reward = np.where(terminated, rng.integers(-3, 4, shape), rng.choice([0, 0, -1], shape))
    outcomes = np.full(shape, 1 / width), rng.integers(n_states, size=shape), reward, terminated
    mdp = MDP.from_outcomes(*outcomes, start=0)
    policies = itertools.product(range(2), repeat=n_states)
    best = np.max([total_reward(outcomes, list(policy)) for policy in policies], axis=0)
    if best[0] == -np.inf:
        with pytest.raises(ValueError, match="state 0 has no finite value"):
            plan(mdp, 1)
        return
    q, v, policy = plan(mdp, 1)
    np.testing.assert_allclose(v, best, atol=1e-7)
    np.testing.assert_allclose(q, back_up(outcomes, 1, best), atol=1e-7)
    np.testing.assert_allclose(total_reward(outcomes, policy), best, atol=1e-7)
    np.testing.assert_allclose(evaluate_policy(mdp, policy, 1).v, best, atol=1e-7)


@planners
@pytest.mark.parametrize("slippery", [False, True])
@pytest.mark.parametrize("size", [8, 30])
def test_undiscounted_lake_policy_achieves_its_values(plan, slippery, size):
    desc = generate_random_map(size, 0.9, seed=0)
    mdp = MDP.from_env(gym.make("FrozenLake-v1", desc=desc, is_slippery=slippery))
    q, v, policy = plan(mdp, 1)
    assert v[0] > 0.1
    np.testing.assert_allclose(q.max(axis=1), v, atol=1e-11)
    np.testing.assert_allclose(evaluate_policy(mdp, policy, 1).v, v, atol=1e-9)


def test_planned_policy_earns_its_value_in_the_real_taxi():
    env = gym.make(TAXI)
    _, v, policy = value_iteration(MDP.from_env(env, use_action_mask=True), 1)
    for seed in range(30):
        state, _ = env.reset(seed=seed)
        owed, ended = v[state], False
        while not ended:
            state, reward, ended, truncated, _ = env.step(int(policy[state]))
            owed -= reward
            assert not truncated
        assert owed == pytest.approx(0, abs=1e-9)


@planners
def test_undiscounted_loops(plan):
    assert plan(deterministic([[0, -1]], [[0, -1]]), 1).v.tolist() == [0]
    assert plan(deterministic([[0, -1]], [[0, 1]]), 1).policy.tolist() == [1]
    assert plan(deterministic([[1, -1], [0, -1]], [[0.1, 1], [-0.1, 0]]), 1).v[1] == 0.9
    with pytest.raises(ValueError, match="gained for ever"):
        plan(deterministic([[1, -1], [0, -1]], [[2, 0], [-1, 0]]), 1)
    with pytest.raises(ValueError, match="no finite value"):
        plan(deterministic([[1, -1], [1, 1]], [[0, 0], [1, 1]], start=0), 1)


def test_repeating_a_fair_bet_is_worth_nothing():
    mdp = MDP.from_outcomes([[[0.1, 0.3, 0.6]]], 0, [[[3, -1, 0]]], False)
    assert value_iteration(mdp, 1).v.tolist() == [0]


def test_a_policy_that_never_ends():
    mdp = MDP.from_env(gym.make(CLIFF))
    with pytest.raises(ValueError, match=r"state 36 has no finite value: the policy"):
        evaluate_policy(mdp, np.zeros(48, int), 1)
    policy = policy_iteration(mdp, 1).policy
    policy[0] = 0  # walks into the wall, but from the start nobody comes here
    v = evaluate_policy(mdp, policy, 1).v
    assert (v[0], v[36]) == (-np.inf, pytest.approx(-13))


@planners
@pytest.mark.parametrize("gamma", [0.5, 1])
def test_states_without_actions_are_worth_nothing(plan, gamma):
    mdp = MDP.from_transitions([0, 1], [1, 1], [-1, -2], [1, 2], [False, False], unseen="terminal")
    _, v, policy = plan(mdp, gamma)
    assert v.tolist() == [-1 - 2 * gamma, -2, 0]
    assert evaluate_policy(mdp, policy, gamma).v.tolist() == v.tolist()


def test_large_random_model_does_not_fill_in():
    outcomes = random_outcomes(0, 100_000, 2, 3)
    v = policy_iteration(MDP.from_outcomes(*outcomes), 0.999).v
    np.testing.assert_allclose(v, back_up(outcomes, 0.999, v).max(axis=1), atol=1e-10)


def test_long_shuffled_random_walk():
    n_states = 20_000
    place = np.arange(n_states)
    name = np.random.default_rng(0).permutation(n_states)
    neighbours = (place[:, None, None] + [-1, 1])[np.argsort(name)]
    outside = (neighbours < 0) | (neighbours >= n_states)
    mdp = MDP.from_outcomes(np.full(outside.shape, 0.5), name[neighbours % n_states], 1, outside)
    duration = evaluate_policy(mdp, np.zeros(n_states), 1).v[name]
    np.testing.assert_allclose(duration, (place + 1) * (n_states - place), rtol=1e-6)


@planners
def test_long_corridor_with_a_tempting_exit_in_every_cell(plan):
    onward = np.append(np.arange(1, 2000), -1)
    reward = np.tile([1.0, 0.0], (2000, 1))
    reward[-1, 1] = 2
    mdp = deterministic(np.stack([np.full(2000, -1), onward], axis=1), reward)
    assert plan(mdp, 0.9999).v[0] == pytest.approx(2 * 0.9999**1999)


def slippery_corridor(n_states, prizes, cost=0.0, names=None):
    """Return outcomes in which a move goes the wrong way one time in five, and prizes end it."""
    names = np.arange(n_states) if names is None else names
    after = (np.argsort(names)[:, None, None] + [[-1, 1], [1, -1]]).clip(0, n_states - 1)
    prize = np.zeros(n_states)
    prize[list(prizes)] = list(prizes.values())
    chances = np.broadcast_to([0.8, 0.2], after.shape)
    return chances, names[after], prize[after] - cost, prize[after] > 0


@planners
@pytest.mark.parametrize("order", ["forwards", "backwards", "shuffled"])
@pytest.mark.parametrize(
    ("prizes", "cost", "gamma"),
    [
        ({-1: 1}, 0, 0.999),
        ({-1: 1}, 1, 0.99999),
        ({0: 1, -1: 2}, 0, 1),
        ({0: 2, -1: 1}, 0, 0.99999),
    ],
)
def test_a_slippery_corridor_needs_few_evaluations(plan, order, prizes, cost, gamma, monkeypatch):
    """Sweeps alone would need an evaluation for every hundred states or so."""
    place = np.arange(10_000)
    shuffled = np.random.default_rng(0).permutation(place)
    names = {"forwards": place, "backwards": place[::-1], "shuffled": shuffled}[order]
    outcomes = slippery_corridor(len(place), prizes, cost, names)
    calls, solve = [], linear_solve.ChainSolver.solve
    monkeypatch.setattr(
        linear_solve.ChainSolver, "solve", lambda *given: calls.append(None) or solve(*given)
    )
    _, v, policy = plan(MDP.from_outcomes(*outcomes), gamma)
    assert len(calls) < 40
    np.testing.assert_allclose(v, back_up(outcomes, gamma, v).max(axis=1), rtol=1e-12, atol=1e-12)
    assert policy[names[5000]] == (prizes[-1] == max(prizes.values()))


@settings(quick, max_examples=25)
@given(
    seed=st.integers(0, 2**32),
    cost=st.sampled_from([0, 1e-3]),
    gamma=st.sampled_from([0.99, 0.9999, 1]),
)
def test_corridors_with_several_prizes_match_linear_programming(seed, cost, gamma):
    rng, n_states = np.random.default_rng(seed), 400
    prizes = dict(zip(rng.integers(n_states, size=3), 0.1 + rng.random(3), strict=True))
    outcomes = slippery_corridor(n_states, prizes, cost, rng.permutation(n_states))
    chances, next_state, reward, terminated = outcomes
    moves = np.zeros((n_states, 2, n_states))
    np.add.at(moves, (*np.indices(chances.shape)[:2], next_state), gamma * chances * ~terminated)
    left = (moves - np.eye(n_states)[:, None]).reshape(-1, n_states)
    right = -(chances * reward).sum(axis=2).ravel()
    expected = linprog(np.ones(n_states), left, right, bounds=(-10, None)).x
    mdp = MDP.from_outcomes(*outcomes)
    for solution in value_iteration(mdp, gamma), policy_iteration(mdp, gamma):
        np.testing.assert_allclose(solution.v, expected, atol=1e-5)
        np.testing.assert_allclose(
            evaluate_policy(mdp, solution.policy, gamma).v, solution.v, atol=2e-9
        )


def test_a_walk_that_can_be_reset_from_anywhere():
    """State 0 is a hub, which elimination must leave to the last."""
    place = np.arange(20_000)[:, None, None]
    after = np.concatenate([place - 1, place + 1, 0 * place], axis=2) % len(place)
    chances = np.broadcast_to([0.49999, 0.49999, 2e-5], after.shape)
    outcomes = chances, after, np.sin(after / 1000), np.zeros(after.shape, bool)
    v = evaluate_policy(MDP.from_outcomes(*outcomes), np.zeros(len(place)), 0.99999).v
    np.testing.assert_allclose(v, back_up(outcomes, 0.99999, v)[:, 0], rtol=0, atol=1e-9)


@pytest.mark.parametrize("unit", [1e-315, 1e-200, 1e200])
def test_rewards_of_any_size(unit):
    chances, next_state, reward, terminated = slippery_corridor(300, {-1: 1})
    plain, scaled = (
        policy_iteration(MDP.from_outcomes(chances, next_state, reward * each, terminated), 0.999).v
        for each in (1, unit)
    )
    np.testing.assert_allclose(scaled / unit, plain, rtol=1e-4 if unit < 1e-300 else 1e-10)


@pytest.mark.parametrize("n_states", [100, 3000])
@pytest.mark.parametrize("cost", [0, 1])
def test_a_policy_that_ends_only_by_a_long_run_of_slips_is_refused(n_states, cost):
    mdp = MDP.from_outcomes(*slippery_corridor(n_states, {-1: 1}, cost))
    with pytest.raises(FloatingPointError, match="beyond float64"):
        evaluate_policy(mdp, np.zeros(n_states), 1)


def test_overflow_is_an_error():
    with pytest.raises(FloatingPointError, match="too large"):
        value_iteration(deterministic([[0]], [[1e308]]), 0.9)


def test_ctrl_c_stops_a_long_job():
    best_return(deterministic([[0]], [[1]], time_limit=1))
    endless = deterministic([[0]], [[1]], time_limit=10**12)
    with interrupted():
        best_return(endless)


@pytest.mark.parametrize(
    ("policy", "gamma", "message"),
    [
        ([0], 1.5, "gamma must be between 0 and 1 inclusive, got 1.5"),
        ([0], np.nan, "gamma must be finite"),
        ([2], 0.9, r"policy\[0\] must be a whole number from 0 to 1"),
        ([1], 0.9, "action 1 in state 0, where it is masked"),
        ([0, 0], 0.9, "policy must hold actions"),
        ([[0.5, 0]], 0.9, r"sum of policy\[0\] must be 1, got 0.5"),
        ([[np.nan, 0]], 0.9, "sum of policy"),
        ([[2, -1]], 0.9, r"policy\[0, 1\] must be a probability"),
    ],
)
def test_bad_arguments(policy, gamma, message):
    with pytest.raises(ValueError, match=message):
        evaluate_policy(deterministic([[0, 0]], [[1, 1]], action_mask=[[1, 0]]), policy, gamma)


def test_an_env_in_place_of_a_model():
    with pytest.raises(TypeError, match=r"MDP\.from_env"):
        value_iteration(gym.make(CLIFF), 0.9)
