"""Reading a user's observations into numbers, fast enough to do at every step."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport isfinite
from libc.stdint cimport int64_t, uint64_t

import numpy as np

from fastrl.problems import checks

cnp.import_array()

cdef Py_ssize_t ONE = -1  # in place of a count: a single value, with no batch axis


cdef class Node:
    """The shape of a space's values. `read` flattens one, or a batch, to `width` numbers each."""

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        raise NotImplementedError


cdef class Leaf(Node):
    cdef tuple shape
    cdef int ndim

    def __init__(self, tuple shape):
        self.shape, self.ndim, self.width = shape, len(shape), np.prod(shape, dtype=int)

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        cdef Py_ssize_t row, index, step = 0
        cdef const double *source
        if count == ONE and self.ndim == 0 and type(value) is not cnp.ndarray:
            out[0] = PyFloat_AsDouble(value)
            return 0
        if count == ONE and self.read_directly(value, out):
            return 0
        array = np.asarray(checks.numeric("it", value), np.float64, order="C")
        if count != ONE and array.shape == (count, *self.shape):
            step = self.width
        elif array.shape != self.shape:
            wanted = self.shape if count == ONE else (count, *self.shape)
            raise ValueError(f"expected shape {wanted}, got {array.shape}")
        source = <const double *> cnp.PyArray_DATA(array)
        for row in range(1 if count == ONE else count):
            for index in range(self.width):
                out[row * stride + index] = source[row * step + index]
        return 0

    cdef bint read_directly(self, value, double *out) except -1:
        """Copy the arrays that envs really return, without calling NumPy."""
        cdef Py_ssize_t index
        if type(value) is not cnp.ndarray:
            return False
        cdef cnp.ndarray array = <cnp.ndarray> value
        if array.ndim != self.ndim or not cnp.PyArray_ISCARRAY_RO(array):
            return False
        for index in range(self.ndim):
            if array.shape[index] != <Py_ssize_t> self.shape[index]:
                return False
        cdef int kind = cnp.PyArray_TYPE(array)
        for index in range(self.width):
            if kind == cnp.NPY_FLOAT32:
                out[index] = (<float *> array.data)[index]
            elif kind == cnp.NPY_FLOAT64:
                out[index] = (<double *> array.data)[index]
            elif kind == cnp.NPY_INT64:
                out[index] = (<int64_t *> array.data)[index]
            elif kind == cnp.NPY_INT32:
                out[index] = (<cnp.int32_t *> array.data)[index]
            elif kind == cnp.NPY_INT16:
                out[index] = (<cnp.int16_t *> array.data)[index]
            elif kind == cnp.NPY_INT8:
                out[index] = (<cnp.int8_t *> array.data)[index]
            elif kind == cnp.NPY_UINT8 or kind == cnp.NPY_BOOL:
                out[index] = (<cnp.uint8_t *> array.data)[index]
            else:
                return False
        return True


cdef class Branch(Node):
    cdef tuple keys, children

    def __init__(self, tuple keys, tuple children):
        self.keys, self.children = keys, children
        self.width = sum([child.width for child in children])

    cdef int read(self, value, double *out, Py_ssize_t count, Py_ssize_t stride) except -1:
        cdef Py_ssize_t index
        cdef Node child
        if len(value) != len(self.keys):
            raise ValueError(f"expected {len(self.keys)} parts, got {len(value)}")
        for index in range(len(self.keys)):
            child = <Node> self.children[index]
            child.read(value[self.keys[index]], out, count, stride)
            out += child.width
        return 0


cdef class Reader:
    """Reads a value as a vector of finite numbers, or as the row that numbers it."""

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
            else:
                digit = values[index] - self._low[index]
                if not (0 <= digit < self._counts[index] and digit == <int64_t> digit):
                    return -1
                row = row * self._counts[index] + <int64_t> digit
        return row

    def read_batch(self, values, Py_ssize_t count):
        """Return `count` rows and their vectors, from a batch or from one value for all."""
        cdef Py_ssize_t index
        cdef cnp.ndarray rows = np.empty(count, np.int64)
        cdef cnp.ndarray vectors = np.empty((count, self.n_inputs))
        cdef double *vector = <double *> vectors.data
        try:
            self._root.read(values, vector, count, self.n_inputs)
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
