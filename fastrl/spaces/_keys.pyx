"""Reading observations that have no numeric form, by looking them up in a dict."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t

from fastrl.spaces._reader cimport Reader

import numpy as np

cnp.import_array()

cdef object ARRAY = np.ndarray
cdef int COPY = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST


cdef class KeyIds:
    """Numbers keys from `first`, in the order that they are added. Threads may share it."""

    cdef readonly dict ids
    cdef readonly list listed
    cdef int64_t first

    def __init__(self, int64_t first):
        self.ids, self.listed, self.first = {}, [], first

    def add(self, key):
        """Return a key's id, which is new if the key is."""
        found = self.ids.get(key)
        return self.append(key) if found is None else found

    cdef int64_t append(self, key) except -1:
        self.listed.append(key)
        return self.ids.setdefault(key, self.first + len(self.listed) - 1)


cdef class KeyReader(Reader):
    """Reads a value as the id of its key. Whole numbers below `n_own_ids` are their own ids."""

    cdef KeyIds _keys
    cdef int64_t _n_own_ids
    cdef bint _adds_unchecked

    def _look_in(self, KeyIds keys not None, int64_t n_own_ids, bint adds_unchecked):
        self._keys, self._n_own_ids, self._adds_unchecked = keys, n_own_ids, adds_unchecked

    cdef int64_t read(self, value, double *vector) except -1:
        cdef int overflow = 0
        cdef int64_t number
        if type(value) is int or isinstance(value, cnp.integer):
            number = PyLong_AsLongLongAndOverflow(value, &overflow)
            if 0 <= number < self._n_own_ids and not overflow:
                return number
        try:
            found = None if type(value) is list else self._keys.ids.get(key_of(value))
        except (TypeError, ValueError):
            found = None
        if found is not None:
            return found
        if self._adds_unchecked and _is_surely_a_key(value):
            return self._keys.append(value)
        return self._read_checked(value)


cdef bint _is_surely_a_key(value) except -1:
    if type(value) is not tuple:
        return type(value) is str
    for part in <tuple> value:
        if not _is_plain(part) or (type(part) is not int and part != part):
            return False
    return True


cpdef object key_of(value):
    """Return a hashable copy of a value. Equal arrays have equal keys, whatever their dtypes.

    A dict becomes `(dict, name, part, ...)`, and an array `(np.ndarray, shape, dtype, content)`.
    """
    if _is_plain(value):
        return value
    if isinstance(value, tuple):
        for part in value:
            if not _is_plain(part):
                return _parts_as_keys(value)
        return value
    if cnp.PyArray_Check(value):
        return _array_key(value)
    if isinstance(value, dict):
        parts = [dict]
        for name in _sorted(value):
            parts += key_of(name), key_of(value[name])
        return tuple(parts)
    if isinstance(value, list):
        return tuple([key_of(part) for part in value])
    if isinstance(value, set):
        return frozenset(value)
    return bytes(value) if isinstance(value, bytearray) else value


cdef inline bint _is_plain(value) noexcept:
    if type(value) is int or type(value) is str or type(value) is float or type(value) is bool:
        return True
    return isinstance(value, cnp.number)


cdef object _parts_as_keys(value):
    """Keep a tuple that needs no change, as it may be a named one."""
    cdef list parts = []
    cdef bint same = True
    for part in value:
        key = key_of(part)
        same &= key is part
        parts.append(key)
    return value if same else tuple(parts)


cdef list _sorted(names):
    try:
        return sorted(names)
    except TypeError:
        return sorted(names, key=repr)


cdef object _array_key(value):
    cdef int kind = cnp.PyArray_TYPE(value)
    cdef cnp.ndarray array
    if cnp.PyArray_NDIM(value) == 0:
        return key_of(value.item())
    if kind == cnp.NPY_UINT8:
        return ARRAY, value.shape, "u1", value.tobytes()
    if cnp.PyTypeNum_ISFLOAT(kind):
        array = cnp.PyArray_FROM_OTF(value, cnp.NPY_FLOAT64, COPY)
        if not _all_whole(<double *> array.data, cnp.PyArray_SIZE(array)):
            return ARRAY, value.shape, "<f8", (array + 0.0).tobytes()  # with no −0
    elif kind > cnp.NPY_ULONGLONG or (cnp.PyTypeNum_ISUNSIGNED(kind) and value.max(initial=0) >= 2**63):
        return ARRAY, value.shape, "O", key_of(value.ravel().tolist())
    array = cnp.PyArray_FROM_OTF(value, cnp.NPY_INT64, COPY)
    return _whole_key(array, value.shape)


cdef bint _all_whole(const double *values, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    cdef bint whole = True
    for index in range(count):
        if values[index] != values[index]:
            raise ValueError("a NaN equals nothing, so it cannot name a state")
        whole &= -9e18 < values[index] < 9e18 and values[index] == <int64_t> values[index]
    return whole


cdef tuple _whole_key(cnp.ndarray array, shape):
    """Boards and pictures take a byte a number."""
    cdef const int64_t *values = <int64_t *> array.data
    cdef Py_ssize_t index, count = cnp.PyArray_SIZE(array)
    cdef int64_t low = 0, high = 0
    for index in range(count):
        low, high = min(low, values[index]), max(high, values[index])
    if low < -128 or high > (127 if low < 0 else 255):
        return ARRAY, shape, "<i8", array.tobytes()
    content = PyBytes_FromStringAndSize(NULL, count)
    cdef char *narrow = PyBytes_AS_STRING(content)
    for index in range(count):
        narrow[index] = <char> values[index]
    return ARRAY, shape, "i1" if low < 0 else "u1", content
