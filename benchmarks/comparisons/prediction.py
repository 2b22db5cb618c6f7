"""One prediction agent, off-policy and with its value errors, against a Numba loop of each."""

import numpy as np
from scipy.sparse import csr_array

import fastrl

from ..problems import seconds
from ..rivals import numba_linear, workloads

ALPHA, LAMBDA, GAMMA = 0.001, 0.8, 0.9
RIVALS = {
    fastrl.TD: numba_linear.td,
    fastrl.TDRC: numba_linear.tdrc,
    fastrl.EmphaticTD: numba_linear.emphatic_td,
}


def task(n_features, n_states=100):
    """Return a random MDP, the same for a rival, and the options that define what to predict."""
    model, rng = workloads.random_mdp(n_states, 2, 3), np.random.default_rng(0)
    mdp = fastrl.MDP.from_outcomes(np.diff(model.cumulative, prepend=0), *model[1:4])
    policy, behaviour = rng.dirichlet([50, 50], (2, n_states))
    features = rng.normal(size=(n_states, n_features)) / np.sqrt(n_features)
    return mdp, model, {"features": features, "policy": policy, "behaviour": behaviour}


def both(cls, loop, mdp, model, options, steps, features, n_weights, lam=LAMBDA):
    tables = numba_linear.tables(options["policy"], options["behaviour"])

    def ours():
        cls.for_env(mdp, alpha=ALPHA, lam=lam, gamma=GAMMA, seed=0, **options).learn(mdp, steps)

    def theirs():
        loop(np.zeros(n_weights), features, *tables, model[:5], steps, ALPHA, lam, GAMMA, 0)

    ours(), theirs()
    return seconds(ours), seconds(theirs)


def compare():
    for cls, loop in RIVALS.items():
        for size in 4, 16, 64, 256:
            mdp, model, options = task(size)
            times = both(cls, loop, mdp, model, options, 2_000_000, options["features"], size)
            yield f"{cls.__name__}, {size} features", *times
    loop, table = numba_linear.tabular_td0, options | {"features": None}
    yield "TD(0), a table", *both(fastrl.TD, loop, mdp, model, table, 4_000_000, 0, 100, lam=0)

    mdp, model, options = task(1, 10_000)
    active = np.random.default_rng(0).integers(12_500, size=(10_000, 8)) * 8 + np.arange(8)
    rows = np.ones(active.size), active.ravel(), np.arange(0, active.size + 1, 8)
    options["features"] = csr_array(rows, (10_000, 100_000))
    times = both(fastrl.TD, numba_linear.sparse_td, mdp, model, options, 500_000, active, 100_000)
    yield "TD, 8 of 100,000 features", *times
