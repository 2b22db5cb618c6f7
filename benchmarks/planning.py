"""Building, translating and solving models."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy import sparse

import fastrl
from fastrl.envs.gym_tables import translate
from fastrl.models.planning import best_return, relative_value_iteration

from .problems import cases
from .rivals.workloads import GAMMA, random_mdp


def random_outcomes(n_states, n_actions, episodic=True):
    """Return the arguments of `MDP.from_outcomes` for four random outcomes a pair."""
    model = random_mdp(n_states, n_actions, 4)
    probability = np.diff(model.cumulative, prepend=np.float32(0))
    return probability, model.next_state, model.reward, model.terminated & episodic


def random_model(n_states, n_actions, episodic=True):
    """Return a sparse random MDP."""
    return fastrl.MDP.from_outcomes(*random_outcomes(n_states, n_actions, episodic))


def corridor(n_states, order="in order"):
    """Return a corridor with a prize at its far end, where one move in five goes the wrong way."""
    names = np.arange(n_states)
    if order == "shuffled":
        np.random.default_rng(0).shuffle(names)
    after = np.argsort(names)[:, None, None] + [[-1, 1], [1, -1]]
    chances, arrived = np.broadcast_to([0.8, 0.2], after.shape), after == n_states
    return fastrl.MDP.from_outcomes(chances, names.take(after, mode="clip"), arrived, arrived)


def make_env(name):
    """Return Taxi, or a slippery lake of the size in its name."""
    if name == "taxi":
        return gym.make("Taxi-v4")
    size = int(name.removeprefix("lake "))
    return gym.make("FrozenLake-v1", desc=generate_random_map(size, p=0.9, seed=0))


class Discounted:
    params = cases("taxi", "lake 100", "random 1000", "random 100000")
    param_names = ("problem",)

    def setup(self, problem):
        if problem.startswith("random"):
            self.mdp = random_model(int(problem.split()[1]), 8)
        else:
            self.mdp = fastrl.MDP.from_env(make_env(problem))
        self.policy = fastrl.policy_iteration(self.mdp, GAMMA).policy

    def time_value_iteration(self, problem):
        fastrl.value_iteration(self.mdp, GAMMA)

    def time_policy_iteration(self, problem):
        fastrl.policy_iteration(self.mdp, GAMMA)

    def time_evaluate_policy(self, problem):
        fastrl.evaluate_policy(self.mdp, self.policy, GAMMA)

    def peakmem_policy_iteration(self, problem):
        fastrl.policy_iteration(self.mdp, GAMMA)


class Undiscounted:
    params = cases("taxi", "lake 8", "lake 100", "lake 316")
    param_names = ("problem",)

    def setup(self, problem):
        self.mdp = fastrl.MDP.from_env(make_env(problem))
        fastrl.policy_iteration(self.mdp, 1)

    def time_policy_iteration(self, problem):
        fastrl.policy_iteration(self.mdp, 1)

    def time_best_return(self, problem):
        best_return(self.mdp)


class Corridor:
    """Ten times the states should take about ten times as long."""

    params = cases(3000, 30_000), cases(0.999, 0.99999, 1), cases("in order", "shuffled")
    param_names = "n_states", "gamma", "order"

    def setup(self, n_states, gamma, order):
        self.mdp = corridor(n_states, order)
        self.policy = fastrl.policy_iteration(self.mdp, gamma).policy

    def time_value_iteration(self, n_states, gamma, order):
        fastrl.value_iteration(self.mdp, gamma)

    def time_policy_iteration(self, n_states, gamma, order):
        fastrl.policy_iteration(self.mdp, gamma)

    def time_evaluate_policy(self, n_states, gamma, order):
        fastrl.evaluate_policy(self.mdp, self.policy, gamma)


class AverageReward:
    params = cases("random", "corridor"), cases(3000, 30_000)
    param_names = "problem", "n_states"

    def setup(self, problem, n_states):
        self.mdp = random_model(n_states, 8, False) if problem == "random" else corridor(n_states)
        relative_value_iteration(self.mdp)

    def time_relative_value_iteration(self, problem, n_states):
        relative_value_iteration(self.mdp)


class Logs:
    params = cases(300_000, 3_000_000), cases("few", "all different")
    param_names = "n_rows", "rewards"

    def setup(self, n_rows, rewards):
        rng = np.random.default_rng(0)
        states, next_states = rng.integers(n_rows // 10, size=(2, n_rows))
        paid = rng.normal(size=n_rows)
        paid = paid.round() if rewards == "few" else paid
        actions, terminated = rng.integers(4, size=n_rows), rng.random(n_rows) < 0.02
        self.log = states, actions, paid, next_states, terminated

    def time_from_transitions(self, n_rows, rewards):
        fastrl.MDP.from_transitions(*self.log)


class Construction:
    params = cases(100, 100_000, 1_000_000)
    param_names = ("n_states",)

    def setup(self, n_states):
        self.outcomes = probability, next_state, reward, terminated = random_outcomes(n_states, 8)
        offsets = np.arange(0, probability.size + 1, 4)
        rows = probability.ravel(), next_state.ravel(), offsets
        self.transitions = sparse.csr_array(rows, (n_states * 8, n_states))
        states, actions = np.random.default_rng(0).integers((n_states, 8), size=(n_states * 4, 2)).T
        drawn = (column[states, actions, 0] for column in (reward.round(), next_state, terminated))
        self.log = states, actions, *drawn

    def time_from_outcomes(self, n_states):
        fastrl.MDP.from_outcomes(*self.outcomes)

    def peakmem_from_outcomes(self, n_states):
        fastrl.MDP.from_outcomes(*self.outcomes)

    def time_from_sparse_arrays(self, n_states):
        fastrl.MDP.from_arrays(self.transitions, self.outcomes[2][..., 0], layout="state-first")

    def time_from_transitions(self, n_states):
        fastrl.MDP.from_transitions(*self.log)


class FirstTranslation:
    params = cases("lake 8", "lake 316", "lake 1000")
    param_names = ("env",)
    number, repeat, warmup_time, timeout = 1, 1, 0, 300  # a second call would find it done

    def setup(self, env):
        self.env = make_env(env)

    def time_translate(self, env):
        translate(self.env)


class Translation:
    params = cases("lake 8", "taxi", "lake 200")
    param_names = ("env",)

    def setup(self, env):
        self.env = make_env(env)
        translate(self.env)

    def time_unchanged(self, env):
        translate(self.env)

    def time_edited(self, env):
        row = self.env.unwrapped.P[0][0]
        probability, next_state, reward, terminated = row[0]
        row[0] = probability, next_state, reward + 1, terminated
        translate(self.env)
