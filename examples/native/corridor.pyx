"""A corridor with a reward at its right end, simulated in Cython without the GIL."""

from libc.stdint cimport int64_t

from fastrl.capsule cimport agent_from_capsule, fastrl_agent


def walk(capsule, int64_t steps):
    """Let agent 0 learn for so many steps, and return the episodes that it finished."""
    cdef fastrl_agent *agent = agent_from_capsule(capsule)
    cdef int64_t state = 0, episodes = 0, result = 0
    cdef bint arrived
    with nogil:
        while steps > 0 and result >= 0:
            result = agent.act(agent.context, 0, state, NULL)
            if result >= 0:
                state = state + 1 if result else max(state - 1, 0)
                arrived = state == agent.n_states - 1
                result = agent.observe(agent.context, 0, state, arrived, arrived, False, NULL)
                state, episodes, steps = 0 if arrived else state, episodes + arrived, steps - 1
    if result < 0:
        raise RuntimeError(f"fastrl refused a step with code {result}")
    return episodes
