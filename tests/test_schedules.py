import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import lake, state_of

import fastrl
from fastrl import Exponential, Linear, Visits

STEPS = np.arange(12)
EPISODES = STEPS // 3


def step_sizes(agent, count=12):
    """Read each α off its update. Episodes last three steps."""
    sizes = []
    for step in range(count):
        agent.q[:] = 0
        agent.act(0, mask=[1, 0, 0, 0])
        agent.observe(0, 1, False, step % 3 == 2)
        sizes.append(agent.q[..., 0, 0].copy())
    return np.array(sizes)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Linear(1, 0.2, steps=8), np.maximum(1 - 0.1 * STEPS, 0.2)),
        (Linear(0, 1, episodes=2), np.minimum(EPISODES / 2, 1)),
        (Exponential(0.8, 0.5, floor=0.01), np.maximum(0.8 * 0.5**STEPS, 0.01)),
        (Exponential(1, 0.9, per="episode"), 0.9**EPISODES),
        (Visits(1), 1 / (1 + STEPS)),
        (Visits(0.6), (1.0 + STEPS) ** -0.6),
    ],
)
def test_alpha_follows_its_formula(schedule, expected):
    assert_allclose(step_sizes(fastrl.QLearning(1, 4, alpha=schedule)), expected, atol=1e-14)


def test_epsilon_by_visits_counts_each_states_choices():
    agents = fastrl.QLearning(
        2, 4, epsilon=Visits(1), initial_q=[1, 0, 0, 0], n_agents=40_000, seed=0
    )
    shares = [np.mean(agents.act(state) != 0) for state in (0, 0, 0, 1)]
    assert_allclose(shares, 0.75 / np.array([1, 2, 3, 1]), atol=0.01)


def test_assigning_a_schedule_joins_it_at_the_agents_own_time():
    agent = fastrl.QLearning(1, 4, alpha=0.5)
    step_sizes(agent, 6)
    agent.alpha = 0.25
    assert_array_equal(step_sizes(agent, 2), 0.25)
    agent.alpha = Linear(1, 0, steps=10)
    assert_allclose(step_sizes(agent, 3), [0.2, 0.1, 0], atol=1e-14)
    with pytest.raises(RuntimeError, match="not its kind"):
        agent.learn(
            fastrl.MDP.from_arrays(np.ones((1, 4, 1)), np.ones((1, 4))),
            1,
            callback=lambda *_: setattr(agent, "alpha", 0.5),
        )
    with pytest.raises(AttributeError):
        agent.gamma = 0.5


def test_saving_in_the_middle_of_a_schedule_changes_nothing(tmp_path):
    whole, halves = (
        fastrl.QLearning.for_env(lake(), epsilon=Linear(1, 0, steps=9000), seed=0) for _ in "ab"
    )
    whole.learn(lake(), episodes=1000)
    halves.learn(lake(), episodes=500)
    halves.save(tmp_path / "half.npz")
    halves = fastrl.load(tmp_path / "half.npz")
    halves.learn(lake(), episodes=500)
    assert state_of(halves) == state_of(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gamma": 1.5}, "QLearning: gamma must be between 0 and 1 inclusive, got 1.5"),
        ({"alpha": np.nan}, "alpha must be between"),
        ({"alpha": "0.1"}, "alpha must hold real numbers"),
        ({"epsilon": Linear(2, 0, steps=1)}, "epsilon's start must be between 0 and 1"),
        ({"epsilon": [0.1, 0.2]}, "needs n_agents=2"),
        ({"epsilon": [0.1, -1], "n_agents": 2}, r"epsilon\[1\] must be"),
        ({"epsilon": 0.1, "temperature": 1}, "not both"),
        ({"dtype": int}, "dtype must be float64 or float32"),
        ({"initial_q": [1, 2, 3]}, "does not broadcast"),
        ({"initial_q": 1e39, "dtype": "float32"}, "finite float32"),
        ({"initial_q": [1, 2, 3, 4], "n_agents": 4}, "for agents or for actions"),
        ({"q": np.zeros((2, 4), order="F")}, "C-contiguous"),
        ({"q": np.broadcast_to(0.0, (2, 4))}, "read-only"),
        ({"q": [[0.0] * 4] * 2}, "must be a NumPy array"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"learning_rate": 0.1}, "unexpected keyword argument 'learning_rate'"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastrl.QLearning(2, 4, **options)


def test_bad_schedules_are_refused_when_made():
    with pytest.raises(TypeError, match="exactly one"):
        Linear(1, 0)
    with pytest.raises(ValueError, match="decay must be between 0 and 1"):
        Exponential(1, 1.01)
