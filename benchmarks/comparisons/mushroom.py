"""Each algorithm against MushroomRL's, on FrozenLake 8x8. Times are for a million steps."""

import numpy as np

import fastrl

from ..problems import learning, problem, seconds
from ..rivals.workloads import ALPHA, EPSILON, GAMMA

STEPS, RIVAL_STEPS = 1_000_000, 10_000


def finite_mdp(model):
    """MushroomRL's own table env, which is quicker than its wrapper of a Gymnasium env."""
    from mushroom_rl.environments import FiniteMDP

    n_states, n_actions, _ = model.next_state.shape
    chances, rewards = np.zeros((2, n_states, n_actions, n_states))
    cells = *np.indices(model.next_state.shape)[:2], model.next_state
    np.add.at(chances, cells, np.diff(model.cumulative.astype(float), prepend=0))
    rewards[cells] = model.reward
    chances[np.unique(model.next_state[model.terminated])] = 0
    return FiniteMDP(chances, rewards, np.eye(n_states)[0], GAMMA, model.time_limit)


def compare():
    from mushroom_rl.algorithms import value
    from mushroom_rl.core import Core
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.parameters import Parameter

    rivals = {
        fastrl.QLearning: (value.QLearning,),
        fastrl.Sarsa: (value.SARSA,),
        fastrl.ExpectedSarsa: (value.ExpectedSARSA,),
        fastrl.DoubleQLearning: (value.DoubleQLearning,),
        fastrl.SarsaLambda: (value.SARSALambda, 0.9),
        fastrl.QLambda: (value.QLambda, 0.9),
    }
    env, model = problem("FrozenLake 8x8")
    mdp = finite_mdp(model)
    for cls, (rival, *more) in rivals.items():
        core = Core(rival(mdp.info, EpsGreedy(Parameter(EPSILON)), Parameter(ALPHA), *more), mdp)
        theirs = seconds(lambda: core.learn(RIVAL_STEPS, n_steps_per_fit=1, quiet=True), 1)  # noqa: B023
        yield cls.__name__, learning(cls, env, STEPS), theirs * STEPS / RIVAL_STEPS
