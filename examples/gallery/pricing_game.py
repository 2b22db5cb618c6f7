"""The duopoly of Calvano, Calzolari, Denicolò and Pastorello (2020), for the scripts beside it."""

import numpy as np

import fastrl

NASH, MONOPOLY, GAMMA = 1.47293, 1.92498, 0.95
STABLE_PERIODS = 100_000


def profit(own, rival):
    """Logit demand, with quality 2, cost 1 and μ = 0.25."""
    own_pull, rival_pull = np.exp((2 - own) / 0.25), np.exp((2 - rival) / 0.25)
    return (own - 1) * own_pull / (1 + own_pull + rival_pull)


def profit_gain(profits):
    """Rescale profits so that competition is 0 and monopoly is 1."""
    return (profits - profit(NASH, NASH)) / (profit(MONOPOLY, MONOPOLY) - profit(NASH, NASH))


def exploration(beta):
    return fastrl.Exponential(1.0, np.exp(-beta))


MARGIN = 0.1 * (MONOPOLY - NASH)
PRICES = np.linspace(NASH - MARGIN, MONOPOLY + MARGIN, 15)
PROFITS = profit(PRICES[:, None], PRICES)  # [own price, rival's price]
GAME = fastrl.Game.repeated(np.stack([PROFITS, PROFITS.T], axis=-1))
# Each price starts at its value against a rival that prices at random.
OPTIONS = {"gamma": GAMMA, "initial_q": PROFITS.mean(axis=1)[None] / (1 - GAMMA)}


def baseline(sessions):
    """Play the paper's baseline until the policies are stable."""
    options = OPTIONS | {"alpha": 0.15, "epsilon": exploration(4e-6), "n_agents": sessions}
    firms = [fastrl.QLearning.for_env(GAME.player(n), seed=n, **options) for n in range(2)]
    return fastrl.play(GAME, firms, steps=10**9, until_stable=STABLE_PERIODS, progress=True)
