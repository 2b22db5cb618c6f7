"""What the tests of games share. Most games have three actions, to share compiled code."""

import numpy as np

import fastrl

OPTIONS = {"alpha": 0.3, "gamma": 0.9, "epsilon": fastrl.Exponential(1.0, 0.995)}


def payoffs(*n_actions, seed=0):
    return np.random.default_rng(seed).normal(size=(*n_actions, len(n_actions)))


def learners(game, classes=fastrl.QLearning, n_agents=None, seed=0, **options):
    classes = classes if isinstance(classes, list) else [classes] * game.n_players
    return [
        cls.for_env(game.player(n), n_agents=n_agents, seed=seed + n, **OPTIONS | options)
        for n, cls in enumerate(classes)
    ]


def random_arrays(seed=0, n_states=5, n_actions=(3, 3), certain=False):
    rng, shape = np.random.default_rng(seed), (n_states, *n_actions)
    transitions = rng.dirichlet(np.ones(n_states), shape)
    rewards = rng.normal(size=(*shape, len(n_actions)))
    return transitions.argmax(axis=-1) if certain else transitions, rewards


def repeated_by_hand(table, agents, state, steps, memory=1, until_stable=None):
    """Play through `act` and `observe`. Return the rewards `[step, player]` and the last state."""
    sizes, earned, stable = table.shape[:-1], [], 0
    while len(earned) < steps and stable != until_stable:
        before = [agent.policy for agent in agents]
        actions = tuple(agent.act(state) for agent in agents)
        n_joint = int(np.prod(sizes))
        state = int(state * n_joint + np.ravel_multi_index(actions, sizes)) % n_joint**memory
        for agent, reward in zip(agents, table[actions], strict=True):
            agent.observe(state, reward, False, False)
        earned.append(table[actions])
        same = all((old == agent.policy).all() for old, agent in zip(before, agents, strict=True))
        stable = stable + 1 if same else 0
    return np.array(earned), state
