"""Q-learning as a practised JAX user writes it: jit over scan over vmap, on CPU or GPU."""

from functools import partial

import jax
import jax.numpy as jnp

from .workloads import ALPHA, EPSILON, GAMMA, Model


@partial(jax.jit, static_argnums=(1, 2))
def _train(model, n_agents, steps):
    cumulative, next_state, reward, terminated, starts, time_limit = model
    n_states, n_actions = next_state.shape[:2]

    def step(q, state, age, draws):
        ties = jnp.cumsum(q[state] == q[state].max())
        greedy = jnp.argmax(ties > draws[1] * ties[-1])
        action = jnp.where(draws[0] < EPSILON, (draws[1] * n_actions).astype(int), greedy)
        k = jnp.sum(draws[2] >= cumulative[state, action])
        after, done = next_state[state, action, k], terminated[state, action, k]
        target = reward[state, action, k] + GAMMA * jnp.where(done, 0.0, q[after].max())
        q = q.at[state, action].add(ALPHA * (target - q[state, action]))
        over = done | (age + 1 == time_limit)
        start = starts[(draws[3] * len(starts)).astype(int)]
        return q, jnp.where(over, start, after), jnp.where(over, 0, age + 1)

    def step_all(carry, key):
        return jax.vmap(step)(*carry, jax.random.uniform(key, (n_agents, 4))), None

    first, rest = jax.random.split(jax.random.key(0))
    carry = (
        jnp.zeros((n_agents, n_states, n_actions)),
        jax.random.choice(first, starts, (n_agents,)),
        jnp.zeros(n_agents, int),
    )
    return jax.lax.scan(step_all, carry, jax.random.split(rest, steps))[0][0]


def train(model: Model, n_agents: int, steps: int) -> jax.Array:
    """Return the Q-tables of independent agents after `steps` steps each."""
    return _train(jax.device_put(model), n_agents, steps).block_until_ready()
