"""`learn_from` on a million transitions, against fastrl's own batch functions."""

from functools import partial

import numpy as np

import fastrl

from ..problems import seconds
from ..rivals.workloads import ALPHA, GAMMA
from .batch import TABLES, transitions


def compare():
    for shape in TABLES[:4]:
        states, actions, rewards, _, ended = transitions(*shape, 10**6, np.random.default_rng(0))
        log, following = (states, actions, rewards, np.roll(states, -1)), np.roll(actions, -1)
        batches = {
            fastrl.QLearning: partial(fastrl.q_learning_update, np.zeros(shape), *log, ended),
            fastrl.Sarsa: partial(fastrl.sarsa_update, np.zeros(shape), *log, following, ended),
        }
        for cls, batch in batches.items():
            ours = partial(cls(*shape, alpha=ALPHA, gamma=GAMMA).learn_from, *log, ended)
            theirs = partial(batch, ALPHA, GAMMA)
            ours(), theirs()
            label = f"{cls.__name__}, {shape[0]:,} × {shape[1]} table"
            yield label, seconds(ours, 5), seconds(theirs, 5)
