"""Sutton and Barto's pseudocode in plain Python, on dense arrays and NumPy's own SFC64.

It shares with fastrl only the documented meaning of a random number, so that whole runs agree.
"""

import numpy as np


class Learner:
    def __init__(self, agent, shape, alpha=0.1, gamma=0.99, epsilon=0.1, **options):
        self.alpha, self.gamma, self.epsilon, self.options = alpha, gamma, epsilon, options
        self.q, self.other = np.zeros(shape), np.zeros(shape)
        self.model, self.masks, self.everything = {}, {}, np.ones(shape[1], bool)
        self.source, state = np.random.SFC64(), agent._agent_states[0]
        words = np.array([state[f"rng_{word}"] for word in ("a", "b", "c", "counter")])
        self.source.state = self.source.state | {"state": {"state": words}}

    def bits(self):
        return int(self.source.random_raw())

    def choose(self, values, mask, epsilon=None, bits=None):
        high, low = divmod(self.bits() if bits is None else bits, 2**32)
        candidates = np.flatnonzero(mask)
        if high >= int((self.epsilon if epsilon is None else epsilon) * 2**32):
            candidates = candidates[values[candidates] == values[candidates].max()]
        return int(candidates[low * len(candidates) // 2**32])

    def run(self, algorithm, env, episodes, seed=None):
        """Return the table, and each episode's return."""
        returns = []
        for episode in range(episodes):
            state, info = env.reset(seed=None if episode else seed)
            returns.append(0.0)

            def step(action):
                after, reward, terminated, truncated, info = env.step(action)
                returns[-1] += reward
                mask = info.get("action_mask", self.everything)
                return after, reward, terminated, terminated or truncated, mask

            getattr(self, algorithm)(step, state, info.get("action_mask", self.everything))
        return (self.q + self.other) / 2 if algorithm == "DoubleQLearning" else self.q, returns

    def move(self, q, state, action, reward, next_value):
        q[state, action] += self.alpha * (reward + self.gamma * next_value - q[state, action])

    def QLearning(self, step, state, mask, expected=False):
        over = False
        while not over:
            action = self.choose(self.q[state], mask)
            after, reward, terminated, over, mask = step(action)
            future = 0 if terminated else self.q[after, mask].max()
            if expected and not terminated:
                future = (1 - self.epsilon) * future + self.epsilon * self.q[after, mask].mean()
            self.move(self.q, state, action, reward, future)
            state = after

    def ExpectedSarsa(self, step, state, mask):
        self.QLearning(step, state, mask, expected=True)

    def first_action(self, state, mask):
        """A truncated episode's last choice stands if the next one starts in that state."""
        held_state, action = self.options.pop("held", (None, None))
        return action if held_state == state else self.choose(self.q[state], mask)

    def next_action(self, state, mask, terminated, over):
        action = None if terminated else self.choose(self.q[state], mask)
        if over and not terminated:
            self.options["held"] = state, action
        return action

    def Sarsa(self, step, state, mask):
        action, over = self.first_action(state, mask), False
        while not over:
            after, reward, terminated, over, mask = step(action)
            following = self.next_action(after, mask, terminated, over)
            self.move(self.q, state, action, reward, 0 if terminated else self.q[after, following])
            state, action = after, following

    def DoubleQLearning(self, step, state, mask):
        over = False
        while not over:
            action = self.choose(self.q[state] + self.other[state], mask)
            after, reward, terminated, over, mask = step(action)
            bits = self.bits()
            own, judge = (self.other, self.q) if bits >> 63 else (self.q, self.other)
            future = 0 if terminated else judge[after, self.choose(own[after], mask, 0, bits)]
            self.move(own, state, action, reward, future)
            state = after

    def spread(self, traces, state, action, target):
        accumulating = self.options.get("trace") == "accumulating"
        traces[state, action] = 1 + accumulating * traces[state, action]
        self.q += self.alpha * (target - self.q[state, action]) * traces
        traces *= self.gamma * self.options.get("lam", 0.9)

    def SarsaLambda(self, step, state, mask):
        action, over, traces = self.first_action(state, mask), False, np.zeros_like(self.q)
        while not over:
            after, reward, terminated, over, mask = step(action)
            following = self.next_action(after, mask, terminated, over)
            future = 0 if terminated else self.q[after, following]
            self.spread(traces, state, action, reward + self.gamma * future)
            state, action = after, following

    def QLambda(self, step, state, mask):
        over, traces, was_greedy = False, np.zeros_like(self.q), self.everything
        while not over:
            action = self.choose(self.q[state], mask)
            traces *= was_greedy[action]
            after, reward, terminated, over, mask = step(action)
            future = 0 if terminated else self.q[after, mask].max()
            was_greedy = self.q[after] == future
            self.spread(traces, state, action, reward + self.gamma * future)
            state = after

    def NStepSarsa(self, step, state, mask):
        n, pairs, rewards = self.options.get("n", 4), [(state, self.first_action(state, mask))], []
        end, time = np.inf, 0
        while time - n + 1 < end:
            if time < end:
                after, reward, terminated, over, mask = step(pairs[time][1])
                rewards.append(reward)
                pairs.append((after, self.next_action(after, mask, terminated, over)))
                end = time + 1 if over else end
            if (tau := time - n + 1) >= 0:
                last = min(tau + n, end)
                target = sum(self.gamma ** (k - tau) * rewards[k] for k in range(tau, last))
                if not (last == end and terminated):
                    target += self.gamma ** (last - tau) * self.q[pairs[last]]
                self.move(self.q, *pairs[tau], target, 0)
            time += 1

    def MonteCarlo(self, step, state, mask):
        pairs, rewards, over = [(state, self.first_action(state, mask))], [], False
        while not over:
            after, reward, terminated, over, mask = step(pairs[-1][1])
            rewards.append(reward)
            pairs.append((after, self.next_action(after, mask, terminated, over)))
        total = 0 if terminated else self.q[pairs[-1]]
        for time in reversed(range(len(rewards))):
            total = rewards[time] + self.gamma * total
            if pairs[time] not in pairs[:time]:
                self.move(self.q, *pairs[time], total, 0)

    def DynaQ(self, step, state, mask):
        over = False
        while not over:
            pair = state, self.choose(self.q[state], mask)
            state, reward, terminated, over, mask = step(pair[1])
            self.model[pair], self.masks[state] = (reward, state, terminated), mask
            for replay in range(1 + self.options.get("planning_steps", 10)):
                pair = list(self.model)[self.bits() * len(self.model) >> 64] if replay else pair
                reward, after, terminated = self.model[pair]
                future = 0 if terminated else self.q[after, self.masks[after]].max()
                self.move(self.q, *pair, reward, future)
