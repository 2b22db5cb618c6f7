"""Stable-Baselines3 on CartPole, on one thread, with the options that its RL Zoo tuned for it."""

import gymnasium as gym
import torch
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.env_util import make_vec_env

DQN_STEPS = 50_000  # the run length that its ε schedule was tuned for


class Baseline:
    def __init__(self, name):
        torch.set_num_threads(1)
        self.name = name

    def start(self, seed):
        if self.name == "A2C":
            self.model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, device="cpu")
            return
        self.model = DQN(
            "MlpPolicy",
            gym.make("CartPole-v1"),
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1000,
            target_update_interval=10,
            train_freq=256,
            gradient_steps=128,
            policy_kwargs={"net_arch": [256, 256]},
            seed=seed,
            device="cpu",
        )
        # Its own schedule would start afresh at each call of `learn`.
        model = self.model
        model.exploration_schedule = lambda _: max(
            0.04, 1 - 0.96 * model.num_timesteps / (0.16 * DQN_STEPS)
        )

    def advance(self, steps):
        self.model.learn(steps, reset_num_timesteps=False)

    def predict(self, observations):
        return self.model.predict(observations, deterministic=True)[0]
