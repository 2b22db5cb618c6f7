"""The batch functions, the per-step interfaces, encoding, saving and sweeps."""

import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import fastrl

from . import embedded
from .comparisons.batch import transitions
from .problems import cases, problem
from .rivals.workloads import ALPHA, EPSILON, GAMMA


class Batch:
    """A million transitions, in batches."""

    params = cases((500, 6), (1_000_000, 8), (10_000, 128)), cases(1000, 32, 1_000_000)
    param_names = "table", "batch"

    def setup(self, shape, size):
        self.rng, self.calls = np.random.default_rng(0), range(1_000_000 // size)
        self.q, self.batch = self.rng.normal(size=shape), transitions(*shape, size, self.rng)
        self.time_choose()
        self.time_update()

    def time_choose(self, *_):
        for _ in self.calls:
            fastrl.epsilon_greedy(self.q, self.batch[0], EPSILON, self.rng)

    def time_update(self, *_):
        for _ in self.calls:
            fastrl.q_learning_update(self.q, *self.batch, ALPHA, GAMMA)


class FromPython:
    params, param_names = cases("Python", "NumPy"), ("scalars",)

    def setup(self, scalars):
        self.agent = fastrl.QLearning(500, 6, seed=0)
        self.transitions = embedded.python_transitions(100_000, scalars == "NumPy")
        self.time_act_and_observe()

    def time_act_and_observe(self, *_):
        embedded.step_from_python(self.agent, self.transitions)


class Cohorts:
    params, param_names = cases(10_000, 10), ("n_agents",)

    def setup(self, n_agents):
        self.agents = fastrl.QLearning(500, 6, n_agents=n_agents, seed=0)
        self.states = np.arange(n_agents) % 500
        self.time_act_and_observe()

    def time_act_and_observe(self, *_):
        for _ in range(100):
            self.agents.observe(self.states, self.agents.act(self.states), False, False)


class InsideNjit:
    params, param_names = cases("handle", "table", "CompiledEnv"), ("interface",)

    def setup(self, interface):
        work, rng = (*embedded.outcome_tables(500, 6), 2_000_000), np.random.default_rng(0)
        agent = fastrl.QLearning(500, 6, seed=0)
        if interface == "CompiledEnv":
            env = fastrl.CompiledEnv(embedded.reset_queue, embedded.step_queue, 500, 6)
        self.run = {
            "handle": lambda: embedded.walk_on_handle(agent.handle, *work),
            "table": lambda: embedded.walk_on_table(agent.q, *work, rng),
            "CompiledEnv": lambda: agent.learn(env, steps=work[-1]),
        }[interface]
        self.run()

    def time_steps(self, _):
        self.run()


class Encoding:
    def setup(self):
        self.agent = fastrl.QLearning(gym.spaces.MultiDiscrete([10] * 5), 2)
        self.observations = self.agent.decode(np.arange(100_000))

    def time_one_by_one_and_as_a_batch(self):
        self.agent.encode(self.observations)
        for observation in self.observations[:2000]:
            self.agent.encode(observation)


class Saving:
    params, param_names = cases(500, 5_000_000), ("n_states",)

    def setup(self, n_states):
        self.agent, self.folder = fastrl.QLearning(n_states, 6), tempfile.TemporaryDirectory()

    def teardown(self, _):
        self.folder.cleanup()

    def time_save_and_load(self, _):
        self.agent.save(path := Path(self.folder.name, "agent.npz"))
        fastrl.load(path)


class Sweep:
    params, param_names = cases(10, 1000), ("settings",)

    def setup(self, n_settings):
        self.env = problem("FrozenLake 4x4")[0]
        self.time_sweep(n_settings)

    def time_sweep(self, n_settings):
        settings = {"alpha": np.linspace(0.1, 1, n_settings)}
        options = {"seeds": 1000 // n_settings, "steps": 10_000, "threads": 1, "dtype": np.float32}
        fastrl.sweep(fastrl.QLearning, self.env, settings, **options)
