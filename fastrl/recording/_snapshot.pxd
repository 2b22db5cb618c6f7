from fastrl.recording._codec cimport Codec, Slot


cdef class Item:
    cdef readonly object target
    cdef readonly Slot slot
    cdef int kind
    cdef object owner, saved
    cdef list keys, key_slots
    cdef Py_ssize_t number, cost
    cdef bint hot, always_written

    cdef int save(self, Codec codec) except -1
    cdef bint differs(self) except -1
    cdef Py_ssize_t kept_keys(self) noexcept
    cdef int reset(self) except -1


cdef class Snapshots(Codec):
    cdef readonly list items, code
    cdef list hot, cold
    cdef dict homes, item_of
    cdef set shared, owners
    cdef Py_ssize_t cold_cost, unchecked, captures_a_check
    cdef bint played, played_long
    cdef object role_of

    cpdef bytes capture(self)
    cpdef restore(self, bytes data, list registers, bint symbolic, bint for_long=*)
    cdef int after_play(self) except -1
    cpdef check_constants(self)
    cdef int write_change(self, Item item) except -1
    cdef int read_change(self, Item item) except -1
