"""Klein (2021): firms that set prices in turn reach focal prices, or with many prices, cycles.

"Autonomous algorithmic collusion: Q-learning under sequential pricing". The cheaper firm sells
1 − p, and monopoly pays each firm 0.125 a period.
"""

import numpy as np
from matplotlib import pyplot

import fastrl


def duopoly(prices):
    own, rival = prices[:, None], prices
    profits = own * (1 - own) * ((own < rival) + 0.5 * (own == rival))
    return fastrl.Game.repeated(np.stack([profits, profits.T], axis=-1), alternating=True)


def main(sessions=200, periods=500_000):
    findings, axes = {}, pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    # A firm moves every other period, and explores with chance 0.001 halfway through.
    epsilon = fastrl.Exponential(1.0, 0.001 ** (4 / periods))
    options = {"alpha": 0.3, "gamma": 0.95, "epsilon": epsilon, "n_agents": sessions}
    for intervals in 6, 24:
        prices = np.linspace(0, 1, intervals + 1)
        game = duopoly(prices)
        firms = [fastrl.QLearning.for_env(game.player(n), seed=n, **options) for n in range(2)]
        result = fastrl.play(game, firms, periods)
        long_run = result.long_run()
        axes[0].plot(result.edges, result.rewards.mean(axis=(0, 1)), label=f"{len(prices)} prices")
        findings[f"profit, {len(prices)} prices"] = long_run.rewards.mean()
        findings[f"constant prices, {len(prices)} prices"] = np.mean(long_run.period == 2)
    axes[0].set(xlabel="Periods", ylabel="Profit per period")
    axes[0].legend()
    axes[1].plot(
        prices[np.tile(long_run.cycle(long_run.period.argmax()), (3, 1))], drawstyle="steps"
    )
    axes[1].set(xlabel="Periods", ylabel="Price", title="The longest cycle")
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("alternating_prices.png")
