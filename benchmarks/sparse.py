"""Sparse tables: the fused loop, and `act` and `observe` with tuples as states."""

import fastrl

from .comparisons import tuple_states
from .learning import _Learning
from .problems import OPTIONS, cases, problem


class SparseTable(_Learning):
    params = cases("Taxi", "100000x4x3"), cases(None, 16)
    param_names = "problem", "n_agents"

    def setup(self, name, n_agents):
        options = {"table": "sparse", "n_agents": n_agents}
        self.prepare(fastrl.QLearning, problem(name)[0], 2_000_000 // (n_agents or 1), **options)

    def peakmem_learn(self, *_):
        self.learn()


class TupleStates:
    def setup(self):
        self.states = tuple_states.walk(10, 4)
        self.time_act_and_observe()

    def time_act_and_observe(self):
        agent = fastrl.QLearning(None, tuple_states.N_ACTIONS, **OPTIONS, seed=0)
        tuple_states.drive(agent, self.states)
