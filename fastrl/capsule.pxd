# `agent.capsule` for Cython. fastrl.h documents every name; build with `fastrl.get_include()`.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint8_t


cdef extern from "fastrl.h" nogil:
    const char *FASTRL_CAPSULE_NAME

    enum:
        FASTRL_BAD_AGENT
        FASTRL_BAD_STATE
        FASTRL_BAD_REWARD
        FASTRL_EMPTY_MASK
        FASTRL_NO_ACTION
        FASTRL_NOT_FINITE
        FASTRL_WRONG_KIND
        FASTRL_FUNCTION_FAILED
        FASTRL_ILLEGAL_ACTION
        FASTRL_NOT_COVERED

    ctypedef struct fastrl_agent:
        void *context
        int64_t n_agents, n_states, n_inputs, n_actions
        int64_t (*act)(void *, int64_t, int64_t, const uint8_t *) noexcept nogil
        int64_t (*observe)(
            void *, int64_t, int64_t, double, int, int, const uint8_t *) noexcept nogil
        int64_t (*act_vector)(void *, int64_t, const double *, const uint8_t *) noexcept nogil
        int64_t (*observe_vector)(
            void *, int64_t, const double *, double, int, int, const uint8_t *) noexcept nogil


cdef inline fastrl_agent *agent_from_capsule(object capsule) except NULL:
    """Return the agent in a capsule, or raise if the capsule holds something else."""
    return <fastrl_agent *> PyCapsule_GetPointer(capsule, FASTRL_CAPSULE_NAME)
