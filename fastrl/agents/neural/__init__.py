"""Agents that learn with small neural networks, whose parameters are plain NumPy arrays."""

from fastrl.agents.neural.actor_critic import ActorCritic
from fastrl.agents.neural.critic import SarsaCritic
from fastrl.agents.neural.dqn import DQN

__all__ = ["DQN", "ActorCritic", "SarsaCritic"]
