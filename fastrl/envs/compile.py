"""Deciding whether an environment can run in the fused loop."""

from typing import Any

from gymnasium import Wrapper
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from fastrl._common.gym_audit import NotCompilable, step_limit
from fastrl.envs.from_mdp import sampler
from fastrl.envs.gym_ports import has_port, port
from fastrl.envs.gym_tables import translate
from fastrl.envs.native import NativeEnv
from fastrl.envs.user import CompiledEnv
from fastrl.models.mdp import MDP


def spaces_of(env: Any) -> tuple[Any, Any]:
    """Return the observation and action spaces of any kind of env; a vector env's for one copy."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    if isinstance(env, MDP):
        return env.n_states, env.n_actions
    is_pettingzoo = hasattr(env, "possible_agents") and callable(getattr(env, "action_space", None))
    if is_pettingzoo or (hasattr(env, "n_players") and not hasattr(env, "step")):
        first = "make game = fastrl.Game.from_env(env), " if is_pettingzoo else ""
        raise TypeError(
            f"env is a game of several players: {first}build an agent for each with "
            "for_env(game.player(i)), and train them with fastrl.play(game, agents)"
        )
    if not all(hasattr(env, name) for name in ("observation_space", "action_space", "step")):
        advice = f": make one with gymnasium.make({env!r})" if isinstance(env, str) else ""
        raise TypeError(
            f"env must be a Gymnasium env, an MDP or a CompiledEnv, got {env!r:.80}{advice}"
        )
    return env.observation_space, env.action_space


def compile_env(env: Any, use_action_mask: bool) -> NativeEnv:
    """Return the same problem in compiled form, or raise `NotCompilable` with the reason."""
    if isinstance(env, MDP):
        return sampler(env)
    if isinstance(env, CompiledEnv):
        return env._compiled
    if isinstance(env, VectorEnv):
        raise NotCompilable(f"{type(env).__name__} is a vector env")
    if has_port(env):
        return port(env, use_action_mask)
    return sampler(translate(env, use_action_mask))


def time_limit_of(env: Any) -> int | None:
    """Return the time limit of a Gymnasium env or vector env, if it is known to have one."""
    if isinstance(env, VectorEnv):
        base = env.unwrapped
        if hasattr(base, "envs"):
            limits = [time_limit_of(each) for each in base.envs]
            return None if None in limits else max(limits)  # type: ignore[type-var]
        return getattr(base, "max_episode_steps", None)
    limits = []
    while isinstance(env, Wrapper):
        if isinstance(env, TimeLimit):
            limits.append(step_limit(env))
        env = env.env
    return min(filter(None, limits), default=None)
