"""The one training loop, for every algorithm, compiled environment and device."""

from fastrl._core.agent_state import AgentState
from fastrl._core.envs.base import Env
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import unlikely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, on_stack, window
from fastrl._core.learner import Learner
from fastrl._core.rollout import EpisodeStats, Rollout


class Run(Part):
    """Agents in an environment, for one call of `learn` or `evaluate`."""

    learner: Learner
    env: Env
    stats: EpisodeStats
    agent_states: Span
    rollouts: Span
    time_limit: int
    total_steps: int
    lanes: Const  # agents that take turns; 0 for all that `advance` is given
    on_copies: Const  # see `advance`

    def reset(self, agent: AgentState, rollout: Rollout, episodes: int) -> None:
        """Start an episode, unless the agent has had its `episodes`."""
        rollout.playing = rollout.episodes < episodes and not agent.fault
        if rollout.playing:
            rollout.state = self.learner.encode(agent, self.env.reset(agent, rollout))

    def move(self, agent: AgentState, rollout: Rollout) -> None:
        """Choose an action and take it."""
        action = self.learner.act(agent, rollout.state, self.env.mask(rollout))
        observation, rollout.reward, rollout.terminated = self.env.step(agent, rollout, action)
        rollout.state = self.learner.encode(agent, observation)

    def learn(self, agent: AgentState, rollout: Rollout, episodes: int) -> None:
        """Learn from the last move. If it ended the episode, count that and start the next."""
        age, reward, terminated = rollout.age + 1, rollout.reward, rollout.terminated
        truncated = age == self.time_limit
        mask = self.env.mask(rollout)
        self.learner.observe(agent, rollout.state, reward, terminated, truncated, mask)
        rollout.age, rollout.earned = age, rollout.earned + reward
        if unlikely(terminated | truncated):
            now = rollout.episodes + 1 if self.stats.by_episodes else rollout.steps + age
            self.stats.add_episode(agent.index, rollout, rollout.earned, age, now)
            rollout.cut += not terminated
            rollout.age, rollout.earned = 0, 0.0
            self.reset(agent, rollout, episodes)

    def take_turns(self, agent_states: Span, rollouts: Span, steps: int, episodes: int) -> int:
        """All move, then all learn, so that one agent's wait is another's time to work."""
        count = 1 if self.lanes == 1 else len(agent_states)
        for lane in range(count):
            self.wind_up(agent_states[lane], rollouts[lane], 0)
            if not rollouts[lane].playing:
                self.reset(agent_states[lane], rollouts[lane], episodes)

        playing = count
        while steps > 0 and playing:
            steps, playing = steps - 1, count
            for lane in range(count):
                if unlikely(not rollouts[lane].playing):
                    playing -= 1
                else:
                    self.move(agent_states[lane], rollouts[lane])
            for lane in range(count):
                if not unlikely(not rollouts[lane].playing):
                    self.learn(agent_states[lane], rollouts[lane], episodes)

        for lane in range(count):
            agent, rollout = agent_states[lane], rollouts[lane]
            self.wind_up(agent, rollout, self.total_steps)
            now = rollout.episodes if self.stats.by_episodes else rollout.steps + rollout.age
            self.stats.close_points(agent.index, rollout, now)
            if agent.fault:
                return agent.fault
        return playing

    def wind_up(self, agent: AgentState, rollout: Rollout, steps: int) -> None:
        """No episode outlives a call, so end the open one if the call is at that many `steps`."""
        if rollout.steps + rollout.age == steps:
            agent.awaiting_observe = False
            self.learner.interrupt(agent)


@rule
def advance(run: Run, worker: int, first: int, last: int, steps: int, episodes: int) -> int:
    """Give the agents `first` to `last` - 1 that many more `steps`, or until they have `episodes`.

    Return a fault, or else how many of them may not have their episodes yet.
    """
    playing = 0
    while first < last:
        count = run.lanes if 0 < run.lanes < last - first or run.lanes == 1 else last - first
        agent_states, rollouts = (
            window(run.agent_states, first, count),
            window(run.rollouts, first, count),
        )
        if run.on_copies:
            # No write to a table can alias these, so LLVM may keep their fields in registers.
            agent_states = window(on_stack(agent_states, run.lanes), 0, count)
            rollouts = window(on_stack(rollouts, run.lanes), 0, count)
            for lane in range(count):
                agent_states[lane], rollouts[lane] = (
                    run.agent_states[first + lane],
                    run.rollouts[first + lane],
                )
        for lane in range(count):
            run.learner.begin_chunk(agent_states[lane], worker * run.lanes + lane)
        left, result = steps, 1
        while left > 0 and result > 0:  # stopping at each point spares a test at every step
            stretch = run.stats.within_point(rollouts[0], left)
            left, result = left - stretch, run.take_turns(agent_states, rollouts, stretch, episodes)
        if run.on_copies:
            for lane in range(count):
                run.agent_states[first + lane], run.rollouts[first + lane] = (
                    agent_states[lane],
                    rollouts[lane],
                )
        if result < 0:
            return result
        playing, first = playing + result, first + count
    return playing
