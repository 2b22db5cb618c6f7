"""The critic, the agents around it, and the ported envs that they learn in."""

import gymnasium as gym
import numba
import numpy as np

import fastrl

from .problems import cases


@numba.njit
def balance(observation):
    """Push the cart towards the side to which the pole is falling."""
    return int(observation[2] + observation[3] > 0)


def random_batch(size, n_inputs=4, n_actions=2):
    """Return the arguments of `SarsaCritic.update`."""
    rng = np.random.default_rng(0)
    states, next_states = rng.standard_normal((2, size, n_inputs), np.float32)
    actions, next_actions = rng.integers(n_actions, size=(2, size), dtype=np.int32)
    rewards, terminated = rng.random(size, np.float32), rng.random(size) < 0.05
    return states, actions, rewards, next_states, next_actions, terminated


class CriticBatches:
    params = cases(32, 256, 1024), cases(1, 32, 256, 4096), cases("sgd", "adam")
    param_names = "width", "batch", "optimizer"

    def setup(self, width, batch, optimizer):
        self.critic = fastrl.SarsaCritic(4, 2, (width, width), optimizer=optimizer, seed=0)
        self.batch = random_batch(batch)
        self.calls = range(max(1, 10**8 // ((batch + 4) * (width**2 + 2000))))
        self.critic.update(*self.batch)
        self.critic.predict(self.batch[0])

    def time_update(self, width, batch, optimizer):
        for _ in self.calls:
            self.critic.update(*self.batch)

    def time_predict(self, width, batch, optimizer):
        for _ in self.calls:
            self.critic.predict(self.batch[0])


class CriticLearning:
    params = cases("njit", "python"), cases("compiled", "python")
    param_names = "policy", "backend"

    def setup(self, policy, backend):
        self.critic = fastrl.SarsaCritic(4, 2, optimizer="sgd", seed=0)
        self.lesson = gym.make("CartPole-v1"), balance if policy == "njit" else balance.py_func
        self.critic.learn(*self.lesson, 10, backend=backend)

    def time_learn(self, policy, backend):
        self.critic.learn(*self.lesson, 20_000, backend=backend)


class Control:
    params = cases("ActorCritic", "DQN"), cases("CartPole-v1", "Acrobot-v1", "Blackjack-v1")
    param_names = "agent", "env"

    def setup(self, agent, env):
        self.env = gym.make(env)
        self.agent = getattr(fastrl, agent).for_env(self.env, seed=0)
        self.agent.learn(self.env, 1)

    def time_learn(self, agent, env):
        self.agent.learn(self.env, 100_000)

    def peakmem_learn(self, agent, env):
        self.agent.learn(self.env, 200_000)

    def track_return(self, agent, env):
        self.agent.learn(self.env, 200_000)
        return self.agent.evaluate(self.env, 1000).mean()


class OneHot:
    """A step should cost about the same however many states there are."""

    params = cases("ActorCritic", "DQN"), cases(50, 5000, 50_000)
    param_names = "agent", "states"

    def setup(self, agent, states):
        self.env = shuffled_states(states)
        self.agent = getattr(fastrl, agent).for_env(self.env, seed=0)
        self.agent.learn(self.env, 1000)

    def time_learn(self, agent, states):
        self.agent.learn(self.env, 100_000)


def shuffled_states(n_states, n_actions=4):
    """Return an MDP in which each action leads to one random state, for a random reward."""
    rng = np.random.default_rng(0)
    states, actions = np.divmod(np.arange(n_states * n_actions), n_actions)
    rewards, next_states = rng.random(len(states)), rng.integers(n_states, size=len(states))
    ended = np.zeros(len(states), bool)
    return fastrl.MDP.from_transitions(states, actions, rewards, next_states, ended, start=0)


class Startup:
    params = cases("ActorCritic", "DQN")
    param_names = ("agent",)

    def timeraw_first_call_with_a_cold_cache(self, agent):
        setup = """
        import os, tempfile
        cache = tempfile.TemporaryDirectory()
        os.environ["NUMBA_CACHE_DIR"] = cache.name
        import gymnasium as gym
        import fastrl
        env = gym.make("CartPole-v1")
        """
        return f"fastrl.{agent}.for_env(env, seed=0).learn(env, 1)", setup


def scores(agent, env_id, steps, seeds=range(10), masked=False, episodes=1000, **env_options):
    """Return, for each seed, the final greedy policy's mean return. LunarLander needs Box2D."""
    env, means = gym.make(env_id, **env_options), []
    for seed in seeds:
        learner = getattr(fastrl, agent).for_env(env, seed=seed, use_action_mask=masked)
        learner.learn(env, steps)
        means.append(learner.evaluate(env, episodes).mean())
    return np.array(means)
