"""The score of a trained run's greedy policy, for a fraction of what the training cost."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from fastrl.agents import populations
from fastrl.agents.base import ENDLESS_EPISODE, Agent, time_limit_in
from fastrl.backends.job import Length

_SHARE = 8  # a run plays for an eighth of the steps that it trained, within these bounds
_FEWEST_STEPS, _MOST_STEPS = 2**7, 2**17
_LONGEST_EPISODE = 10**6


def scores(agents: Agent, env: Any, trained: Length, backend: str, threads: int) -> Any:
    """Return each agent's mean greedy return, which depends on no other agent.

    A policy can be stuck, so play is measured in steps. The mean of the episodes that end in that
    time, or else the first one played out, has no bias (Glynn and Heidelberger, 1991).
    """
    plan = populations.plan_for(agents, env, backend)
    lanes = env.num_envs if isinstance(env, VectorEnv) else 1
    longest = max(1, trained.total // lanes) if trained.clock == "steps" else _LONGEST_EPISODE
    limit = min(time_limit_in(plan) or ENDLESS_EPISODE, longest)

    def play(clock: str, total: int) -> tuple[Any, Any]:
        return populations.play_greedily(agents, plan, Length(clock, total, 1), limit, threads)

    # The population plays once for each distinct budget, so rounding to powers of two saves time.
    wanted = np.clip(agents.steps // _SHARE, _FEWEST_STEPS, _MOST_STEPS)
    budgets = 2 ** np.log2(wanted).astype(int)
    if isinstance(env, VectorEnv):  # which plays whole rounds of episodes, for one agent
        found, steps = play("episodes", lanes)
        rounds = int(budgets[0] // steps[0])
        return play("episodes", lanes * rounds)[0] if rounds > 1 else found
    found = np.empty(len(budgets))
    for budget in np.unique(budgets).tolist():
        np.copyto(found, play("steps", budget)[0], where=budgets == budget)
    if (unfinished := np.isnan(found)).any():
        np.copyto(found, play("episodes", 1)[0], where=unfinished)
    return found
