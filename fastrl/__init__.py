"""Temporal-difference learning at compiled speed."""

from pathlib import Path

from fastrl import kernels
from fastrl._common.gym_audit import NotCompilable
from fastrl._core.errors import DivergenceError
from fastrl.agents.base import Agent
from fastrl.agents.history import History
from fastrl.agents.linear.algorithms import TD, TDRC, EmphaticTD
from fastrl.agents.linear.features import SparseFeatures
from fastrl.agents.neural import DQN, ActorCritic, SarsaCritic
from fastrl.agents.saving import load
from fastrl.agents.schedules import Exponential, Linear, Schedule, Settling, Visits
from fastrl.agents.tabular.algorithms import (
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    MonteCarlo,
    NStepSarsa,
    QLambda,
    QLearning,
    Sarsa,
    SarsaLambda,
)
from fastrl.agents.tabular.base import TabularAgent
from fastrl.agents.tabular.continuing import DifferentialQLearning, DifferentialSarsa
from fastrl.embedding._batch import epsilon_greedy, q_learning_update, sarsa_update
from fastrl.envs.user import CompiledEnv
from fastrl.experiments.game_results import GameSweepResult
from fastrl.experiments.grid_plot import plot_grid
from fastrl.experiments.results import SweepResult
from fastrl.experiments.sweeps import sweep
from fastrl.games.analysis import ImpulseResponse, LongRun, Regret
from fastrl.games.game import Game
from fastrl.games.playing import play
from fastrl.games.results import PlayResult
from fastrl.models.mdp import MDP
from fastrl.models.outcomes import Outcomes
from fastrl.models.planning import (
    AverageRewardSolution,
    Solution,
    best_return,
    evaluate_policy,
    policy_iteration,
    relative_value_iteration,
    value_iteration,
)
from fastrl.recording.env import RecordedEnv, compile
from fastrl.spaces.features import Bins, Tiles

__version__ = "0.1.0"

__all__ = [
    "DQN",
    "MDP",
    "TD",
    "TDRC",
    "ActorCritic",
    "Agent",
    "AverageRewardSolution",
    "Bins",
    "CompiledEnv",
    "DifferentialQLearning",
    "DifferentialSarsa",
    "DivergenceError",
    "DoubleQLearning",
    "DynaQ",
    "EmphaticTD",
    "ExpectedSarsa",
    "Exponential",
    "Game",
    "GameSweepResult",
    "History",
    "ImpulseResponse",
    "Linear",
    "LongRun",
    "MonteCarlo",
    "NStepSarsa",
    "NotCompilable",
    "Outcomes",
    "PlayResult",
    "QLambda",
    "QLearning",
    "RecordedEnv",
    "Regret",
    "Sarsa",
    "SarsaCritic",
    "SarsaLambda",
    "Schedule",
    "Settling",
    "Solution",
    "SparseFeatures",
    "SweepResult",
    "TabularAgent",
    "Tiles",
    "Visits",
    "best_return",
    "compile",
    "epsilon_greedy",
    "evaluate_policy",
    "get_include",
    "kernels",
    "load",
    "play",
    "plot_grid",
    "policy_iteration",
    "q_learning_update",
    "relative_value_iteration",
    "sarsa_update",
    "sweep",
    "value_iteration",
]


def get_include() -> str:
    """Return the folder that holds `fastrl.h`, for a C compiler's include path."""
    return str(Path(__file__).with_name("include"))
