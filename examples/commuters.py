"""10,000 commuters, of whom a changing fifth travel at each tick, learn to share two roads.

The highway takes 10 minutes plus 40 for each unit share of the traffic on it, or plus 80 in rain.
The back road always takes 30. In equilibrium both are equally slow: the highway gets half of the
traffic when it is dry, and a quarter in rain.
"""

import time

import numpy as np

import fastrl

HIGHWAY, BACK_ROAD = 0, 1


def main(n_commuters=10_000, ticks=3_000):
    rng = np.random.default_rng(0)
    commuters = fastrl.QLearning(
        2,
        2,
        alpha=rng.uniform(0.05, 0.3, n_commuters),
        epsilon=fastrl.Exponential(0.5, 0.98, floor=0.02),
        initial_q=-30.0,
        n_agents=n_commuters,
        seed=0,
    )
    rain, shares = rng.integers(2, size=ticks), np.zeros(ticks)
    start = time.perf_counter()
    for tick in range(ticks):
        travelling = np.flatnonzero(rng.random(n_commuters) < 0.2)
        roads = commuters.act(rain[tick], agents=travelling)
        shares[tick] = np.mean(roads == HIGHWAY)
        minutes = np.where(roads == HIGHWAY, 10 + 40 * (1 + rain[tick]) * shares[tick], 30)
        commuters.observe(rain[tick], -minutes, True, False, agents=travelling)
        commuters.reset(agents=rng.integers(n_commuters))  # someone moves away, someone arrives
    seconds = time.perf_counter() - start
    late = np.arange(ticks) >= ticks // 2
    dry, wet = (shares[late & (rain == weather)].mean() for weather in (0, 1))
    print(
        f"highway share: {dry:.2f} when dry, {wet:.2f} in rain; {ticks:,} ticks in {seconds:.1f} s"
    )
    return dry, wet


if __name__ == "__main__":
    main()
