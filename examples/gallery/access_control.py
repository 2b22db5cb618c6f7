"""Example 10.2: which customers to admit to ten servers, in a queue that never ends."""

import math

import numpy as np
from matplotlib import pyplot

import fastrl

SERVERS, PRIORITIES, FREEING = 10, (1, 2, 4, 8), 0.06


def queue():
    """A state is the free servers and the next customer's priority. Action 1 admits."""
    chances = np.zeros((SERVERS + 1, 4, 2, SERVERS + 1, 4))
    rewards = np.zeros((SERVERS + 1, 4, 2))
    for free, action in np.ndindex(SERVERS + 1, 2):
        left = max(0, free - action)
        rewards[free, :, action] = np.multiply(PRIORITIES, left < free)
        busy = SERVERS - left
        for freed in range(busy + 1):
            chance = math.comb(busy, freed) * FREEING**freed * (1 - FREEING) ** (busy - freed)
            chances[free, :, action, left + freed] = chance / 4
    size = 4 * (SERVERS + 1)
    return fastrl.MDP.from_arrays(chances.reshape(size, 2, size), rewards.reshape(size, 2))


def main(steps=2_000_000):
    mdp = queue()
    sarsa = fastrl.DifferentialSarsa.for_env(mdp, alpha=0.01, eta=1, epsilon=0.1, seed=0)
    history = sarsa.learn(mdp, steps)
    q_learning = fastrl.DifferentialQLearning.for_env(mdp, epsilon=1, seed=0)  # acts at random
    q_learning.learn(mdp, steps)

    left, right = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")[1]
    left.imshow(sarsa.policy.reshape(-1, 4).T[:, 1:], extent=(0.5, 10.5, 3.5, -0.5), cmap="Greys")
    left.set(title="Admitted (black)", xlabel="Free servers", ylabel="Priority")
    left.set_yticks(range(4), map(str, PRIORITIES))
    right.plot(sarsa.q.max(axis=1).reshape(-1, 4), label=[f"priority {n}" for n in PRIORITIES])
    right.set(xlabel="Free servers", ylabel="Differential value of the best action")
    right.legend()
    return {
        "SARSA's reward a step while exploring": history.reward_rate[50:].mean(),
        "Q-learning's estimate": q_learning.average_reward,
        "Q-learning's greedy reward a step": q_learning.evaluate(mdp, steps=steps),
        "the optimum": fastrl.relative_value_iteration(mdp).gain,
    }


if __name__ == "__main__":
    for name, value in main().items():
        print(f"{name}: {value:.3f}")
    pyplot.savefig("access_control.png")
