"""What `fastrl watch` does."""

import time
from argparse import Namespace
from typing import Any

import gymnasium as gym

from fastrl.agents.saving import load
from fastrl.experiments.cli import envs


def watch(given: Namespace) -> None:
    agent, env = load(given.file), _made_to_be_seen(given)
    if agent.n_agents is not None:
        agent = agent[0]
    try:
        shown = _Shown(env, given.delay)
        agent.evaluate(shown, given.episodes, seed=given.seed, max_steps=given.max_steps)
    finally:
        env.close()


class _Shown(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any, delay: float) -> None:
        super().__init__(env)
        self._delay, self._episodes, self._steps, self._earned = delay, 0, 0, 0.0

    def reset(self, **options: Any) -> Any:
        observation, info = self.env.reset(**options)
        self._episodes, self._steps, self._earned = self._episodes + 1, 0, 0.0
        self._show(f"episode {self._episodes}:", observation)
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, *_ = result = self.env.step(action)
        self._steps, self._earned = self._steps + 1, self._earned + float(reward)
        taken = f"action {_on_one_line(action)}, reward {float(reward):.4g}"
        self._show(f"step {self._steps}: {taken}, return {self._earned:.4g},", observation)
        return result

    def _show(self, text: str, observation: Any) -> None:
        print(text, "observation", _on_one_line(observation), flush=True)
        if self.render_mode == "ansi":
            print(self.render(), flush=True)
        if self.render_mode != "human":  # which keeps its own pace
            time.sleep(self._delay)


def _made_to_be_seen(given: Namespace) -> Any:
    """Text comes first, as it needs no screen."""
    env = envs.make(given.env_id, given.env)
    offered = getattr(env, "metadata", {}).get("render_modes", ())
    mode = next((each for each in ("ansi", "human") if each in offered), None)
    if mode is None or getattr(env, "render_mode", None) or "render_mode" in dict(given.env):
        return env
    try:
        return envs.make(given.env_id, given.env, render_mode=mode)
    except ValueError as error:
        if isinstance(error.__cause__, TypeError):  # its constructor takes no render_mode
            return env
        raise


def _on_one_line(value: Any) -> str:
    text = " ".join(str(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."
