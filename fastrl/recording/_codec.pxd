from libc.stdint cimport uint8_t, uint64_t

cpdef enum Role:
    STATE  # its value is in the snapshot
    VALUE  # likewise, though it may be the very object that the env began with
    REGISTER  # a number that the fused loop keeps
    COUNTED  # a log, of which the fused loop keeps the length
    HIDDEN  # nothing reads it, so it is not kept


cdef class Slot:
    cdef readonly object owner
    cdef readonly str name
    cdef readonly Py_ssize_t number
    cdef public Role role
    cdef public bint write_only, in_baseline, is_misfit
    cdef public object label, varies_as, absent, absent_length


cdef class Codec:
    cdef uint8_t *buffer
    cdef const uint8_t *cursor
    cdef Py_ssize_t size, capacity, depth
    cdef readonly list constants, slots, newly_varying, registers, register_slots, hidden_values
    cdef list made, given_registers
    cdef dict constant_ids, by_value, slots_by_owner, memo
    cdef bint by_reference, symbolic, in_recipe
    cdef Slot current

    cpdef Slot slot(self, owner, str name)
    cpdef Py_ssize_t constant(self, value) except -1
    cdef void begin(self)
    cdef bytes finish(self)
    cdef int put(self, uint64_t number) except -1
    cdef int put_bytes(self, const void *data, Py_ssize_t count) except -1
    cdef int write(self, value) except -1
    cdef int write_object(self, value) except -1
    cdef int write_array(self, value) except -1
    cdef int write_items(self, items) except -1
    cdef int write_entries(self, dict entries, owner, Py_ssize_t skipped) except -1
    cdef int write_slot(self, Slot slot, value) except -1
    cdef int write_register(self, Slot slot, value) except -1
    cdef int note_varying(self, Slot slot, value) except -1
    cdef Py_ssize_t interned(self, value) except -1
    cdef void begin_reading(self, bytes data, list registers, bint symbolic)
    cdef uint64_t take(self) noexcept
    cdef object read(self)
    cdef object read_array(self, int tag)
    cdef tuple read_items(self)
    cdef int read_entries(self, dict entries) except -1
    cdef object read_register(self)
    cpdef bytes encode(self, value)


cdef bint is_only_view(array) noexcept
