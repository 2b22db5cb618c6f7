"""The tables of a PettingZoo env, found by recording it as a Gymnasium env and exploring that."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from fastrl._common.gym_audit import NotCompilable
from fastrl._core.games.records import Status
from fastrl.games.arrays import padded
from fastrl.games.pettingzoo import EnvSource, Stepper, Turn
from fastrl.games.tables import Tables, expand, strides_of, views_of
from fastrl.models.mdp import MDP
from fastrl.models.outcomes import offsets_of
from fastrl.recording.env import RecordedEnv, Recorders
from fastrl.spaces.space import MOST_ACTIONS


class AllPlayers(gym.Env[Any, Any]):
    """An action is the joint action of those who move, and an observation is a whole `Turn`."""

    def __init__(self, stepper: Stepper, n_joint: int) -> None:
        self.stepper, self.movers = stepper, [0]
        self.observation_space, self.action_space = gym.Space(), gym.spaces.Discrete(n_joint)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._shown(self.stepper.reset(seed))

    def step(self, action: int) -> Any:
        actions = {}
        for player in reversed(self.movers):
            action, actions[player] = divmod(int(action), self.stepper.n_actions[player])
        turn = self.stepper.step(dict(sorted(actions.items())))
        observation, info = self._shown(turn)
        return observation, 0.0, turn.over, False, info

    def _shown(self, turn: Turn) -> Any:
        statuses = [int(status) for status in turn.statuses]
        self.movers = [n for n, status in enumerate(statuses) if status == Status.MOVES]
        legal = np.ones(1, bool)
        for player in self.movers:
            own = turn.masks[player]
            own = np.ones(self.stepper.n_actions[player], bool) if own is None else own
            legal = np.outer(legal, own).ravel()
        mask = np.zeros(self.action_space.n, np.int8)  # type: ignore[attr-defined]
        mask[: len(legal)] = legal
        return (statuses, *turn[1:]), {"action_mask": mask}


def tables_of(source: EnvSource) -> Tables:
    """Visit every state that the env can reach, or raise `NotCompilable`."""
    n_actions = tuple(each.actions.size for each in source.spaces)
    n_joint = max(n_actions) if source.takes_turns else math.prod(n_actions)
    if n_joint > MOST_ACTIONS:
        raise NotCompilable(
            f"the game has {n_joint:,} joint actions, and the most is {MOST_ACTIONS:,}"
        )
    env = source.make()
    try:
        # Unlike `compile`, this never tries an action that a mask forbids.
        recorded = RecordedEnv(Recorders(AllPlayers(source.stepper(env), n_joint)))
        mdp = MDP.from_env(recorded, use_action_mask=True, progress=False)
    except NotCompilable:
        raise
    except ValueError as error:
        raise NotCompilable(f"the game cannot be listed as tables: {error}") from error
    finally:
        source.release(env)

    assert mdp.observations is not None
    turns = [Turn(*each) for each in mdp.observations]
    statuses = np.array([turn.statuses for turn in turns], np.int8).T.copy()
    over = np.array([turn.over for turn in turns])
    if (over & (mdp.start > 0)).any():
        raise ValueError("after reset, the env has no agent that can move")
    strides, counts = strides_of(statuses == Status.MOVES, n_actions)
    counts = np.where(over, 0, counts)
    states, joints = expand(np.zeros(len(turns), np.int64), counts)
    offsets, probability, next_state, _, _ = mdp.outcomes
    pairs = states * n_joint + joints
    legal = True if mdp.action_mask is None else mdp.action_mask[states, joints]
    lengths = np.diff(offsets)[pairs] * legal
    outcomes = expand(offsets[pairs], lengths)[1]
    rewards = np.array([turn.rewards for turn in turns])[next_state[outcomes]]
    return Tables(
        n_actions=n_actions,
        statuses=statuses,
        strides=strides,
        views=[_views(turns, player, size) for player, size in enumerate(n_actions)],
        over=over,
        first_pair=offsets_of(counts)[:-1],
        carried=np.zeros(len(turns), np.int64),
        start=mdp.start.copy(),
        **padded(lengths, probability[outcomes], next_state[outcomes], rewards),
    )


def _views(turns: list[Turn], player: int, n_actions: int) -> Any:
    needed = np.array([turn.statuses[player] in (Status.MOVES, Status.TRUNCATED) for turn in turns])
    if not needed.any():
        raise NotCompilable(f"player {player} never moves")
    numbers, masks = np.zeros(len(turns), np.int64), np.ones((len(turns), n_actions), bool)
    first_with: dict[Any, int] = {}
    for state in np.flatnonzero(needed).tolist():
        turn = turns[state]
        numbers[state] = first_with.setdefault(_hashable(turn.observations[player]), state)
        masks[state] = True if turn.masks[player] is None else turn.masks[player]
    views = views_of(numbers, masks, needed)
    return views._replace(observations=[turns[n].observations[player] for n in views.observations])


def _hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple((key, _hashable(part)) for key, part in value.items())
    if isinstance(value, np.ndarray):
        return value.shape, tuple(value.ravel().tolist())
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
