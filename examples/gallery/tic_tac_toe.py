"""Tic-tac-toe by self-play: one Q-learner in both seats learns never to lose."""

import functools

import numpy as np
from matplotlib import pyplot

import fastrl

LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)


def score(board):
    """Return 1 if crosses have won, -1 if noughts have, and otherwise 0."""
    return next((board[a] for a, b, c in LINES if board[a] == board[b] == board[c] != 0), 0)


def successors(board):
    """Return the board that follows each legal move. Crosses are 1, and begin."""
    free = [] if score(board) else [cell for cell in range(9) if not board[cell]]
    return {cell: (*board[:cell], 1 - 2 * sum(board), *board[cell + 1 :]) for cell in free}


@functools.cache
def minimax(board):
    values = [minimax(after) for after in successors(board).values()]
    return (min if sum(board) else max)(values, default=score(board))


def build():
    """Return the game, and the policy that picks evenly among the perfect moves."""
    boards, numbers, moves = [(0,) * 9], {}, []
    for state, board in enumerate(boards):
        for cell, after in successors(board).items():
            if after not in numbers:
                numbers[after] = len(boards)
                boards.append(after)
            moves.append((state, cell, numbers[after], minimax(after) == minimax(board)))
    states, cells, targets, is_best = np.transpose(moves)
    after, legal, perfect = np.zeros((3, len(boards), 9), int)
    after[states, cells], legal[states, cells], perfect[states, cells] = targets, 1, is_best
    movers, over = np.sum(boards, axis=1), ~legal.any(axis=1)
    after = np.where(movers[:, None, None], after[:, None, :], after[:, :, None])
    rewards = np.array([score(board) for board in boards])[after, None] * [1, -1]
    game = fastrl.Game.from_arrays(after, rewards, 0, over, moves=movers, action_mask=legal)
    perfect[over] = 1
    return game, perfect / perfect.sum(axis=1, keepdims=True)


def main(episodes=1_000_000, matches=100_000):
    game, perfect = build()
    epsilon = fastrl.Linear(1, 0.1, episodes=episodes)
    agent = fastrl.QLearning.for_env(game.player(0), alpha=0.1, gamma=1, epsilon=epsilon, seed=0)
    fastrl.play(game, agent, episodes=episodes, points=100).plot()
    findings, rivals = {}, {"random": np.full(perfect.shape, 1 / 9), "perfect": perfect}
    for seat, side in enumerate(["crosses", "noughts"]):
        for name, rival in rivals.items():
            players = [rival, agent] if seat else [agent, rival]
            rewards = fastrl.play(game, players, episodes=matches, learn=False).rewards[0, seat]
            findings[f"{side} won, against {name} play"] = np.mean(rewards > 0)
            findings[f"{side} lost, against {name} play"] = np.mean(rewards < 0)
        exploiter = game.against([agent, agent], player=1 - seat)
        findings[f"what a best response wins from {side}"] = fastrl.best_return(exploiter)
    return findings


if __name__ == "__main__":
    for finding, value in main().items():
        print(f"{finding}: {value:.3g}")
    pyplot.savefig("tic_tac_toe.png")
