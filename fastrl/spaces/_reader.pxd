from libc.stdint cimport int64_t


cdef class Node:
    cdef readonly Py_ssize_t width
    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1
    cdef Py_ssize_t batch_size(self, value) except -2


cdef class Reader:
    cdef readonly bint as_vector
    cdef readonly Py_ssize_t n_inputs
    cdef Node _root
    cdef bint _single
    cdef const int64_t[::1] _low, _counts

    cdef int64_t read(self, value, double *vector) except -1
    cpdef batch_size(self, values)
    cpdef tuple read_batch(self, values, Py_ssize_t count)
    cdef int64_t _row(self, const double *values) noexcept
