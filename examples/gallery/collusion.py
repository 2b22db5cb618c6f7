"""Calvano et al. (2020), the baseline: two Q-learning firms learn to keep prices high.

Over their 1,000 sessions the profit gain has mean 0.849 and standard deviation 0.112.
"""

import numpy as np
from matplotlib import pyplot
from pricing_game import baseline, profit_gain


def main(sessions=1000):
    result = baseline(sessions)
    long_run, regret = result.long_run(), result.regret(one_step=True)
    gains = profit_gain(long_run.rewards.mean(axis=1))
    axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    long_run.plot(axes[0])
    regret.plot(axes[1])
    return {
        "profit gain": gains.mean(),
        "its deviation": gains.std(),
        "constant prices": np.mean(long_run.period == 1),
        "cycles of two": np.mean(long_run.period == 2),
        "longer cycles": np.mean(long_run.period > 2),
        "no single deviation pays": np.mean(regret.on_path.max(axis=1) < 1e-9),
        "no best response pays": np.mean(result.regret().on_path.max(axis=1) < 1e-9),
        "periods a session": result.steps.mean(),
    }


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("collusion.png")
