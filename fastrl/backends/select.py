"""Choosing how a job runs."""

from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from fastrl._common import checks
from fastrl._common.gym_audit import NotCompilable
from fastrl._common.limits import usable_cores
from fastrl.backends.cpu import OnCpu
from fastrl.backends.cuda.runner import OnGpu
from fastrl.backends.job import Job, Runner
from fastrl.backends.python import OnSingleEnvs, OnVectorEnv
from fastrl.backends.recorded import OnRecording, native_form
from fastrl.envs.as_gym_env import AsGymEnv
from fastrl.envs.compile import compile_env, spaces_of
from fastrl.envs.native import NativeEnv
from fastrl.envs.user import CompiledEnv
from fastrl.models.mdp import MDP
from fastrl.recording.env import Recorders, recorded_in
from fastrl.spaces.space import Space

BACKENDS = "auto", "compiled", "python", "cuda"


class RunPlan(NamedTuple):
    """An env, checked against an agent, and how it is to be run."""

    env: Any
    observations: Space
    actions: Space
    use_action_mask: bool
    backend: str
    reason: str | None
    compiled: NativeEnv | None
    recorders: Recorders | None = None

    def runner(self, job: Job) -> Runner:
        if self.compiled is None or self.backend == "python":
            kind = OnVectorEnv if isinstance(self.env, VectorEnv) else OnSingleEnvs
            return kind(job, *self.in_python())
        if self.backend == "cuda":
            return OnGpu(job, self.compiled)
        if self.recorders:
            return OnRecording(job, self.compiled, self.recorders, self.observations)
        return OnCpu(job, self.compiled)

    def in_python(self) -> tuple[Any, Space, Space, bool]:
        """Return something to step, its two spaces, and whether its masks are to be obeyed."""
        if self.compiled is None or self.recorders:
            return self.env, self.observations, self.actions, self.use_action_mask
        observations = self.observations
        if not observations.as_vector:
            observations = Space(observations.size, "observation")
        env, actions = AsGymEnv(self.compiled, observations), Space(self.actions.size, "action")
        return env, observations, actions, self.compiled.action_mask is not None


def choose(
    env: Any, observations: Space, actions: Space, use_action_mask: bool, backend: str
) -> RunPlan:
    """Check that an env fits an agent's spaces, and settle the backend."""
    checks.one_of("backend", backend, BACKENDS)
    given = spaces_of(env)
    observations = _fitted(env, given[0], observations)
    actions = _fitted(env, given[1], actions)
    compiled, reason, recorders = None, None, None
    is_ours = isinstance(env, MDP | CompiledEnv)
    if backend == "python":
        reason = 'backend="python" was asked for'
        compiled = compile_env(env, use_action_mask) if is_ours else None
    elif recorded := recorded_in(env):
        if backend == "cuda":
            raise NotCompilable(
                'backend="cuda" cannot run a recorded env: give it MDP.from_env(env)'
            )
        recorders, time_limit = recorded
        compiled = native_form(observations, use_action_mask, time_limit)
    else:
        try:
            compiled = compile_env(env, use_action_mask)
            if not observations.is_pure:
                raise NotCompilable("the agent has no observation_space, so it needs the values")
            if compiled.gives_vectors != observations.as_vector:
                raise NotCompilable("the agent reads a finite space as a vector of numbers")
        except NotCompilable as error:
            can_record = not (is_ours or isinstance(env, VectorEnv))
            if backend == "compiled" and can_record:
                recorders = Recorders(env)
                compiled = native_form(observations, use_action_mask, recorders.time_limit)
            elif backend != "auto":
                raise NotCompilable(f'backend="{backend}" cannot run this env: {error}') from None
            else:
                advice = "; fastrl.compile(env) would record it" if can_record else ""
                backend, reason, compiled = (
                    "python",
                    f"{error}{advice}",
                    compiled if is_ours else None,
                )
    backend = "compiled" if backend == "auto" else backend
    return RunPlan(
        env, observations, actions, use_action_mask, backend, reason, compiled, recorders
    )


def thread_count(threads: Any) -> int:
    """Return the threads asked for, or else the cores that this process may use."""
    if threads is not None:
        return checks.count("threads", threads, most=4096)
    return usable_cores()


def _fitted(env: Any, space: Any, own: Space) -> Space:
    """Return the env's space. An MDP numbers its states and actions as the agent's table does."""
    if space is own.gym or (isinstance(env, MDP) and space == own.size):
        return own
    if own.gym is None and isinstance(env, CompiledEnv) and not own.like(space).is_pure:
        raise ValueError(f"this CompiledEnv needs an agent whose observation_space is {space}")
    theirs = own.like(space)
    if (reordered := own.reorders(theirs)) or not own.matches(theirs):
        raise ValueError(
            f"the env's {own.name}_space is {theirs.gym}, but the agent's is {own.gym}"
            + (", with the keys in another order" if reordered else "")
        )
    return theirs
