"""The compiled ports, beside Gymnasium's own envs."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, acrobot
from gymnasium.envs.toy_text import blackjack

from fastrl._common.gym_audit import NotCompilable
from fastrl._core.jit.compiler import kernel
from fastrl._core.jit.fast_math import sine_cosine
from fastrl.envs.as_gym_env import AsGymEnv
from fastrl.envs.compile import compile_env
from fastrl.spaces.space import Space


def made(name, edits=None, **options):
    env = gym.make(name, **options)
    vars(env.unwrapped).update(edits or {})
    return env


def port_of(env):
    port = AsGymEnv(compile_env(env, False), Space(env.observation_space, "observation"))
    port.reset(seed=0)
    return port


ODD_POLE = {"gravity": 5, "masspole": 0.3, "length": 0.8, "force_mag": 7.0, "tau": 0.03}
ODD_CAR = {"force": 0.004, "gravity": 0.003, "max_speed": 0.05, "min_position": -0.9}
ODD_LINKS = {"LINK_MASS_1": 0.7, "LINK_MASS_2": 1.2, "LINK_LENGTH_1": 0.9, "LINK_MOI": 0.6}


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", ODD_POLE | {"masscart": 9.0, "x_threshold": 0.1}),
        ("CartPole-v1", {"kinematics_integrator": "other", "_sutton_barto_reward": True}),
        ("CartPole-v1", {"theta_threshold_radians": math.inf, "total_mass": 2.0}),
        ("MountainCar-v0", {}),
        ("MountainCar-v0", ODD_CAR | {"goal_position": 0.1, "max_position": 0.11}),
        ("MountainCar-v0", {"goal_velocity": 0.02, "goal_position": 0.3}),
        ("Acrobot-v1", {}),
        ("Acrobot-v1", ODD_LINKS | {"LINK_COM_POS_1": 0.3, "LINK_COM_POS_2": 0.6, "dt": 0.1}),
        ("Acrobot-v1", {"book_or_nips": "nips", "AVAIL_TORQUE": [-3, 0.5, 4], "MAX_VEL_2": 5}),
    ],
)
def test_each_step_is_gymnasiums(name, edits):
    env = made(name, edits)
    port, real, rng = port_of(env), env.unwrapped, np.random.default_rng(0)
    observation, _ = real.reset(seed=0)
    state, endings = port._env.states[0, : len(real.state)], 0
    for _ in range(500):
        state[:] = real.state
        pumping = 0 if observation[-1] < 0 else real.action_space.n - 1
        action = int(pumping if rng.random() < 0.8 else rng.integers(real.action_space.n))
        observation, *outcome = real.step(action)[:3]
        seen, *ported_outcome = port.step(action)[:3]
        assert ported_outcome == outcome
        np.testing.assert_allclose(state, real.state, rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(seen, observation, rtol=2e-7, atol=1e-12)
        assert np.array_equal(seen, seen.astype(np.float32))
        if outcome[1]:
            observation, endings = real.reset()[0], endings + 1
    assert endings


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCar-v0", "Acrobot-v1"])
def test_starts_are_spread_as_gymnasiums(name):
    env = made(name)
    port = port_of(env)
    env.reset(seed=0)
    real = np.array([env.reset()[0] for _ in range(1500)])
    ours = np.array([port.reset()[0].copy() for _ in range(1500)])
    gaps = np.quantile(real, [0, 0.5, 1], axis=0) - np.quantile(ours, [0, 0.5, 1], axis=0)
    assert (abs(gaps) <= 0.07 * np.ptp(real, axis=0)).all()


def test_torque_noise_has_gymnasiums_spread():
    env = made("Acrobot-v1", {"torque_noise_max": 0.5})
    port, real, speeds = port_of(env), env.unwrapped, []
    real.reset(seed=0)
    for _ in range(400):
        real.state, port._env.states[:] = np.zeros(4), 0
        speeds.append((real.step(2)[0][-1], port.step(2)[0][-1]))
    np.testing.assert_allclose(*np.quantile(speeds, [0, 0.5, 1], axis=0).T, atol=0.03)


class Stacked:
    """Deals Gymnasium the cards that a port is about to draw."""

    def __init__(self, port):
        agent, bits = port._records[0][0], np.random.SFC64(0)
        words = np.array([agent[f"rng_{name}"] for name in ("a", "b", "c", "counter")])
        bits.state = bits.state | {"state": {"state": words}}
        deck = blackjack.deck
        self.cards = [deck[int(word) * len(deck) >> 64] for word in bits.random_raw(24)]

    def choice(self, deck):
        return self.cards.pop(0)


@pytest.mark.parametrize("deck", [None, [1, 1, 5, 10, 10]])
@pytest.mark.parametrize("natural", [False, True])
@pytest.mark.parametrize("sab", [False, True])
def test_blackjack_plays_the_same_cards_alike(sab, natural, deck, monkeypatch):
    if deck:
        monkeypatch.setattr(blackjack, "deck", deck)
    env = made("Blackjack-v1", sab=sab, natural=natural)
    port, real, rng = port_of(env), env.unwrapped, np.random.default_rng(0)
    for _ in range(400):
        real._np_random = shoe = Stacked(port)
        row, ended = port.reset()[0], False
        real.player, real.dealer = blackjack.draw_hand(shoe), [blackjack.draw_card(shoe)]
        assert np.unravel_index(row, (32, 11, 2)) == real._get_obs()
        while not ended:
            action = int(rng.random() < 0.4)
            if not action:
                real.dealer.append(blackjack.draw_card(shoe))
            row, reward, ended = port.step(action)[:3]
            assert (np.unravel_index(row, (32, 11, 2)), reward, ended) == real.step(action)[:3]


def test_constants_and_limits_are_read_at_each_call():
    env = made("MountainCar-v0", max_episode_steps=2)
    port = port_of(env)
    assert [port.step(1)[2:4] for _ in range(2)] == [(False, False), (False, True)]
    env.unwrapped.goal_position, env.unwrapped.goal_velocity = -1.0, -1.0
    assert port_of(env).step(1)[2]


class Slanted(CartPoleEnv):
    pass


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (Slanted(), "Slanted has no compiled port"),
        (gym.wrappers.ClipReward(made("CartPole-v1"), 0, 0.5), "ClipReward"),
        (made("CartPole-v1", render_mode="human"), "render_mode"),
        (made("CartPole-v1", {"step": print}), "step was replaced"),
        (made("CartPole-v1", {"gravity": math.nan}), "gravity"),
        (made("CartPole-v1", {"tau": np.ones(1)}), "tau"),
        (made("CartPole-v1", {"action_space": gym.spaces.Discrete(3)}), "action_space"),
        (made("MountainCar-v0", {"observation_space": gym.spaces.Discrete(3)}), "observation_"),
        (made("Acrobot-v1", {"_dsdt": print}), "_dsdt was replaced"),
        (made("Acrobot-v1", {"AVAIL_TORQUE": [0, 1]}), "action_space"),
        (made("Blackjack-v1", {"sab": "yes"}), "sab"),
    ],
)
def test_a_changed_problem_is_refused_with_the_reason(env, reason):
    with pytest.raises(NotCompilable, match=reason):
        compile_env(env, False)


@pytest.mark.parametrize(
    ("name", "module", "attribute", "value"),
    [
        ("Acrobot-v1", acrobot, "rk4", lambda *arguments: 0),
        ("Acrobot-v1", acrobot, "pi", 3),
        ("Blackjack-v1", blackjack, "deck", [1, 11]),
        ("Blackjack-v1", blackjack, "is_bust", lambda hand: False),
    ],
)
def test_a_changed_module_is_refused(name, module, attribute, value, monkeypatch):
    env = made(name)
    compile_env(env, False)
    monkeypatch.setattr(module, attribute, value)
    with pytest.raises(NotCompilable, match=attribute):
        compile_env(env, False)


def test_physics_that_blow_up_are_a_fault():
    port = port_of(made("CartPole-v1", {"total_mass": 0}))
    assert np.isfinite(port.step(0)[0]).all()
    assert port._records[0]["fault"] < 0


@kernel
def fill_sines_and_cosines(angles, out):
    for index in range(len(angles)):
        out[0, index], out[1, index] = sine_cosine(angles[index])


def test_sine_and_cosine():
    angles = np.random.default_rng(0).normal(size=(5000, 1)) * [1e-3, 1, 10, 1e5, 1e9]
    angles, out = angles.ravel(), np.empty((2, angles.size))
    fill_sines_and_cosines(angles, out)
    np.testing.assert_allclose(out, [np.sin(angles), np.cos(angles)], rtol=0, atol=6e-16)
