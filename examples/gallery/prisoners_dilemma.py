"""The prisoner's dilemma: against tit for tat, only a patient Q-learner cooperates.

With payoffs 5, 3, 1 and 0, always cooperating is the best response from γ = 2/3 up (Axelrod, 1984).
Two learners have no such guarantee.
"""

import numpy as np
from matplotlib import pyplot

import fastrl

GAME = fastrl.Game.repeated([[[3, 3], [0, 5]], [[5, 0], [1, 1]]])  # action 0 cooperates
TIT_FOR_TAT = [0, 0, 1, 1]  # for player 1, in the states CC, CD, DC and DD
GAMMAS = np.array([0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])


def main(sessions=200, steps=200_000):
    findings, ax = {}, pyplot.subplots(layout="constrained")[1]
    gammas = np.repeat(GAMMAS, sessions)
    options = {"alpha": 0.1, "gamma": gammas, "epsilon": fastrl.Linear(1, 0, steps=steps)}
    for name in "tit for tat", "another learner":
        players = [
            fastrl.QLearning.for_env(GAME.player(n), n_agents=len(gammas), seed=n, **options)
            for n in range(2)
        ]
        players[1] = TIT_FOR_TAT if name == "tit for tat" else players[1]
        frequencies = fastrl.play(GAME, players, steps).long_run().frequencies
        shares = frequencies[:, 0, 0].reshape(len(GAMMAS), sessions).mean(axis=1)
        ax.plot(GAMMAS, shares, marker="o", label=f"Against {name}")
        findings |= {f"against {name}, γ = {GAMMAS[n]}": shares[n] for n in (0, 2, 6)}
    ax.set(xlabel="Discount γ", ylabel="Share of moves that cooperate")
    ax.legend()
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("prisoners_dilemma.png")
