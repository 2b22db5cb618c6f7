"""The Collision task of Ghiassian and Sutton (2021), with a sweep of TDC at the study's size."""

import numpy as np
from matplotlib import pyplot

import fastrl

GRID = {
    "lam": [0, 0.1, 0.2, 0.3, 0.5, 0.75, 0.9, 1],
    "alpha": 2.0 ** -np.arange(19),
    "eta": 2.0 ** np.arange(-4, 6),
}


def collision():
    """Drive along eight states. Hitting the wall pays 1, and turning away ends with nothing."""
    states = np.arange(8)[:, None, None]
    after, forward = np.minimum(states + 1, 7).repeat(2, axis=1), np.c_[[True, False]]
    hits = forward & (states == 7)
    start = np.repeat([0.25, 0], 4)
    return fastrl.MDP.from_outcomes(np.ones(after.shape), after, hits * 1.0, hits | ~forward, start)


def main(runs=50, steps=50_000):
    mdp, rng = collision(), np.random.default_rng(0)
    behaviour = np.repeat([[1, 0], [0.5, 0.5]], 4, axis=0)
    task = {"policy": np.zeros(8, int), "behaviour": behaviour, "gamma": 0.9, "beta": 0}
    errors, diverged = 0, 0
    for run in range(runs):  # each has features of its own: three of six are 1 in each state
        features = rng.permuted(np.tile([0, 0, 0, 1, 1, 1], (8, 1)), axis=1)
        result = fastrl.sweep(
            fastrl.TDRC, mdp, GRID, seeds=1, seed=run, steps=steps, features=features, **task
        )
        errors += result.errors.mean(axis=(1, 2)) / runs
        diverged += result.diverged.sum()

    ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
    best_over_eta = errors.reshape([len(values) for values in GRID.values()]).min(axis=2)
    ax.plot(GRID["alpha"], best_over_eta.T.clip(max=2), label=[f"λ = {n}" for n in GRID["lam"]])
    ax.set(xscale="log", xlabel="α", ylabel="Mean value error, at the best η", ylim=(0, 0.8))
    ax.legend(ncols=2)
    return {
        "steps": runs * steps * len(errors),
        "runs that diverged": diverged,
        "least error at λ = 0": best_over_eta[0].min(),
        "least error at λ = 0.9": best_over_eta[-2].min(),
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:,.6g}")
    pyplot.savefig("collision.png")
