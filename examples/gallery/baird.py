"""Figures 11.2 and 11.5: on Baird's counterexample off-policy TD diverges, and TDC does not."""

import numpy as np
from matplotlib import pyplot

import fastrl

METHODS = {
    "TD": (fastrl.TD, {"alpha": 0.01}),
    "TDC": (fastrl.TDRC, {"alpha": 0.005, "eta": 10, "beta": 0}),
    "TDRC": (fastrl.TDRC, {"alpha": 0.01}),
}


def main(steps=3000):
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6], transitions[:, 1, 6] = 1 / 6, 1  # the dashed and the solid action
    mdp = fastrl.MDP.from_arrays(transitions, rewards=0)
    features = np.c_[2 * np.eye(7), np.ones(7)]
    features[6, 6:] = 1, 2
    task = {"policy": [[0, 1]], "behaviour": [[6 / 7, 1 / 7]], "features": features, "gamma": 0.99}
    axes, findings = pyplot.subplots(1, 3, figsize=(12, 4), layout="constrained")[1], {}
    for ax, (name, (cls, options)) in zip(axes, METHODS.items(), strict=True):
        agent, weights = cls.for_env(mdp, seed=0, **task, **options), []
        agent.weights = [1, 1, 1, 1, 1, 1, 10, 1]
        history = agent.learn(
            mdp, steps, callback=lambda agent, _, kept=weights: kept.append(agent.weights.copy())
        )
        ax.plot(history.steps, weights)
        ax.plot(history.steps, history.errors, "k--", label="Value error")
        ax.set(title=name, xlabel="Steps", ylabel="Weights")
        findings[name] = history.errors[-1]
    axes[0].legend()
    return findings


if __name__ == "__main__":
    for name, error in main().items():
        print(f"{name}: a value error of {error:.3g}")
    pyplot.savefig("baird.png")
