"""Calvano et al. (2020), a coarse map of the profit gain over learning rate and exploration."""

import numpy as np
from matplotlib import pyplot
from pricing_game import GAME, OPTIONS, STABLE_PERIODS, exploration, profit_gain

import fastrl


def main(sessions=32, alphas=(0.05, 0.1, 0.15, 0.2, 0.25), betas=(4e-6, 8e-6, 12e-6, 16e-6, 2e-5)):
    settings = {"alpha": alphas, "epsilon": [exploration(beta) for beta in betas[::-1]]}
    terms = {"steps": 10**9, "until_stable": STABLE_PERIODS, "progress": True}
    result = fastrl.sweep(fastrl.QLearning, GAME, settings, seeds=sessions, **terms, **OPTIONS)
    gains = profit_gain(result.greedy)
    ax = result.plot(x="epsilon", y="alpha", scores=gains)
    ax.set_xticks(range(len(betas)), [f"{beta:g}" for beta in betas[::-1]])
    ax.set(xlabel="β", ylabel="α", title="Profit gain")
    means = np.mean(gains, axis=1)
    return {"least profit gain": means.min(), "greatest profit gain": means.max()}


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("collusion_map.png")
