"""Seconds of training to solve CartPole-v1, beside JAX and Stable-Baselines3.

Solved is a mean greedy return of 475 in the real env. It is checked at intervals, off the clock.
The JAX rivals have one-step targets, so beside them fastrl gets the options for the same work.
"""

import inspect
import statistics
import time

import gymnasium as gym
import numpy as np

import fastrl

SEEDS, BASELINE_SEEDS = range(100, 300), range(100, 103)  # steps to solve vary tenfold by seed
INTERVAL, MOST_STEPS = 6400, 200_000  # the interval holds whole rounds of each JAX rival
BASELINE_SECONDS = 10  # no interval is started after this, so a slow rival gives a lower bound


class Ours:
    def __init__(self, name, **options):
        self.options = options
        self.kind, self.env = getattr(fastrl, name), gym.make("CartPole-v1")

    def start(self, seed):
        self.agent = self.kind.for_env(self.env, seed=seed, **self.options)

    def advance(self, steps):
        self.agent.learn(self.env, steps)

    def predict(self, observations):
        return self.agent.predict(observations)


def score(learner, episodes=20):
    envs = gym.make_vec("CartPole-v1", episodes)
    observations, playing, total = envs.reset(seed=0)[0], np.ones(episodes, bool), 0.0
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(learner.predict(observations))
        total += rewards[playing].sum()
        playing &= ~(terminated | truncated)
    return total / episodes


def timed_interval(learner):
    started = time.perf_counter()
    learner.advance(INTERVAL)
    return time.perf_counter() - started


def solve(learner, seed, most_seconds=np.inf):
    """Return the seconds and steps spent, and whether they were enough."""
    learner.start(seed)
    seconds, steps = 0.0, 0
    while steps < MOST_STEPS and seconds < most_seconds:
        seconds, steps = seconds + timed_interval(learner), steps + INTERVAL
        if score(learner) >= 475:
            return seconds, steps, True
    return seconds, steps, False


def medians(learner):
    """Return the median seconds to solve, and the mean for an interval, compilation apart."""
    learner.start(0)
    timed_interval(learner)
    seconds, steps, _ = zip(*(solve(learner, seed) for seed in SEEDS), strict=True)
    return statistics.median(seconds), INTERVAL * sum(seconds) / sum(steps)


def options_of(agent):
    names = inspect.signature(type(agent)).parameters
    return {name: getattr(agent, name) for name in names if hasattr(agent, name)}


def compare():
    """Yield (label, fastrl's seconds, the rival's seconds), as medians over seeds."""
    from ..rivals import jax_agents

    for name in "ActorCritic", "DQN":
        learner = Ours(name, **getattr(fastrl, name)._released_defaults)
        ours, interval = medians(learner)
        theirs, their_interval = medians(getattr(jax_agents, name)(options_of(learner.agent)))
        yield f"{name}, to solve (JAX)", ours, theirs
        yield f"{name}, {INTERVAL:,} steps (JAX)", interval, their_interval

    from ..rivals import sb3

    for name, rival in ("ActorCritic", "A2C"), ("DQN", "DQN"):
        runs = sorted(solve(sb3.Baseline(rival), seed, BASELINE_SECONDS) for seed in BASELINE_SEEDS)
        (seconds, _, solved), (ours, _) = runs[len(runs) // 2], medians(Ours(name))
        yield f"{name}, to solve (SB3 {rival}{'' if solved else ', at least'})", ours, seconds
