"""Python values as bytes, such that equal values give equal bytes and shared parts stay shared."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.dict cimport PyDict_Next
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy

from fastrl.recording._trace cimport Absent, Placeholder

import collections

import numpy as np

from fastrl.recording import objects
from fastrl.recording.errors import cannot_hold
from fastrl.recording.placeholders import Symbol, Unknown, register

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void *data, cnp.dtype kind, PyObject *base)
    Py_ssize_t count_references "Py_REFCNT"(PyObject *value)

cdef enum:
    NONE, TRUE, FALSE, INT, FLOAT, STRING, TUPLE, CONSTANT, MEMO, LIST, DICT, INSTANCE, SCALAR
    ARRAY, FORTRAN_ARRAY, VIEW, RECIPE, NUMBER, ABSENT, LOG

MOST_REGISTERS = 16
cdef Py_ssize_t DEEPEST = 1000
cdef tuple REGISTER_TYPES = (int, float, np.int64, np.float64)
cdef tuple CONTAINERS = (list, dict, set, collections.deque, np.ndarray)
cdef object is_plain = objects.is_plain, slots_of = objects.slots_of, new = object.__new__


@cython.final
cdef class Slot:
    """An attribute of a class's instances, or with `dict` as the owner, a key that is a name.

    `varies_as` is None until it is seen to vary, and then "number", "container" or "other".
    It `is_misfit` once it has held what a register cannot stand for, such as a float32.
    """

    def __init__(self, owner, name, number):
        self.owner, self.name, self.number = owner, name, number
        self.label = f"[{name!r}]" if owner is dict else f"{owner.__name__}.{name}"
        self.absent, self.absent_length = Unknown(self), Unknown(self)

    @property
    def key(self):
        return self.owner, self.name

    def __str__(self):
        return self.label


cdef class Codec:
    """The `constants` are written by their numbers, so the bytes mean nothing to another codec.

    Unless `by_reference`, a value is copied whatever it shares, and a placeholder is read.
    """

    def __init__(self, bint by_reference=False):
        self.by_reference = by_reference
        self.constants, self.slots, self.newly_varying = [], [], []
        self.constant_ids, self.by_value, self.slots_by_owner = {}, {}, {}

    def __dealloc__(self):
        PyMem_Free(self.buffer)

    cpdef Slot slot(self, owner, str name):
        cdef dict named = self.slots_by_owner.get(owner)
        if named is None:
            named = self.slots_by_owner[owner] = {}
        found = named.get(name)
        if found is None:
            found = named[name] = Slot(owner, name, len(self.slots))
            self.slots.append(found)
            self.admit(found)
        return <Slot> found

    def admit(self, slot):
        """Give a new slot its role."""

    cpdef Py_ssize_t constant(self, value) except -1:
        """Write this very object by a number from now on, and return that."""
        number = self.constant_ids.setdefault(<intptr_t> <PyObject *> value, len(self.constants))
        if number == len(self.constants):
            self.constants.append(value)
        return number

    cpdef bytes encode(self, value):
        self.begin()
        self.write(value)
        return self.finish()

    def decode(self, bytes data):
        self.begin_reading(data, None, False)
        return self.read()

    # Writing.

    cdef void begin(self):
        self.size, self.depth, self.memo, self.made, self.current = 0, 0, {}, [], None
        self.in_recipe = False
        if self.by_reference:
            self.registers, self.register_slots, self.hidden_values = [], [], []

    cdef bytes finish(self):
        self.made = None
        return PyBytes_FromStringAndSize(<char *> self.buffer, self.size)

    cdef int put_bytes(self, const void *data, Py_ssize_t count) except -1:
        cdef void *larger
        if self.size + count > self.capacity:
            larger = PyMem_Realloc(self.buffer, 2 * (self.size + count) + 256)
            if larger == NULL:
                raise MemoryError
            self.buffer, self.capacity = <uint8_t *> larger, 2 * (self.size + count) + 256
        memcpy(self.buffer + self.size, data, count)
        self.size += count
        return 0

    cdef int put(self, uint64_t number) except -1:
        """Write seven bits a byte."""
        cdef uint8_t[10] digits
        cdef int count = 0
        if number < 128 and self.size < self.capacity:
            self.buffer[self.size] = number
            self.size += 1
            return 0
        while number >= 128:
            digits[count], number, count = number & 127 | 128, number >> 7, count + 1
        digits[count] = number
        return self.put_bytes(digits, count + 1)

    cdef Py_ssize_t interned(self, value) except -1:
        number = self.by_value.get(value)
        if number is None:
            number = self.by_value[value] = self.constant(value)
        return number

    cdef int write(self, value) except -1:
        cdef int overflow = 0
        cdef int64_t whole
        cdef double real
        cdef Py_ssize_t length
        cdef const char *text
        kind = type(value)
        if value is None or kind is bool:
            return self.put(NONE if value is None else TRUE if value is True else FALSE)
        if kind is int:
            whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if not overflow:
                self.put(INT)
                return self.put((<uint64_t> whole << 1) ^ <uint64_t> (whole >> 63))
        elif kind is float:
            real = value
            self.put(FLOAT)
            return self.put_bytes(&real, 8)
        elif kind is str:
            text = PyUnicode_AsUTF8AndSize(value, &length)
            self.put(STRING)
            self.put(length)
            return self.put_bytes(text, length)
        elif isinstance(value, Absent) and self.by_reference and (<Absent> value).length is None:
            self.put(ABSENT)
            return self.put(self.constant((<Absent> value).slot.absent))
        elif isinstance(value, Placeholder):
            return self.write(value.concrete())
        self.depth += 1
        if self.depth > DEEPEST:
            raise cannot_hold(self.current, f"it is nested more than {DEEPEST:,} deep")
        self.write_object(value)
        self.depth -= 1
        return 0

    cdef int write_object(self, value) except -1:
        cdef int64_t[4] scalar
        cdef Slot holder
        kind = type(value)
        if kind is tuple and len(<tuple> value) <= 16:
            self.put(TUPLE)
            return self.write_items(value)
        if isinstance(value, cnp.generic) and _is_small_scalar(value):
            self.put(SCALAR)
            self.put(self.interned(value.dtype))
            scalar[0] = scalar[1] = 0
            cnp.PyArray_ScalarAsCtype(value, scalar)
            return self.put_bytes(scalar, cnp.PyArray_DescrFromScalar(value).itemsize)

        address = <intptr_t> <PyObject *> value
        if (number := self.constant_ids.get(address)) is not None:
            self.put(CONSTANT)
            return self.put(number)
        if self.by_reference and (number := self.memo.get(address)) is not None:
            self.put(MEMO)
            return self.put(number)
        if kind is tuple:
            self.put(TUPLE)
            return self.write_items(value)
        if kind is cnp.ndarray and cnp.PyArray_TYPE(value) != cnp.NPY_OBJECT:
            return self.write_array(value)
        if kind is list:
            _remember(self, value)
            self.put(LIST)
            return self.write_items(value)
        if kind is dict:
            _remember(self, value)
            self.put(DICT)
            return self.write_entries(value, dict, 0)
        if is_plain(kind):
            _remember(self, value)
            self.put(INSTANCE)
            self.put(self.constant(kind))
            self.write_entries(getattr(value, "__dict__", {}), kind, 0)
            return self.write_items(objects.contents(value) if slots_of(kind) else ())
        if objects.holds_no_state(value):
            self.put(CONSTANT)
            if not objects.is_for_drawing(value):
                return self.put(self.constant(value))
            # A canvas that is made anew at each reset must not make a new state.
            if (place := (self.current, kind)) not in self.by_value:
                self.by_value[place] = len(self.constants)
                self.constants.append(value)
            return self.put(self.by_value[place])
        try:
            make, arguments, fill, parts = objects.recipe(value)
        except Exception as error:
            raise cannot_hold(self.current, f"it holds a {kind.__name__} ({error})") from None
        self.put(RECIPE)
        outer, self.in_recipe = self.in_recipe, True  # whose code would not take placeholders
        self.write_items((make, arguments, fill))
        _remember(self, value)
        self.write_items(parts)
        self.in_recipe = outer
        return 0

    cdef int write_array(self, value) except -1:
        cdef cnp.ndarray array = value, base
        cdef Py_ssize_t axis
        cdef bint fortran = array.ndim > 1 and cnp.PyArray_IS_F_CONTIGUOUS(array)
        cdef bint is_view = False
        if self.by_reference and not is_only_view(array) and type(value.base) is cnp.ndarray:
            base = value.base
            is_view = cnp.PyArray_ISONESEGMENT(base) and cnp.PyArray_SIZE(array) > 0
        fortran &= not cnp.PyArray_IS_C_CONTIGUOUS(array)
        self.put(VIEW if is_view else FORTRAN_ARRAY if fortran else ARRAY)
        self.put(self.interned(array.descr))
        self.put(array.ndim)
        for axis in range(array.ndim):
            self.put(array.shape[axis])
        if is_view:
            self.write_items((base, array.data - base.data, value.strides))
        else:
            if not (fortran or cnp.PyArray_IS_C_CONTIGUOUS(array)):
                array = cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
            self.put_bytes(array.data, cnp.PyArray_NBYTES(array))
        return _remember(self, value)

    cdef int write_items(self, items) except -1:
        self.put(len(items))
        for item in items:
            self.write(item)
        return 0

    cdef int write_entries(self, dict entries, owner, Py_ssize_t skipped) except -1:
        """Write a dict's entries, but for the first so many."""
        cdef Py_ssize_t position = 0
        cdef PyObject *key
        cdef PyObject *value
        cdef Slot slot
        self.put(len(entries) - skipped)
        while PyDict_Next(entries, &position, &key, &value):
            if skipped:
                skipped -= 1
            elif type(<object> key) is str and (owner is not dict or _is_name(self, <object> key)):
                slot = self.slot(owner, <str> key)
                self.put(slot.number + 1)
                self.write_slot(slot, <object> value)
            else:
                self.put(0)
                self.write(<object> key)
                self.write(<object> value)
        return 0

    cdef int write_slot(self, Slot slot, value) except -1:
        if self.in_recipe or not self.by_reference:
            return self.write(value)
        outer = self.current
        if outer is None or slot.owner is not dict:
            self.current = slot
        if slot.varies_as is None or slot.varies_as == "other":
            self.note_varying(slot, value)
        if slot.role == HIDDEN and (slot.write_only or _sort_of(value) != "other"):
            if not isinstance(value, Placeholder) and isinstance(value, CONTAINERS):
                self.hidden_values.append((slot, value))
            elif isinstance(value, Absent) and (<Absent> value).length is not None:
                value.concrete()  # two names for a log whose length matters
            self.write(slot.absent)
        elif slot.role == REGISTER and _fits_a_register(self, value):
            self.put(NUMBER)
            self.write_register(slot, value)
        elif slot.role == COUNTED and _fits_a_log(self, slot, value):
            if type(value) is list:
                self.hidden_values.append((slot, value))
            self.put(LOG)
            self.write_register(slot, len(value) if type(value) is list else value.length)
        else:
            if slot.role == REGISTER or slot.role == COUNTED:
                slot.is_misfit |= _sort_of(value) == slot.varies_as
            self.write(value)
        self.current = outer
        return 0

    cdef int write_register(self, Slot slot, value) except -1:
        number = (<Placeholder> value).value if isinstance(value, Placeholder) else value
        self.put(slot.number)
        self.put(REGISTER_TYPES.index(type(number)))
        self.registers.append(value)
        self.register_slots.append(slot)
        return 0

    cdef int note_varying(self, Slot slot, value) except -1:
        sort = _sort_of(value)
        if sort != slot.varies_as:
            slot.varies_as = sort
            self.newly_varying.append(slot)
        return 0

    # Reading.

    cdef void begin_reading(self, bytes data, list registers, bint symbolic):
        self.cursor, self.made = <const uint8_t *> <const char *> data, []
        self.given_registers, self.symbolic, self.register_slots = registers, symbolic, []

    cdef uint64_t take(self) noexcept:
        cdef uint64_t number = 0
        cdef int shift = 0
        while self.cursor[0] >= 128:
            number |= <uint64_t> (self.cursor[0] & 127) << shift
            self.cursor, shift = self.cursor + 1, shift + 7
        self.cursor += 1
        return number | <uint64_t> (self.cursor - 1)[0] << shift

    cdef object read(self):
        cdef int tag = self.take()
        cdef uint64_t number
        cdef double real
        cdef int64_t[4] scalar
        cdef cnp.dtype dtype
        if tag <= FALSE:
            return None if tag == NONE else tag == TRUE
        if tag == INT:
            number = self.take()
            return <int64_t> ((number >> 1) ^ -(number & 1))
        if tag == FLOAT:
            memcpy(&real, self.cursor, 8)
            self.cursor += 8
            return real
        if tag == STRING:
            number = self.take()
            self.cursor += number
            return PyUnicode_DecodeUTF8(<const char *> self.cursor - number, number, NULL)
        if tag == TUPLE:
            return self.read_items()
        if tag == CONSTANT or tag == ABSENT:
            return self.constants[self.take()]
        if tag == MEMO:
            return self.made[self.take()]
        if tag == SCALAR:
            dtype = self.constants[self.take()]
            memcpy(scalar, self.cursor, dtype.itemsize)
            self.cursor += dtype.itemsize
            return PyArray_Scalar(scalar, dtype, NULL)
        if tag == NUMBER:
            return self.read_register()
        if tag == LOG:
            length = self.read_register()
            return Unknown(self.register_slots[len(self.register_slots) - 1], length)
        if tag == LIST:
            self.made.append(value := [])
            value.extend(self.read_items())
        elif tag == DICT:
            self.made.append(value := {})
            self.read_entries(value)
        elif tag == INSTANCE:
            kind = self.constants[self.take()]
            self.made.append(value := kind() if kind is _NAMESPACE else new(kind))
            self.read_entries(getattr(value, "__dict__", {}))
            if parts := self.read_items():
                objects.refill(value, *parts)
        elif tag == RECIPE:
            make, arguments, fill = self.read_items()
            self.made.append(value := make(*arguments))
            parts = self.read_items()
            if fill is not None:
                fill(value, *parts)
        else:
            self.made.append(value := self.read_array(tag))
        return value

    cdef object read_array(self, int tag):
        cdef cnp.npy_intp[64] shape
        cdef cnp.dtype dtype = self.constants[self.take()]
        cdef int axis, ndim = self.take()
        for axis in range(ndim):
            shape[axis] = self.take()
        if tag == VIEW:
            sizes = [shape[axis] for axis in range(ndim)]
            base, offset, strides = self.read_items()
            return np.ndarray(sizes, dtype, base.ravel("K"), offset, strides)
        Py_INCREF(dtype)  # which NumPy takes over
        cdef cnp.ndarray array = _empty(ndim, shape, <PyObject *> dtype, tag == FORTRAN_ARRAY)
        memcpy(array.data, self.cursor, cnp.PyArray_NBYTES(array))
        self.cursor += cnp.PyArray_NBYTES(array)
        return array

    cdef tuple read_items(self):
        cdef Py_ssize_t index, count = self.take()
        cdef tuple items = PyTuple_New(count)
        for index in range(count):
            item = self.read()
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, index, item)
        return items

    cdef int read_entries(self, dict entries) except -1:
        cdef Py_ssize_t index, number
        for index in range(<Py_ssize_t> self.take()):
            number = self.take()
            key = (<Slot> self.slots[number - 1]).name if number else self.read()
            entries[key] = self.read()
        return 0

    cdef object read_register(self):
        cdef Py_ssize_t index = len(self.register_slots)
        self.register_slots.append(self.slots[self.take()])
        value = REGISTER_TYPES[self.take()](self.given_registers[index])
        return register(index, value) if self.symbolic else value


cdef extern from "numpy/arrayobject.h":
    """
    #define fastrl_empty(ndim, shape, kind, fortran) \\
        PyArray_Empty(ndim, shape, (PyArray_Descr *) (kind), fortran)
    """
    object _empty "fastrl_empty"(int ndim, cnp.npy_intp *shape, PyObject *kind, int fortran)

cdef object _NAMESPACE = objects.types.SimpleNamespace


cdef bint is_only_view(array) noexcept:
    """Say whether nothing else can reach an array's numbers through its base."""
    cdef PyObject *base = cnp.PyArray_BASE(array)
    return base == NULL or count_references(base) == 1


cdef inline int _remember(Codec codec, value) except -1:
    if codec.by_reference:
        codec.memo[<intptr_t> <PyObject *> value] = len(codec.made)
        codec.made.append(value)
    return 0


cdef inline bint _is_small_scalar(value) except -1:
    cdef int number = cnp.PyArray_DescrFromScalar(value).type_num
    return number <= cnp.NPY_DOUBLE


cdef inline bint _is_name(Codec codec, str key) except -1:
    """Keys that the env makes up as it goes must not each get a slot."""
    known = codec.slots_by_owner.get(dict)
    if known is not None and (key in <dict> known or len(<dict> known) >= 256):
        return key in <dict> known
    return key.isidentifier()


cdef str _sort_of(value):
    if isinstance(value, Placeholder):
        return "container" if isinstance(value, Absent) else "number"
    if type(value) is int or type(value) is float or isinstance(value, cnp.number):
        return "number"
    return "container" if isinstance(value, CONTAINERS) else "other"


cdef bint _fits_a_register(Codec codec, value) except -1:
    if len(codec.registers) == MOST_REGISTERS:
        return False
    if isinstance(value, Placeholder):
        return type(value) is Symbol
    kind = type(value)
    return kind is float or kind is np.float64 or (kind in REGISTER_TYPES and abs(value) < 2**52)


cdef bint _fits_a_log(Codec codec, Slot slot, value) except -1:
    if len(codec.registers) == MOST_REGISTERS:
        return False
    if isinstance(value, Absent):
        return (<Absent> value).slot is slot and (<Absent> value).length is not None
    return type(value) is list
