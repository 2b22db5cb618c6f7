"""Figure 5.2: Monte Carlo control finds the best way to play Blackjack."""

import gymnasium as gym
import numpy as np
from matplotlib import pyplot

import fastrl

# The book's policy: the least sum to stick on, by usable ace and the dealer's card from the ace up.
STICKS = np.array(
    [[17, 13, 13, 12, 12, 12, 17, 17, 17, 17], [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]]
)


def main(episodes=100_000_000):
    env = gym.make("Blackjack-v1", sab=True)
    # The book starts episodes with every state and action. Here a falling ε explores instead.
    epsilon = fastrl.Linear(0.5, 0.02, episodes=episodes)
    alpha = fastrl.Visits(0.9)  # which lets the returns of early, poor play fade
    agent = fastrl.MonteCarlo.for_env(env, gamma=1, alpha=alpha, epsilon=epsilon, seed=0)
    agent.learn(env, episodes=episodes, points=1)
    axes = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    for ace, ax in enumerate(axes):
        fastrl.plot_grid(agent, env, ax, at=ace)
    hits = agent.policy.reshape(32, 11, 2)[12:22, 1:]
    return {
        "states played as in the book, of 200": np.sum(
            hits == (np.c_[12:22][..., None] < STICKS.T)
        ),
        "mean return": agent.evaluate(env, 1_000_000).mean(),
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.3g}")
    pyplot.savefig("blackjack.png")
