"""The batch functions, checks included, against NumPy's fancy indexing."""

import itertools
import timeit

import numpy as np

import fastrl

from ..rivals import numpy_batch
from ..rivals.workloads import ALPHA, EPSILON, GAMMA

TABLES = (64, 2), (500, 6), (10_000, 128), (1_000_000, 8), (200_000, 128)
SIZES = 32, 1_000, 1_000_000


def transitions(n_states, n_actions, size, rng):
    states, next_states = rng.integers(n_states, size=(2, size))
    actions = rng.integers(n_actions, size=size)
    return states, actions, rng.standard_normal(size), next_states, rng.random(size) < 0.05


def per_call(function, batches):
    """Go round many batches, so that a small one does not sit in the cache."""

    def run():
        for batch in batches:
            function(batch)

    function(batches[0])
    return min(timeit.repeat(run, number=1, repeat=2)) / len(batches)


def compare():
    rng = np.random.default_rng(0)
    for shape, size in itertools.product(TABLES, SIZES):
        q = rng.standard_normal(shape)
        batches = [transitions(*shape, size, rng) for _ in range(max(1, 100_000 // size))]
        label = f"{shape[0]:,} × {shape[1]} table, batch of {size:,}"
        yield (
            f"choose, {label}",
            per_call(lambda batch, q=q: fastrl.epsilon_greedy(q, batch[0], EPSILON, rng), batches),
            per_call(lambda batch, q=q: numpy_batch.select(q, batch[0], rng), batches),
        )
        yield (
            f"update, {label}",
            per_call(lambda batch, q=q: fastrl.q_learning_update(q, *batch, ALPHA, GAMMA), batches),
            per_call(lambda batch, q=q: numpy_batch.update(q, *batch), batches),
        )
