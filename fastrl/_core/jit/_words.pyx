"""Reading a part's fields into words. In Python this would be half of a short call of `learn`."""

cimport numpy as cnp
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy

cnp.import_array()

cdef dict known_types = {}


def data_address(cnp.ndarray array not None):
    """Return `array.ctypes.data`, in a twentieth of the time."""
    return <intptr_t> array.data


def type_of(part, make):
    """Return the part's Numba type. `make(part)` works it out, for the first of its kind."""
    cdef list key = [type(part)]
    cdef dict values = part.__dict__
    cdef int flags = cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_WRITEABLE
    for name, is_const in (<dict> part._fields).items():
        value = values[name]
        if is_const:
            key.append(int(value))
        elif isinstance(value, cnp.ndarray):
            key.append(((<cnp.ndarray> value).descr, cnp.PyArray_FLAGS(value) & flags))
        elif value is None or isinstance(value, (int, float)):
            key.append(type(value))
        else:
            key.append(value._numba_type_.name)
    frozen = tuple(key)
    kind = known_types.get(frozen)
    if kind is None:
        kind = known_types[frozen] = make(part)
    return kind


def words_of(part, locate=None, nested=None):
    """Return its words. Any `locate` and `nested` give arrays' addresses and parts' words."""
    kind = part._numba_type_
    cdef cnp.npy_intp size = kind.size, at = 1, start
    cdef cnp.ndarray inner, block = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT64, 0)
    cdef int64_t *words = <int64_t *> block.data
    cdef dict values = part.__dict__
    cdef double number
    words[0] = kind.tag
    for name, is_const in (<dict> part._fields).items():
        value = values[name]
        if value is None:
            continue
        if isinstance(value, cnp.ndarray):
            words[at] = <intptr_t> (<cnp.ndarray> value).data if locate is None else locate(value)
            at += 1
            words[at] = cnp.PyArray_SIZE(value)
        elif is_const or isinstance(value, int):
            words[at] = int(value)
        elif isinstance(value, float):
            number = value
            memcpy(&words[at], &number, 8)
        else:
            inner = value._block if nested is None else nested(value)
            words[at] = start = kind.fields[name][0]
            memcpy(&words[start], inner.data, cnp.PyArray_NBYTES(inner))
        at += 1
    return block
