"""Figures 12.6 and 12.8: on the 19-state random walk a middling λ is best."""

import numpy as np
from matplotlib import pyplot

import fastrl

LAMBDAS = 0, 0.4, 0.8, 0.9, 0.95, 0.975, 0.99, 1


def random_walk(size=19):
    """Step left or right. Leaving on the left pays −1, and on the right 1."""
    after = (np.arange(size)[:, None] + [-1, 1])[..., None]
    rewards = (after == size) * 1.0 - (after < 0)
    outcomes = np.ones(after.shape), after.clip(0, size - 1), rewards, rewards != 0
    return fastrl.MDP.from_outcomes(*outcomes, start=size // 2)


def main(runs=100, n_alphas=40):
    mdp, alphas, findings = random_walk(), np.linspace(0, 1, n_alphas + 1), {}
    options = {"policy": [[0.5, 0.5]], "gamma": 1, "error_weights": np.ones(mdp.n_states)}
    axes = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")[1]
    for ax, trace in zip(axes, ("accumulating", "dutch"), strict=True):
        grid = {"lam": LAMBDAS, "alpha": alphas}
        result = fastrl.sweep(fastrl.TD, mdp, grid, seeds=runs, episodes=10, trace=trace, **options)
        errors = result.errors.mean(axis=(1, 2)).reshape(len(LAMBDAS), -1)
        ax.plot(alphas, errors.T.clip(max=1), label=[f"λ = {lam}" for lam in LAMBDAS])
        ax.set(title=f"{trace.capitalize()} traces", xlabel="α", ylim=(0.25, 0.55))
        findings[trace] = result.best | {"error": errors.min()}
    axes[0].set(ylabel="RMS error over the first 10 episodes")
    axes[1].legend(ncols=2)
    return findings


if __name__ == "__main__":
    for trace, best in main().items():
        print(f"{trace}: " + ", ".join(f"{name} {value:.3g}" for name, value in best.items()))
    pyplot.savefig("random_walk.png")
