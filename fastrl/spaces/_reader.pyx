"""Reading a user's observations into numbers, fast enough to do at every step."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.sequence cimport PySequence_Check
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint64_t

import numpy as np

from fastrl._common import checks

cnp.import_array()

cdef Py_ssize_t ONE = -1  # in place of a count: a single value, with no batch axis


cdef class Node:
    """The shape of a space's values. `read` flattens one, or a batch, to `width` numbers each."""

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        raise NotImplementedError

    cdef Py_ssize_t batch_size(self, value) except -2:
        raise NotImplementedError


cdef class Leaf(Node):
    cdef tuple shape
    cdef int ndim

    def __init__(self, tuple shape):
        self.shape, self.ndim, self.width = shape, len(shape), np.prod(shape, dtype=int)

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        if self.ndim == 0 and count == ONE and type(value) is not cnp.ndarray:
            out[0] = PyFloat_AsDouble(value)
            return 0
        cdef cnp.ndarray array = _readable(value)
        cdef Py_ssize_t index, skipped = array.ndim - self.ndim
        cdef bint fits = skipped == 0 or (skipped == 1 and array.shape[0] == count)
        for index in range(self.ndim if fits else 0):
            fits &= array.shape[skipped + index] == <Py_ssize_t> self.shape[index]
        if not fits:
            wanted = self.shape if count == ONE else (count, *self.shape)
            raise ValueError(f"expected shape {wanted}, got {np.shape(array)}")

        cdef int kind = cnp.PyArray_TYPE(array)
        cdef Py_ssize_t row, at
        for row in range(1 if count == ONE else count):
            for index in range(self.width):
                at = row * skipped * self.width + index
                if kind == cnp.NPY_INT64:
                    out[row * stride + index] = (<int64_t *> array.data)[at]
                elif kind == cnp.NPY_FLOAT32:
                    out[row * stride + index] = (<float *> array.data)[at]
                else:
                    out[row * stride + index] = (<double *> array.data)[at]
        return 0

    cdef Py_ssize_t batch_size(self, value) except -2:
        if not (cnp.PyArray_Check(value) or PySequence_Check(value)):
            return ONE
        return len(value) if _depth(value) == self.ndim + 1 else ONE


cdef cnp.ndarray _readable(value):
    """Return a dense array of int64, float32 or float64."""
    if type(value) is not cnp.ndarray or cnp.PyArray_TYPE(value) > cnp.NPY_FLOAT64:
        value = checks.numeric("it", value)
    cdef int kind = cnp.PyArray_TYPE(value)
    kind = kind if kind in (cnp.NPY_INT64, cnp.NPY_FLOAT32) else cnp.NPY_FLOAT64
    return cnp.PyArray_FROM_OTF(value, kind, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST)


cdef int _depth(value) except -1:
    return cnp.PyArray_NDIM(value) if cnp.PyArray_Check(value) else np.ndim(value)


cdef class Branch(Node):
    cdef tuple keys, children

    def __init__(self, tuple keys, tuple children):
        self.keys, self.children = keys, children
        self.width = sum([child.width for child in children])

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        cdef Py_ssize_t index
        cdef Node child
        cdef bint square = count == len(self.keys) and count > 1 and self.keys[0] == 0
        if len(value) != len(self.keys):
            raise ValueError(f"expected {len(self.keys)} parts, got {len(value)}{_hint(count)}")
        if square and not isinstance(value, tuple) and self.batch_size(value) != ONE:
            raise ValueError(f"its rows could be observations or parts{_hint(count)}")
        for index in range(len(self.keys)):
            child = <Node> self.children[index]
            child.read(value[self.keys[index]], out, count, stride)
            out += child.width
        return 0

    cdef Py_ssize_t batch_size(self, value) except -2:
        return (<Node> self.children[0]).batch_size(value[self.keys[0]])


cdef str _hint(Py_ssize_t count):
    return "" if count == ONE else "; a batch is a tuple of arrays, one a part, or a list of tuples"


cdef bint _lists_wholes(Node root, values) except -1:
    """Tell a list of tuples or dicts from Gymnasium's batch, a tuple or dict of arrays."""
    if type(values) is not list or type(root) is not Branch or not values:
        return False
    return all([isinstance(value, (tuple, dict)) for value in values])


cdef class Reader:
    """Reads a value as a vector of finite numbers, or as the row that numbers it.

    In a vector, a number whose `counts` is not 0 must be one of so many whole ones from `low`.
    """

    is_pure = True  # what `read` gives depends on the space alone

    def __init__(self, Node root not None, low, counts, bint as_vector):
        self._root, self._low, self._counts = root, low, counts
        self.as_vector, self.n_inputs = as_vector, root.width
        self._single = not as_vector and isinstance(root, Leaf) and (<Leaf> root).ndim == 0

    cdef int64_t read(self, value, double *vector) except -1:
        """Return the row, or else 0 with the numbers in `vector`, which is always scratch."""
        cdef int overflow = 0
        cdef int64_t row
        if self._single and (type(value) is int or isinstance(value, cnp.integer)):
            row = <uint64_t> PyLong_AsLongLongAndOverflow(value, &overflow) - self._low[0]
            if 0 <= row < self._counts[0] and not overflow:
                return row
        try:
            self._root.read(value, vector, ONE, 0)
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            raise self.refusal(value, error) from None
        row = self._row(vector)
        if row < 0:
            raise self.refusal(value, None)
        return row

    cdef int64_t _row(self, const double *values) noexcept:
        cdef int64_t row = 0
        cdef Py_ssize_t index
        cdef double digit
        for index in range(self.n_inputs):
            if self.as_vector:
                if not isfinite(values[index]):
                    return -1
                if self._counts.shape[0] and self._counts[index]:
                    digit = values[index]
                    if not self._low[index] <= digit < self._low[index] + self._counts[index]:
                        return -1
                    if digit != <int64_t> digit:
                        return -1
            else:
                digit = values[index] - self._low[index]
                if not (0 <= digit < self._counts[index] and digit == <int64_t> digit):
                    return -1
                row = row * self._counts[index] + <int64_t> digit
        return row

    cpdef batch_size(self, values):
        """Return the length of a batch, or None for what looks like one value."""
        if _lists_wholes(self._root, values):
            return len(values)
        try:
            size = self._root.batch_size(values)
        except (TypeError, ValueError, LookupError):
            return None
        return None if size == ONE else size

    cpdef tuple read_batch(self, values, Py_ssize_t count):
        """Return `count` rows and their vectors, from a batch or from one value for all."""
        cdef Py_ssize_t index
        cdef cnp.npy_intp[2] shape = [count, self.n_inputs]
        cdef cnp.ndarray rows = cnp.PyArray_EMPTY(1, shape, cnp.NPY_INT64, 0)
        cdef cnp.ndarray vectors = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
        cdef double *vector = <double *> vectors.data
        try:
            if not _lists_wholes(self._root, values):
                self._root.read(values, vector, count, self.n_inputs)
            elif len(values) != count:
                raise ValueError(f"expected {count} of them, got {len(values)}")
            else:
                for index in range(count):
                    self._root.read(values[index], vector + index * self.n_inputs, ONE, 0)
        except (TypeError, ValueError, LookupError, OverflowError) as error:
            raise self.refusal(values, error) from None
        for index in range(count):
            (<int64_t *> rows.data)[index] = self._row(vector + index * self.n_inputs)
            if (<int64_t *> rows.data)[index] < 0:
                raise self.refusal(vectors[index].squeeze().tolist(), None, index)
        return rows, vectors

    def read_one(self, value):
        """Return a value's row and its vector."""
        cdef cnp.ndarray vector = np.empty(self.n_inputs)
        return self.read(value, <double *> vector.data), vector
