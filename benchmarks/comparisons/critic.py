"""`SarsaCritic` beside the same critic in JAX: tanh layers, float32 and plain SGD."""

import timeit
from functools import partial

import gymnasium as gym
import numpy as np

from fastrl import SarsaCritic

from ..neural import balance, random_batch
from ..rivals.workloads import GAMMA

WIDTHS, BATCHES = (32, 64, 128, 256), (1, 16, 64, 256)
# Hidden layers and a batch that fill no whole vector or tile, or that outgrow the cache.
ODD_SHAPES = (
    ((160, 96), 200),
    ((100, 100), 50),
    ((37, 19), 7),
    ((129, 65, 33), 127),
    ((301, 203), 1),
    ((301, 203), 5),
    ((301, 203), 333),
    ((512, 512), 1000),
)
RATE = 1e-3


def best(function):
    """Return the least of five timings, after a call that compiles."""
    function()
    return min(timeit.repeat(function, number=1, repeat=5))


def pair(hidden):
    """Return a critic, and a copy of its parameters for JAX."""
    import jax.numpy as jnp

    critic = SarsaCritic(4, 2, hidden, "tanh", RATE, GAMMA, "sgd", seed=0)
    layers = zip(critic.weights, critic.biases, strict=True)
    return critic, [(jnp.array(weights), jnp.array(biases)) for weights, biases in layers]


def update_seconds(hidden, size):
    """Return each side's seconds for an update. JAX keeps its batch on the device, and is waited
    for only at the end of a run of updates.
    """
    import jax

    from ..rivals import jax_critic

    critic, layers = pair(hidden)
    batch = random_batch(size)
    on_device, rate = jax.device_put(batch), jax.device_put(np.float32(RATE))
    count = min(1000, 2 + 10**8 // ((size + 4) * max(hidden) ** 2))

    def ours():
        for _ in range(count):
            critic.update(*batch)

    def theirs():
        nonlocal layers
        for _ in range(count):
            layers = jax_critic.update(layers, on_device, rate)
        jax.block_until_ready(layers)

    seconds = best(ours) / count, best(theirs) / count
    np.testing.assert_allclose(critic.weights[1], layers[1][0], atol=1e-3)
    return seconds


def fused_seconds(width):
    """Return each side's seconds for one transition. fastrl also steps CartPole and the policy."""
    import jax

    from ..rivals import jax_critic

    critic, layers = pair((width, width))
    steps = 10**8 // (width**2 + 2000)
    batches = jax.device_put(tuple(column[:, None] for column in random_batch(steps)))
    ours = best(partial(critic.learn, gym.make("CartPole-v1"), balance, steps, backend="compiled"))
    theirs = best(lambda: jax.block_until_ready(jax_critic.update_many(layers, batches, RATE)))
    return ours / steps, theirs / steps


def compare():
    """Yield (label, fastrl's seconds, JAX's seconds) for an update."""
    even = [((width, width), size) for width in WIDTHS for size in BATCHES]
    for hidden, size in *even, *ODD_SHAPES:
        yield f"critic.update, layers {hidden}, batch of {size}", *update_seconds(hidden, size)
    for width in WIDTHS:
        yield f"critic.learn, {width} units (JAX update_many)", *fused_seconds(width)
