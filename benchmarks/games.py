"""Learners against each other: what both asv and the comparison time."""

import numpy as np

import fastrl

ALPHA, GAMMA = 0.15, 0.95


def pricing(n_players, n_prices):
    """Return the profits of firms under logit demand, and the values that they start from."""
    prices = np.stack(np.meshgrid(*[np.linspace(1.4, 2, n_prices)] * n_players, indexing="ij"), -1)
    pull = np.exp((2 - prices) / 0.25)
    profits = (prices - 1) * pull / (1 + pull.sum(axis=-1, keepdims=True))
    return profits, profits[..., 0].reshape(n_prices, -1).mean(axis=1) / (1 - GAMMA)


def firms(game, sessions, decay, initial_q=0.0):
    options = {"alpha": ALPHA, "gamma": GAMMA, "epsilon": fastrl.Exponential(1.0, decay)}
    start = np.reshape(initial_q, (1, 1, -1))
    return [
        fastrl.QLearning.for_env(
            game.player(n), n_agents=sessions, initial_q=start, seed=n, **options
        )
        for n in range(game.n_players)
    ]


class Play:
    params = ("simultaneous", "alternating", "counterfactual")
    param_names = ("kind",)

    def setup(self, kind):
        profits, self.initial_q = pricing(2, 15)
        self.game = fastrl.Game.repeated(profits, alternating=kind == "alternating")
        self.play(kind, 100_000)

    def play(self, kind, steps):
        players = firms(self.game, 16, np.exp(-8 / steps), self.initial_q)
        options = {"counterfactual": kind == "counterfactual", "until_stable": steps, "threads": 1}
        return fastrl.play(self.game, players, steps, **options)

    def time_play(self, kind):
        self.play(kind, 500_000)

    def track_long_run_reward(self, kind):
        return self.play(kind, 500_000).long_run().rewards.mean()


class Analysis:
    def setup(self):
        profits, initial_q = pricing(2, 15)
        game = fastrl.Game.repeated(profits)
        self.result = fastrl.play(game, firms(game, 100, 0.9999, initial_q), 100_000)
        self.result.regret()

    def time_long_run(self):
        self.result.long_run()

    def time_impulse_response(self):
        self.result.impulse_response()

    def time_regret(self):
        self.result.regret()


class Sweep:
    def setup(self):
        self.game = fastrl.Game.repeated(pricing(2, 15)[0])
        self.sweep(8)

    def sweep(self, seeds):
        settings = {"alpha": [0.05, 0.1, 0.2, 0.4]}
        fastrl.sweep(fastrl.QLearning, self.game, settings, seeds=seeds, steps=20_000)

    def time_sweep(self):
        self.sweep(250)

    def peakmem_sweep(self):
        self.sweep(2500)
