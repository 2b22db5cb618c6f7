"""The update loops, through `learn` and `evaluate`."""

import gymnasium as gym
import numpy as np

import fastrl

from .comparisons.python_env import Ring
from .problems import OPTIONS, cases, problem, seconds

STEPS = 2_000_000


class _Learning:  # asv would run a public one by itself
    """A subclass's `setup` calls `prepare`. Speed is tracked beside the return that it reaches."""

    def prepare(self, cls, env, steps=STEPS, **options):
        self.env, self.steps = env, steps
        self.new = lambda: cls.for_env(env, **OPTIONS | options, seed=0)
        self.learn()

    def learn(self):
        return self.new().learn(self.env, steps=self.steps, threads=1)

    def time_learn(self, *_):
        self.learn()

    def track_return(self, *_):
        return float(np.nanmean(self.learn().returns[..., -10:]))

    track_return.unit = "return"


class OneAgent(_Learning):
    params = (
        cases("QLearning", "Sarsa"),
        cases("Taxi", "CliffWalking", "FrozenLake 8x8", "1000x64x3", "20000x4x3", "1000000x4x3"),
    )
    param_names = "algorithm", "problem"

    def setup(self, algorithm, name):
        self.prepare(getattr(fastrl, algorithm), problem(name)[0])

    def track_steps_a_second(self, *_):
        return self.steps / seconds(self.learn)

    track_steps_a_second.unit = "steps/s"


class Variants(_Learning):
    VARIANTS = {  # noqa: RUF012
        "ExpectedSarsa": {},
        "DoubleQLearning": {},
        "SarsaLambda": {},
        "QLambda": {},
        "NStepSarsa": {},
        "DynaQ": {},
        "QLearning, linear ε": {"epsilon": fastrl.Linear(1, 0.05, steps=STEPS)},
        "QLearning, α by visits": {"alpha": fastrl.Visits(0.7)},
        "QLearning, softmax": {"epsilon": None, "temperature": 0.5},
        "QLearning, masked": {"use_action_mask": True},
    }
    params, param_names = cases(*VARIANTS), ("variant",)

    def setup(self, variant):
        cls = getattr(fastrl, variant.split(",")[0])
        self.prepare(cls, problem("Taxi")[0], **self.VARIANTS[variant])


class Features(_Learning):
    params, param_names = cases("Tiles", "Bins"), ("features",)

    def setup(self, kind):
        features = fastrl.Tiles(8, 8) if kind == "Tiles" else fastrl.Bins(20)
        self.prepare(fastrl.Sarsa, gym.make("MountainCar-v0"), features=features)


class Population(_Learning):
    params = cases("QLearning", "Sarsa"), cases(64, 4096, 65_536)
    param_names = "algorithm", "n_agents"

    def setup(self, algorithm, n_agents):
        env, steps = problem("FrozenLake 4x4")[0], 2**24 // n_agents
        self.prepare(getattr(fastrl, algorithm), env, steps, n_agents=n_agents, dtype=np.float32)

    def peakmem_learn(self, *_):
        self.learn()


class General(_Learning):
    """The prebuilt code, which a job runs until it has paid for its specialisation."""

    params = cases("QLearning", "ExpectedSarsa"), cases(None, 64)
    param_names = "algorithm", "n_agents"

    def setup(self, algorithm, n_agents):
        env, steps = problem("FrozenLake 8x8")[0], STEPS // (n_agents or 1)
        self.prepare(getattr(fastrl, algorithm), env, steps, n_agents=n_agents)

    def learn(self):
        from fastrl._core.jit.compiler import specialising  # which early commits lack

        with specialising("never"):
            return super().learn()


class ShortRuns(_Learning):
    params, param_names = cases(10_000, 100_000), ("steps",)

    def setup(self, steps):
        self.prepare(fastrl.QLearning, problem("Taxi")[0], steps)


class PythonEnv(_Learning):
    params, param_names = cases("single", "vector"), ("kind",)

    def setup(self, kind):
        env = Ring() if kind == "single" else gym.vector.SyncVectorEnv([Ring] * 64)
        self.prepare(fastrl.QLearning, env, 200_000)


class Calls:
    """What a call costs apart from its steps."""

    params, param_names = cases("Taxi", "100000x4x3"), ("problem",)

    def setup(self, name):
        self.env = problem(name)[0]
        self.agent = fastrl.QLearning.for_env(self.env, seed=0)
        self.time_short_learns(name)
        self.time_evaluate(name)

    def time_construction(self, _):
        for _ in range(100):
            fastrl.QLearning.for_env(self.env, seed=0)

    def time_short_learns(self, _):
        for _ in range(100):
            self.agent.learn(self.env, steps=100)

    def time_one_step(self, _):
        self.agent.learn(self.env, steps=1)

    def time_callbacks(self, _):
        self.agent.learn(self.env, steps=10_000, points=1000, callback=lambda *_: False)

    def time_evaluate(self, _):
        self.agent.evaluate(self.env, 1000)
