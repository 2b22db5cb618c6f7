# Reading a batch's columns, of any number type and stride, a chunk at a time and without copies.

cimport numpy as cnp
from libc.stdint cimport int64_t

cdef enum:
    CHUNK = 1024

ctypedef fused number:
    cnp.int8_t
    cnp.int16_t
    cnp.int32_t
    cnp.int64_t
    cnp.uint8_t
    cnp.uint16_t
    cnp.uint32_t
    cnp.uint64_t
    float
    double

ctypedef fused wide:
    int64_t
    double
    cnp.uint8_t


cdef struct Column:
    char *data
    Py_ssize_t stride
    char kind  # as `dtype.kind`
    int size  # as `dtype.itemsize`
    double low, high  # inclusive


cdef inline bint _copy(const number *source, Column *column, Py_ssize_t count,
                       wide *out) noexcept nogil:
    cdef Py_ssize_t index, step = column.stride // <Py_ssize_t> sizeof(number)
    cdef double low = column.low, high = column.high, value
    cdef cnp.uint64_t top = 0 if wide is double else <cnp.uint64_t> high
    cdef bint valid = True
    for index in range(count):
        if wide is double or number is float or number is double:
            value = source[index * step]
            valid &= (value >= low) & (value <= high)
            if wide is double:
                out[index] = value
            else:
                out[index] = <wide> value if valid else 0
                valid &= out[index] == value
        else:
            out[index] = <wide> source[index * step]
            valid &= <cnp.uint64_t> <int64_t> source[index * step] <= top
    return valid


cdef inline bint read(Column *column, Py_ssize_t start, Py_ssize_t count, wide *out) noexcept nogil:
    """Copy values out, and say whether all are in range, and whole if `out` is of integers."""
    cdef char *data = column.data + start * column.stride
    cdef int size = column.size
    if column.kind == b"f":
        if size == 8:
            return _copy(<double *> data, column, count, out)
        return _copy(<float *> data, column, count, out)
    if column.kind == b"i":
        if size == 8:
            return _copy(<cnp.int64_t *> data, column, count, out)
        if size == 4:
            return _copy(<cnp.int32_t *> data, column, count, out)
        if size == 2:
            return _copy(<cnp.int16_t *> data, column, count, out)
        return _copy(<cnp.int8_t *> data, column, count, out)
    if size == 8:
        return _copy(<cnp.uint64_t *> data, column, count, out)
    if size == 4:
        return _copy(<cnp.uint32_t *> data, column, count, out)
    if size == 2:
        return _copy(<cnp.uint16_t *> data, column, count, out)
    return _copy(<cnp.uint8_t *> data, column, count, out)


cdef inline bint read_with_gaps(Column *column, Py_ssize_t start, Py_ssize_t count,
                                const cnp.uint8_t *ended, int64_t *out) noexcept nogil:
    """`read` a chunk of indices, with 0 in place of a NaN or a -1 in the rows that have `ended`."""
    cdef double values[CHUNK]
    cdef double value
    cdef Py_ssize_t index
    read(column, start, count, &values[0])
    for index in range(count):
        value = values[index]
        if ended[index] and (value != value or value == -1):
            value = 0
        if not (0 <= value <= column.high and value == <int64_t> value):
            return False
        out[index] = <int64_t> value
    return True


cdef inline bint view(Column *column, Py_ssize_t start, Py_ssize_t count, wide *buffer, void **out,
                      bint checking) noexcept nogil:
    """Like `read`, but a dense column of the right type is only checked, and not always that."""
    cdef const int64_t *words = <int64_t *> (column.data + start * column.stride)
    cdef int64_t signs = 0, top
    cdef Py_ssize_t index
    cdef bint valid
    cdef char kind = b"f" if wide is double else b"i" if wide is int64_t else b"b"
    if column.stride != sizeof(wide) or column.size != sizeof(wide) or column.kind != kind or (
            wide is double and column.low == 0):
        out[0] = buffer
        if column.stride:
            return read(column, start, count, buffer)
        valid = read(column, 0, 1, buffer)
        for index in range(0 if start else count):  # later chunks find it filled
            buffer[index] = buffer[0]
        return valid
    out[0] = <void *> words
    # These set the sign bit for a bad value by arithmetic, which every compiler vectorises.
    if checking and wide is int64_t:
        top = <int64_t> column.high
        for index in range(count):
            signs |= words[index] | <int64_t> (<cnp.uint64_t> top - <cnp.uint64_t> words[index])
    elif checking and wide is double:
        for index in range(count):
            signs |= <int64_t> ((<cnp.uint64_t> words[index] << 1 >> 1) + (<cnp.uint64_t> 1 << 52))
    return signs >= 0


cdef inline void write(Column *column, Py_ssize_t start, Py_ssize_t count,
                       const int64_t *values) noexcept nogil:
    """Store values that are known to fit a column of integers."""
    cdef Py_ssize_t index, stride = column.stride
    cdef char *data = column.data + start * stride
    cdef int size = column.size
    for index in range(count):
        if size == 8:
            (<cnp.uint64_t *> (data + index * stride))[0] = values[index]
        elif size == 4:
            (<cnp.uint32_t *> (data + index * stride))[0] = values[index]
        elif size == 2:
            (<cnp.uint16_t *> (data + index * stride))[0] = values[index]
        else:
            (<cnp.uint8_t *> (data + index * stride))[0] = values[index]
