"""fastrl's actor-critic and DQN on CartPole, each fused with the env into one JAX scan.

The algorithms and options are fastrl's. For speed, updates sit outside the inner scan of steps, so
there is no branch; a round's random numbers are drawn at once; the replay buffer is one array,
written once a round; and the state is donated, so that it is updated in place.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

TIME_LIMIT, REACH = 500, 10.0


def physics(state, action):
    _, speed, theta, spin = state
    sine, cosine = jnp.sin(theta), jnp.cos(theta)
    push = (20.0 * action - 10.0 + 0.05 * spin**2 * sine) / 1.1
    turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    state = state + 0.02 * jnp.stack([speed, push - 0.05 * turning * cosine / 1.1, spin, turning])
    return state, (abs(state[0]) > 2.4) | (abs(state[2]) > jnp.pi / 15)


def new_network(key, hidden, output_gain, gain, n_outputs=2):
    widths, layers = (4, *hidden, n_outputs), []
    for index, key_of_layer in enumerate(jax.random.split(key, len(widths) - 1)):
        shape = widths[index : index + 2]
        reach = (output_gain if index == len(hidden) else gain) * (3 / shape[0]) ** 0.5
        weights = jax.random.uniform(key_of_layer, shape, minval=-reach, maxval=reach)
        layers.append((weights, jnp.zeros(shape[1])))
    return layers, jax.tree.map(jnp.zeros_like, layers), jax.tree.map(jnp.zeros_like, layers)


def forward(layers, inputs, activation):
    for weights, biases in layers[:-1]:
        inputs = activation(inputs @ weights + biases)
    outputs = inputs @ layers[-1][0] + layers[-1][1]
    if outputs.shape[-1] == 2:
        return outputs
    gap = 0.05 * (outputs[..., 1] - outputs[..., 0])  # a dueling head
    return jnp.stack([outputs[..., 2] - gap, outputs[..., 2] + gap], axis=-1)


def adam(network, loss, time, rate):
    layers, means, squares = network
    gradient = jax.grad(loss)(layers)
    means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, gradient)
    squares = jax.tree.map(lambda old, slope: 0.999 * old + 0.001 * slope**2, squares, gradient)
    root = jnp.sqrt(1 - 0.999**time)
    size = rate * root / (1 - 0.9**time)

    def step(value, mean, square):
        return value - size * mean / (jnp.sqrt(square) + 1e-8 * root)

    return jax.tree.map(step, layers, means, squares), means, squares


def linear(schedule, steps):
    share = jnp.minimum(steps / schedule.steps, 1.0)
    return schedule.start + (schedule.end - schedule.start) * share


def new_moments():
    """Return the count, the mean and variance of the states, and the count of endings."""
    return jnp.float32(0), jnp.zeros(4), jnp.zeros(4), jnp.float32(0)


def note(moments, states, ended):
    count, mean, variance, endings = moments
    share, gap = len(states) / (count + len(states)), states.mean(0) - mean
    variance += share * (states.var(0) - variance) + share * (1 - share) * gap**2
    return count + len(states), mean + share * gap, variance, endings + ended.sum()


def scaled(moments, states):
    scale = lax.rsqrt(jnp.where(moments[2] > 0, moments[2], 1.0))
    return jnp.clip((states - moments[1]) * scale, -REACH, REACH)


def scaled_reward(moments, gamma):
    """Every reward is 1, so this is also their root mean square."""
    return jnp.sqrt(1 - gamma * (1 - (moments[3] + 1) / (moments[0] + 1)))


def chosen(values, actions):
    return jnp.where(actions == 1, values[:, 1], values[:, 0])


def starts(key, *shape):
    return jax.random.uniform(key, (*shape, 4), minval=-0.05, maxval=0.05)


class Fused:
    """`advance(steps)` trains in whole rounds of `round_size` steps, as one compiled call."""

    def __init__(self, options):
        self.options, self.gamma = options, options["gamma"]
        relu = options["activation"] == "relu"
        self.forward = partial(forward, activation=jax.nn.relu if relu else jnp.tanh)
        self.new_network = partial(
            new_network, hidden=options["hidden"], gain=2**0.5 if relu else 1
        )
        self.scan = jax.jit(
            lambda state, rounds: lax.scan(self.round, state, length=rounds)[0],
            static_argnums=1,
            donate_argnums=0,
        )
        self.greedy = jax.jit(
            lambda layers, moments, states: self.forward(layers, scaled(moments, states)).argmax(-1)
        )

    def advance(self, steps):
        self.state = jax.block_until_ready(self.scan(self.state, steps // self.round_size))

    def predict(self, observations):
        return jax.device_get(self.greedy(self.state[0][0], self.state[2], observations))


class ActorCritic(Fused):
    def start(self, seed):
        self.round_size = self.options["batch_size"] * self.options["critic_updates"]
        key, *keys = jax.random.split(jax.random.key(seed), 4)
        actor = self.new_network(keys[0], output_gain=0.01)
        critic = self.new_network(keys[1], output_gain=0.1)
        self.state = (
            actor,
            critic,
            new_moments(),
            (starts(keys[2]), jnp.int32(0), jnp.int32(0)),
            key,
        )

    def round(self, state, _):
        actor, critic, moments, episode, key = state
        options, size = self.options, self.options["batch_size"]
        key, *keys = jax.random.split(key, 3)
        shape = options["critic_updates"], size
        draws = jax.random.logistic(keys[0], (*shape, 2)), starts(keys[1], *shape)

        def step(moments, episode, draws):
            (before, action, age), (noise, start) = episode, draws
            after, fallen = physics(before, action)
            ended = fallen | (age + 1 == TIME_LIMIT)
            # One pass chooses for both the next state and the next start.
            logits = self.forward(actor[0], scaled(moments, jnp.stack([after, start])))
            actions = (logits[:, 1] - logits[:, 0] > noise).astype(jnp.int32)
            episode = (
                jnp.where(ended, start, after),
                jnp.where(ended, actions[1], actions[0]),
                jnp.where(ended, 0, age + 1),
            )
            flags = jnp.stack([action, actions[0], fallen, ended]).astype(jnp.float32)
            return episode, jnp.concatenate([before, after, flags])

        def criticise(carry, draws):
            critic, moments, episode = carry
            episode, rows = lax.scan(partial(step, moments), episode, draws)
            moments = note(moments, rows[:, :4], rows[:, 11])
            future = chosen(self.forward(critic[0], scaled(moments, rows[:, 4:8])), rows[:, 9])
            target = scaled_reward(moments, self.gamma) + self.gamma * future * (1 - rows[:, 10])

            def loss(layers):
                values = chosen(self.forward(layers, scaled(moments, rows[:, :4])), rows[:, 8])
                return 0.5 * jnp.mean((values - target) ** 2)

            rate = linear(options["learning_rate"], moments[0])
            return (adam(critic, loss, moments[0] / size, rate), moments, episode), rows[:, :4]

        (critic, moments, episode), states = lax.scan(criticise, (critic, moments, episode), draws)
        inputs = scaled(moments, states.reshape(-1, 4))
        values = self.forward(critic[0], inputs)
        entropy = linear(options["entropy"], moments[0]) * scaled_reward(moments, self.gamma)

        def loss(layers):
            logs = jax.nn.log_softmax(self.forward(layers, inputs))
            return -jnp.mean(jnp.sum(jnp.exp(logs) * (values - entropy * logs), axis=1))

        rate = linear(options["actor_learning_rate"], moments[0])
        actor = adam(actor, loss, moments[0] / self.round_size, rate)
        return (actor, critic, moments, episode, key), None


class DQN(Fused):
    """A round runs from one copy to the target network to the next."""

    def start(self, seed):
        self.round_size = self.options["update_every"] * self.options["target_sync"]
        key, *keys = jax.random.split(jax.random.key(seed), 3)
        network = self.new_network(keys[0], output_gain=0.1, n_outputs=2 + self.options["dueling"])
        buffer = jnp.zeros((self.options["buffer_size"], 10))
        self.state = network, buffer, new_moments(), (starts(keys[1]), jnp.int32(0)), key

    def round(self, state, _):
        *carry, key = state
        options, target_layers = self.options, carry[0][0]
        key, *keys = jax.random.split(key, 4)
        shape = n_updates, period = options["target_sync"], options["update_every"]
        picks = jax.random.uniform(keys[2], (n_updates, options["batch_size"]))
        draws = (jax.random.uniform(keys[0], shape), starts(keys[1], *shape)), picks

        def step(layers, moments, episode, draws):
            (before, age), (draw, start) = episode, draws
            values = self.forward(layers, scaled(moments, before))
            epsilon = linear(options["epsilon"], moments[0])
            action = jnp.where(draw < epsilon, draw < epsilon / 2, values[1] > values[0])
            after, fallen = physics(before, action)
            ended = fallen | (age + 1 == TIME_LIMIT)
            row = jnp.concatenate([before, after, jnp.stack([action, fallen]).astype(jnp.float32)])
            return (jnp.where(ended, start, after), jnp.where(ended, 0, age + 1)), (row, ended)

        def update(carry, draws):
            network, buffer, moments, episode = carry
            episode, (new, ended) = lax.scan(partial(step, network[0], moments), episode, draws[0])
            place = moments[0].astype(jnp.int32) % len(buffer)
            buffer = lax.dynamic_update_slice(buffer, new, (place, 0))
            moments = note(moments, new[:, :4], ended)
            rows = buffer[(draws[1] * jnp.minimum(moments[0], len(buffer))).astype(jnp.int32)]
            future = self.forward(target_layers, scaled(moments, rows[:, 4:8])).max(axis=1)
            target = scaled_reward(moments, self.gamma) + self.gamma * future * (1 - rows[:, 9])

            def loss(layers):
                values = chosen(self.forward(layers, scaled(moments, rows[:, :4])), rows[:, 8])
                return 0.5 * jnp.mean((values - target) ** 2)

            warm = moments[0] >= options["warmup"]
            rate = linear(options["learning_rate"], moments[0]) * warm
            return (adam(network, loss, moments[0] / period, rate), buffer, moments, episode), None

        return (*lax.scan(update, tuple(carry), draws)[0], key), None
