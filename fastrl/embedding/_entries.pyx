"""A handle's compiled functions, for callers in Cython and in C."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, intptr_t, uint8_t

from fastrl.embedding._results cimport one_mask
from fastrl.capsule cimport (
    FASTRL_BAD_REWARD,
    FASTRL_BAD_STATE,
    FASTRL_CAPSULE_NAME,
    FASTRL_WRONG_KIND,
    agent_from_capsule,
    fastrl_agent,
)

import numpy as np

from fastrl._core.agent_state import Fault
from fastrl._core.entry.handle import act_address, interrupt_address, observe_address
from fastrl._core.jit.compiler import specialising
from fastrl._core.observations import Vectors
from fastrl._core.errors import error_for
from fastrl._common import checks

cnp.import_array()

cdef int64_t CALLS_A_REVIEW = 2**18
cdef double SECONDS_A_CALL = 3e-8  # roughly, in general code

cdef int64_t TABLE_FULL = Fault.TABLE_FULL


cdef class Entries:
    """Each function is compiled when it is first needed. A refusal becomes an exception.

    When a sparse table is full, `grown` enlarges it and returns the handle to go on with.
    """

    def __init__(self, handle, name, grown=None):
        self.name, self.grown, self.n_actions = name, grown, handle.n_actions
        self.bind(handle)

    cpdef bind(self, handle):
        cdef void *address = <void *> <intptr_t> handle.address
        self.handle, self.functions.handle = handle, address
        self.functions.act[0] = self.functions.act[1] = NULL
        self.functions.observe[0] = self.functions.observe[1] = NULL
        self.functions.takes_vectors = isinstance(handle.observations, Vectors)

    cdef inline bint is_due(self, bint observing) noexcept:
        """Count a call, and say whether to ask again for code, which may be specialised by now."""
        self.calls[observing] += 1
        return self.calls[observing] > CALLS_A_REVIEW and not self.in_capsule

    cpdef compile(self, bint masked, bint observing):
        cdef intptr_t address
        seconds, self.calls[observing] = self.calls[observing] * SECONDS_A_CALL, 0
        if observing:
            address = observe_address(self.handle, masked, seconds)
            self.functions.observe[masked] = <observe_t> address
        else:
            address = act_address(self.handle, masked, seconds)
            self.functions.act[masked] = <act_t> address

    cdef int64_t act(self, int64_t agent, int64_t row, const double *vector,
                     const uint8_t *mask) except -1:
        if self.is_due(False) or self.functions.act[mask != NULL] == NULL:
            self.compile(mask != NULL, False)
        cdef int64_t action = _act(&self.functions, agent, row, vector, mask)
        if action < 0:
            if action == TABLE_FULL and self.grown is not None:
                self.bind(self.grown())
                return self.act(agent, row, vector, mask)
            raise error_for(action, self.name)
        return action

    cdef int observe(self, int64_t agent, int64_t row, const double *vector, double reward,
                     bint terminated, bint truncated, const uint8_t *mask) except -1:
        if self.is_due(True) or self.functions.observe[mask != NULL] == NULL:
            self.compile(mask != NULL, True)
        cdef int64_t fault = _observe(
            &self.functions, agent, row, vector, reward, terminated, truncated, mask)
        if fault:
            if fault == TABLE_FULL and self.grown is not None:
                self.bind(self.grown())
                return self.observe(agent, row, vector, reward, terminated, truncated, mask)
            raise error_for(fault, self.name, reward if fault == FASTRL_BAD_REWARD else None)
        return 0

    cpdef interrupt(self, int64_t agent):
        cdef intptr_t address = interrupt_address(self.handle)
        cdef int64_t fault = (<interrupt_t> address)(self.functions.handle, agent)
        if fault:
            raise error_for(fault, self.name)

    cdef object read_mask(self, mask):
        return one_mask(mask, self.n_actions)

    def capsule(self):
        """Return a capsule that holds a `fastrl_agent`, and keeps all it points to alive."""
        with specialising("always"):  # calls from C are not counted
            for masked in False, True:
                self.compile(masked, False)
                self.compile(masked, True)
        self.in_capsule = True
        observations = self.handle.observations
        cdef fastrl_agent filled = fastrl_agent(
            &self.functions,
            len(self.handle.agent_states),
            getattr(observations, "n_states", 0),
            getattr(observations, "n_inputs", 0),
            self.n_actions,
            _act_state,
            _observe_state,
            _act_vector,
            _observe_vector,
        )
        cdef fastrl_agent *agent = <fastrl_agent *> PyMem_Malloc(sizeof(fastrl_agent))
        if agent == NULL:
            raise MemoryError
        agent[0] = filled
        capsule = PyCapsule_New(agent, FASTRL_CAPSULE_NAME, _release)
        Py_INCREF(self)
        PyCapsule_SetContext(capsule, <void *> self)
        return capsule


cdef void _release(object capsule) noexcept:
    PyMem_Free(agent_from_capsule(capsule))
    Py_DECREF(<object> PyCapsule_GetContext(capsule))


cdef inline int64_t _act(Functions *functions, int64_t agent, int64_t row, const double *vector,
                         const uint8_t *mask) noexcept nogil:
    return functions.act[mask != NULL](functions.handle, NULL, agent, row, vector, mask)


cdef inline int64_t _observe(Functions *functions, int64_t agent, int64_t row,
                             const double *vector, double reward, int terminated, int truncated,
                             const uint8_t *mask) noexcept nogil:
    return functions.observe[mask != NULL](
        functions.handle, NULL, agent, row, vector, reward, terminated, truncated, mask)


cdef int64_t _act_state(void *context, int64_t agent, int64_t row,
                        const uint8_t *mask) noexcept nogil:
    if (<Functions *> context).takes_vectors:
        return FASTRL_WRONG_KIND
    return _act(<Functions *> context, agent, row, NULL, mask)


cdef int64_t _observe_state(void *context, int64_t agent, int64_t row, double reward,
                            int terminated, int truncated, const uint8_t *mask) noexcept nogil:
    if (<Functions *> context).takes_vectors:
        return FASTRL_WRONG_KIND
    return _observe(<Functions *> context, agent, row, NULL, reward, terminated, truncated, mask)


cdef inline int64_t _refuse_vector(void *context, const double *vector) noexcept nogil:
    if not (<Functions *> context).takes_vectors:
        return FASTRL_WRONG_KIND
    return FASTRL_BAD_STATE if vector == NULL else 0


cdef int64_t _act_vector(void *context, int64_t agent, const double *vector,
                         const uint8_t *mask) noexcept nogil:
    return _refuse_vector(context, vector) or _act(<Functions *> context, agent, 0, vector, mask)


cdef int64_t _observe_vector(void *context, int64_t agent, const double *vector, double reward,
                             int terminated, int truncated, const uint8_t *mask) noexcept nogil:
    return _refuse_vector(context, vector) or _observe(
        <Functions *> context, agent, 0, vector, reward, terminated, truncated, mask)
