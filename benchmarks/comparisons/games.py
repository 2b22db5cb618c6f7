"""Q-learners in pricing games on one core, with the stopping rule on, against a Numba loop.

Exploration fades as in Calvano et al.'s baseline, from 1 to e⁻⁸ over the run. Both sides track
how long the policies have stood, and both play every period.
"""

import numba
import numpy as np

import fastrl

from ..games import ALPHA, GAMMA, firms, pricing
from ..problems import seconds
from ..rivals import numba_game

GAMES = (2, 2), (2, 5), (2, 15), (2, 30), (3, 2), (3, 6), (3, 15), (3, 30), (4, 2), (4, 5), (4, 10)
SESSIONS, PERIODS = 16, 1_000_000
DECAY = np.exp(-8 / PERIODS)


def both(n_players, n_actions, sessions=SESSIONS):
    profits, initial_q = pricing(n_players, n_actions)

    def ours():
        game = fastrl.Game.repeated(profits)
        players = firms(game, sessions, DECAY, initial_q)
        fastrl.play(game, players, PERIODS, until_stable=PERIODS, threads=1)

    def rival(periods=PERIODS):
        numba_game.play(profits, initial_q, sessions, periods, ALPHA, GAMMA, DECAY)

    ours(), rival(1)
    return seconds(ours, 2), seconds(rival, 2)


def compare(games=GAMES):
    numba.set_num_threads(1)
    for n_players, n_actions in games:
        yield f"{n_players} players with {n_actions} actions", *both(n_players, n_actions)
