from libc.stdint cimport uint64_t

from fastrl.embedding._stepper cimport Decoder
from fastrl.recording._codec cimport Codec
from fastrl.recording._snapshot cimport Snapshots


cdef class Step:
    cdef readonly list events, drawn, inputs, outputs, suspects
    cdef readonly set touched
    cdef readonly object python_reason, reward
    cdef readonly bytes state, label, mask
    cdef readonly tuple updates
    cdef readonly bint terminated, truncated


cdef class Player:
    cdef readonly object env
    cdef readonly Snapshots snapshots
    cdef readonly Codec labels
    cdef readonly Py_ssize_t n_actions
    cdef public bint symbolic
    cdef Decoder decoder
    cdef object files, observation, reward
    cdef bytes mask
    cdef bint masked, terminated, truncated

    cdef int call(self, Py_ssize_t action) except -1
    cpdef advance(self, Py_ssize_t action, uint64_t position, list script=*)
    cpdef list registers(self)
