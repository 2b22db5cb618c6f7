"""A Python function of the observation, as the C function that `_core.linear.functions` calls."""

cimport numpy as cnp
from libc.stdint cimport int64_t, intptr_t
from libc.string cimport memcpy

from fastrl._core.errors import held

cnp.import_array()

ctypedef struct Request:
    const double *numbers
    int64_t n_numbers
    void *values
    void *indices
    int64_t room


cdef class Caller:
    """What the function raises, Ctrl-C included, is kept in `errors.held` for its thread."""

    cdef object function, rebuild, convert, explain, error
    cdef bint gives_indices
    cdef readonly intptr_t address, explainer, context

    def __init__(self, function, rebuild, convert, explain, bint gives_indices):
        """`rebuild` makes an observation of an array of its numbers. `convert` makes a result into
        indices and values, either of which may be None. `explain` raises if a result is invalid.
        """
        self.function, self.rebuild, self.convert, self.explain = function, rebuild, convert, explain
        self.gives_indices = gives_indices
        self.address, self.explainer = <intptr_t> _call, <intptr_t> _explain
        self.context = <intptr_t> <void *> self

    cdef object result(self, const Request *request):
        cdef cnp.npy_intp size = request.n_numbers
        cdef cnp.ndarray numbers = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
        memcpy(numbers.data, request.numbers, 8 * size)
        return self.function(self.rebuild(numbers))

    cdef int64_t write(self, const Request *request) except -2:
        result = self.result(request)
        if self.gives_indices and _is_vector(result, cnp.NPY_INT64):
            return _copy(result, request.indices, request.room)
        indices, values = self.convert(result)
        if indices is not None and not _is_vector(indices, cnp.NPY_INT64):
            return -1
        if values is not None and not _is_vector(values, cnp.NPY_FLOAT64):
            return -1
        cdef int64_t count = 0
        if indices is not None:
            count = _copy(indices, request.indices, request.room)
        return count if values is None else _copy(values, request.values, request.room)


cdef inline bint _is_vector(value, int kind) noexcept:
    return (
        type(value) is cnp.ndarray
        and cnp.PyArray_TYPE(<cnp.ndarray> value) == kind
        and cnp.PyArray_NDIM(<cnp.ndarray> value) == 1
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray> value)
    )


cdef inline int64_t _copy(cnp.ndarray source, void *target, int64_t room) noexcept:
    if source.shape[0] > room:
        return -1
    memcpy(target, source.data, 8 * source.shape[0])
    return source.shape[0]


cdef double _call(void *caller, const Request *request) noexcept with gil:
    try:
        return (<Caller> caller).write(request)
    except BaseException as error:
        (<Caller> caller).error = error
        return -1


cdef double _explain(void *caller, const Request *request) noexcept with gil:
    try:
        held.error, (<Caller> caller).error = (<Caller> caller).error, None
        if held.error is None:
            (<Caller> caller).explain((<Caller> caller).result(request))
    except BaseException as error:
        held.error = error
    return 0
