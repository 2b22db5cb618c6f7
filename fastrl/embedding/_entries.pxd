from libc.stdint cimport int64_t, uint8_t

# The C functions of `_core.entry.handle`: (handle, unused, agent, row, vector, ..., mask).
ctypedef int64_t (*act_t)(
    void *, void *, int64_t, int64_t, const double *, const uint8_t *) noexcept nogil
ctypedef int64_t (*observe_t)(
    void *, void *, int64_t, int64_t, const double *, double, int64_t, int64_t, const uint8_t *
) noexcept nogil
ctypedef int64_t (*interrupt_t)(void *, int64_t) noexcept nogil


cdef struct Functions:
    void *handle
    bint takes_vectors
    act_t act[2]  # without a mask, and with one
    observe_t observe[2]


cdef class Entries:
    cdef Functions functions
    cdef readonly object handle
    cdef object name, grown
    cdef Py_ssize_t n_actions
    cdef int64_t calls[2]  # of `act` and of `observe`, since the compiler was last told
    cdef bint in_capsule

    cdef int64_t act(self, int64_t agent, int64_t row, const double *vector,
                     const uint8_t *mask) except -1
    cdef int observe(self, int64_t agent, int64_t row, const double *vector, double reward,
                     bint terminated, bint truncated, const uint8_t *mask) except -1
    cpdef bind(self, handle)
    cpdef interrupt(self, int64_t agent)
    cdef inline bint is_due(self, bint observing) noexcept
    cpdef compile(self, bint masked, bint observing)
    cdef object read_mask(self, mask)
