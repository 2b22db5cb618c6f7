"""A sweep of off-policy TD(λ), with its value errors, against a parallel Numba loop without."""

import numpy as np

import fastrl

from ..problems import seconds
from ..rivals import numba_linear
from .prediction import GAMMA, task

GRID = {"alpha": 2.0 ** -np.arange(6, 16), "lam": [0, 0.2, 0.4, 0.6, 0.8, 0.9]}
SEEDS, STEPS = 10, 50_000


def compare():
    alphas, lams = (each.ravel() for each in np.meshgrid(*GRID.values(), indexing="ij"))
    for size in 4, 6, 9, 16, 24, 33, 48, 64:
        mdp, model, options = task(size)

        def ours(steps=STEPS, mdp=mdp, options=options):
            fastrl.sweep(fastrl.TD, mdp, GRID, seeds=SEEDS, steps=steps, gamma=GAMMA, **options)

        def theirs(steps=STEPS, model=model, options=options):
            numba_linear.sweep(model, *options.values(), alphas, lams, GAMMA, SEEDS, steps)

        ours(100), theirs(100)
        yield f"{size} features", seconds(ours, 2), seconds(theirs, 2)
