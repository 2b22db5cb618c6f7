from libc.stdint cimport int64_t, uint64_t

ctypedef uint64_t (*bits_t)(uint64_t, int64_t) noexcept nogil

cpdef enum Event:
    EVEN
    CUTS
    TEST
    VALUE


cdef class Trace:
    cdef bits_t bits_at
    cdef uint64_t position
    cdef readonly Py_ssize_t n_draws
    cdef unsigned long thread
    cdef readonly bint recording
    cdef public bint symbolic
    cdef list script
    cdef readonly list events, drawn
    cdef readonly set touched
    cdef dict known
    cdef readonly object python_reason
    cdef public object failure, files
    cdef object outer_frame

    cdef void start(self, uint64_t position, list script, bint recording, bint symbolic)
    cdef uint64_t next_bits(self) except? 0
    cdef int note_draw(self, Event kind, Py_ssize_t draw, argument, Py_ssize_t child) except -1
    cpdef Py_ssize_t split(self, Py_ssize_t draw, int64_t bits, bytes cuts) except -1
    cpdef note_python(self, str cause)


cdef class Placeholder:
    cdef public object value


cdef class Absent(Placeholder):
    cdef public object slot, length


cdef Trace the_trace()
