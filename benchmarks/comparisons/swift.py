"""`act` and `observe` on binary sparse features, against swifttd and swiftsarsa from Python.

Both rivals also adapt a step size for each feature, which their API cannot leave out.
"""

import gymnasium as gym
import numpy as np

import fastrl

from ..problems import seconds

STEPS, N_ACTIONS, GAMMA = 5_000, 4, 0.99


def streams():
    rng = np.random.default_rng(0)
    for count, active, lam in (1_000, 8, 0.0), (1_000, 8, 0.9), (10**6, 8, 0.9), (10**6, 64, 0.9):
        stream = rng.integers(count // active, size=(STEPS + 1, active)) * active + np.arange(
            active
        )
        yield f"{active} of {count:,} features, λ = {lam}", count, lam, stream


def stepping(cls, n_actions, count, lam, stream, **options):
    space, rows = gym.spaces.MultiDiscrete([count] * stream.shape[1]), list(stream)
    features = fastrl.SparseFeatures(count)
    agent = cls(space, n_actions, features=features, alpha=1e-3, gamma=GAMMA, lam=lam, **options)

    def run():
        for step in range(STEPS):
            agent.act(rows[step])
            agent.observe(rows[step + 1], 1.0, False, False)

    for _ in range(3):
        run()
    return seconds(run)


def compare():
    import swiftsarsa
    import swifttd

    for label, count, lam, stream in streams():
        rows = stream[:STEPS].tolist()
        td = swifttd.SwiftTDBinaryFeatures(count, lam, 1e-3, GAMMA, 1e-5, 0.1, 0.999, 1e-3, 1e-10)
        sarsa = swiftsarsa.SwiftSarsaBinaryFeatures(
            count, N_ACTIONS, lam, 1e-3, 1e-3, 0.1, 0.999, 1e-5, 1e-10
        )

        def predict(td=td, rows=rows):
            for row in rows:
                td.step(row, 1.0)

        def control(sarsa=sarsa, rows=rows):
            for row in rows:
                values = sarsa.get_action_values(row)
                sarsa.learn(row, 1.0, GAMMA, values.index(max(values)))

        ours = stepping(fastrl.TD, 1, count, lam, stream, trace="dutch")
        yield f"TD, {label}", ours, seconds(predict)
        ours = stepping(fastrl.SarsaLambda, N_ACTIONS, count, lam, stream, trace="dutch")
        yield f"SARSA, {label}", ours, seconds(control)
