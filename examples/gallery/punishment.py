"""Calvano et al. (2020), the punishment: a price cut starts a price war, and then prices return."""

import numpy as np
from matplotlib import pyplot
from pricing_game import GAMMA, MONOPOLY, NASH, PRICES, baseline


def main(sessions=1000):
    response = baseline(sessions).impulse_response(player=0, steps=25)  # its static best response
    ax = response.plot(values=PRICES)
    ax.hlines([NASH, MONOPOLY], 0, 24, "0.6", "dashed")
    ax.set_ylabel("Mean price")
    prices, usual = (
        PRICES[each].mean(axis=0) for each in (response.actions, response.baseline_actions)
    )
    gains = (response.rewards - response.baseline_rewards)[..., 0] @ GAMMA ** np.arange(25)
    return {
        "usual price": usual.mean(),
        "the cut": prices[0, 0],
        "the rival's answer": prices[1, 1],
        "price after 10 periods": prices[10].mean(),
        "cuts that do not pay": np.mean(gains < 0),
    }


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("punishment.png")
