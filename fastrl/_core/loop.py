"""The one training loop, for every algorithm, compiled environment and device."""

from fastrl._core.agent_state import Mind
from fastrl._core.envs.base import Env
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.intrinsics import rarely
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, on_stack, window
from fastrl._core.learner import Learner
from fastrl._core.rollout import Tally, Walker


class Run(Part):
    """Agents in an environment, for one call of `learn` or `evaluate`."""

    learner: Learner
    env: Env
    tally: Tally
    minds: Span
    walkers: Span
    time_limit: int
    total_steps: int
    lanes: Const  # agents that take turns; 0 for all that `advance` is given
    on_copies: Const  # see `advance`

    def reset(self, mind: Mind, walker: Walker, episodes: int) -> None:
        """Start an episode, unless the agent has had its `episodes`."""
        walker.playing = walker.episodes < episodes and not mind.fault
        if walker.playing:
            walker.state = self.learner.perceive(mind, self.env.reset(mind, walker))

    def move(self, mind: Mind, walker: Walker) -> None:
        """Choose an action and take it."""
        action = self.learner.act(mind, walker.state, self.env.mask(walker))
        observation, walker.reward, walker.terminated = self.env.step(mind, walker, action)
        walker.state = self.learner.perceive(mind, observation)

    def learn(self, mind: Mind, walker: Walker, episodes: int) -> None:
        """Learn from the last move. If it ended the episode, count that and start the next."""
        age, reward, terminated = walker.age + 1, walker.reward, walker.terminated
        truncated = age == self.time_limit
        mask = self.env.mask(walker)
        self.learner.observe(mind, walker.state, reward, terminated, truncated, mask)
        walker.age, walker.earned = age, walker.earned + reward
        if rarely(terminated | truncated):
            now = walker.episodes + 1 if self.tally.by_episodes else walker.steps + age
            self.tally.add_episode(mind.agent, walker, walker.earned, age, now)
            walker.cut += not terminated
            walker.age, walker.earned = 0, 0.0
            self.reset(mind, walker, episodes)

    def take_turns(self, minds: Span, walkers: Span, steps: int, episodes: int) -> int:
        """All move, then all learn, so that one agent's wait is another's time to work."""
        count = 1 if self.lanes == 1 else len(minds)
        for lane in range(count):
            self.wind_up(minds[lane], walkers[lane], 0)
            if not walkers[lane].playing:
                self.reset(minds[lane], walkers[lane], episodes)

        playing = count
        while steps > 0 and playing:
            steps, playing = steps - 1, count
            for lane in range(count):
                if rarely(not walkers[lane].playing):
                    playing -= 1
                else:
                    self.move(minds[lane], walkers[lane])
            for lane in range(count):
                if not rarely(not walkers[lane].playing):
                    self.learn(minds[lane], walkers[lane], episodes)

        for lane in range(count):
            mind, walker = minds[lane], walkers[lane]
            self.wind_up(mind, walker, self.total_steps)
            now = walker.episodes if self.tally.by_episodes else walker.steps + walker.age
            self.tally.close_points(mind.agent, walker, now)
            if mind.fault:
                return mind.fault
        return playing

    def wind_up(self, mind: Mind, walker: Walker, steps: int) -> None:
        """No episode outlives a call, so end the open one if the call is at that many `steps`."""
        if walker.steps + walker.age == steps:
            mind.waiting = False
            self.learner.interrupt(mind)


@rule
def advance(run: Run, worker: int, first: int, last: int, steps: int, episodes: int) -> int:
    """Give the agents `first` to `last` - 1 that many more `steps`, or until they have `episodes`.

    Return a fault, or else how many of them may not have their episodes yet.
    """
    playing = 0
    while first < last:
        count = run.lanes if 0 < run.lanes < last - first or run.lanes == 1 else last - first
        minds, walkers = window(run.minds, first, count), window(run.walkers, first, count)
        if run.on_copies:
            # No write to a table can alias these, so LLVM may keep their fields in registers.
            minds = window(on_stack(minds, run.lanes), 0, count)
            walkers = window(on_stack(walkers, run.lanes), 0, count)
            for lane in range(count):
                minds[lane], walkers[lane] = run.minds[first + lane], run.walkers[first + lane]
        for lane in range(count):
            run.learner.sit(minds[lane], worker * run.lanes + lane)
        left, result = steps, 1
        while left > 0 and result > 0:  # stopping at each point spares a test at every step
            stretch = run.tally.within_point(walkers[0], left)
            left, result = left - stretch, run.take_turns(minds, walkers, stretch, episodes)
        if run.on_copies:
            for lane in range(count):
                run.minds[first + lane], run.walkers[first + lane] = minds[lane], walkers[lane]
        if result < 0:
            return result
        playing, first = playing + result, first + count
    return playing
