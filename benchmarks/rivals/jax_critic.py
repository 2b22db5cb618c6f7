"""A SARSA critic as a practised JAX user writes it: tanh layers, autodiff, plain SGD."""

import jax
import jax.numpy as jnp

from .workloads import GAMMA


def predict(layers, states):
    """Return one value per action; `layers` is a list of (weights, biases)."""
    for weights, biases in layers[:-1]:
        states = jnp.tanh(states @ weights + biases)
    return states @ layers[-1][0] + layers[-1][1]


def _loss(layers, states, actions, rewards, next_states, next_actions, terminated):
    rows = jnp.arange(len(actions))
    future = jax.lax.stop_gradient(predict(layers, next_states)[rows, next_actions])
    target = rewards + GAMMA * jnp.where(terminated, 0.0, future)
    return 0.5 * jnp.mean((predict(layers, states)[rows, actions] - target) ** 2)


@jax.jit
def update(layers, batch, learning_rate):
    """Take one semi-gradient step on a batch."""
    gradient = jax.grad(_loss)(layers, *batch)
    return jax.tree.map(lambda value, slope: value - learning_rate * slope, layers, gradient)


@jax.jit
def update_many(layers, batches, learning_rate):
    """Take one step for each batch along the leading axis, in a single compiled scan."""
    return jax.lax.scan(
        lambda now, batch: (update(now, batch, learning_rate), None), layers, batches
    )[0]
