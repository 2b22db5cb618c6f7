"""Q-learning on a user's env that is already recorded, against a Numba loop on its exact model."""

import numpy as np

import fastrl

from ..own_envs import REPEATING
from ..problems import learning, seconds
from ..rivals import numba_loop
from ..rivals.workloads import Model

STEPS = 10_000_000


def as_rival_model(mdp):
    """Pad each pair's outcomes to one width. The starts must be equally likely."""
    offsets, probability, *columns = mdp.outcomes
    lengths, shape = np.diff(offsets), (mdp.n_states, mdp.n_actions, -1)
    places = np.arange(lengths.max())
    index = offsets[:-1, None] + np.minimum(places, lengths[:, None] - 1)
    cumulative = np.where(places < lengths[:, None] - 1, probability[index].cumsum(axis=1), 2.0)
    arrays = (each.reshape(shape) for each in (cumulative, *(each[index] for each in columns)))
    return Model(*arrays, np.flatnonzero(mdp.start), mdp.time_limit or 0)


def compare():
    for cls in REPEATING[:-1]:  # the last one's model has half a million states
        fast = fastrl.compile(cls())
        ours = learning(fastrl.QLearning, fast, STEPS)
        model = as_rival_model(fastrl.MDP.from_env(fast, progress=False))
        numba_loop.train(model, 1, 1, np.float64)
        yield cls.__name__, ours, seconds(lambda m=model: numba_loop.train(m, 1, STEPS, np.float64))
