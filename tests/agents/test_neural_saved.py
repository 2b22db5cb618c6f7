"""Neural agents that fastrl 0.1.0 saved keep the methods that they were built with."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fastrl

SAVED = Path(__file__).parents[1] / "saved"


def went_on(name):
    """Return a saved agent after 1,000 more steps among 4 of its states, and its actions."""
    agent, state, actions = fastrl.load(SAVED / f"{name}.npz"), 0, []
    for step in range(1000):
        actions.append(agent.act(state))
        state = (state + actions[-1]) % 4
        agent.observe(state, state - 1.5, step % 11 == 0, step % 17 == 0)
    return agent, actions


# What 0.1.0's code did from there: its last actions, and then its values of state 3.
@pytest.mark.parametrize(
    ("name", "last_actions", "values"),
    [
        ("DQN", "0133010320113111211321001010012201110032", [9.34651, 5.71249, 9.91695, 8.97368]),
        (
            "ActorCritic",
            "2003133231130013103213013312120021122322",
            [-1.41982, -2.21340, -1.64381, -1.88857],
        ),
    ],
)
def test_a_saved_agent_goes_on_as_it_would_have(name, last_actions, values):
    agent, actions = went_on(name)
    assert "".join(map(str, actions[-40:])) == last_actions
    np.testing.assert_allclose(agent.action_values(3), values, atol=2e-4)
    if name == "ActorCritic":
        np.testing.assert_allclose(
            agent.probabilities(3), [0.25017, 0.24908, 0.25966, 0.24109], atol=2e-5
        )


def test_a_saved_sweep_goes_on_with_its_defaults(tmp_path):
    path = shutil.copy(SAVED / "sweep-neural.checkpoint", tmp_path)
    with np.load(path) as file:
        returns = file["returns"]

    def resumed(env, **options):
        grid = {"gamma": [0.9, 0.99]}
        return fastrl.sweep(
            fastrl.ActorCritic, env, grid, seeds=1, steps=600, points=2, path=path, **options
        )

    with pytest.raises(ValueError, match="other env"):
        resumed(gym.make("CartPole-v1", max_episode_steps=20))
    with pytest.warns(RuntimeWarning, match="format 1"):
        assert np.array_equal(resumed(gym.make("CartPole-v1")).returns[:, 0], returns)
    with pytest.warns(RuntimeWarning, match="format 1"):
        again = resumed(gym.make("CartPole-v1"), keep_agents=True)
    assert np.array_equal(again.returns[:, 0], returns)
