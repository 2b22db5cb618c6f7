"""Checking the arguments of a step that several agents take at once.

Each function returns a dense array. What already is one is checked in C, since a NumPy call costs
more than a small population's step. `checks` converts the rest, and words every error.
"""

cimport numpy as cnp
from libc.math cimport isfinite
from libc.stdint cimport int64_t

from fastrl.embedding._scalars cimport allows_any, is_flag_type, mask_row

import numpy as np

from fastrl._common import checks

cnp.import_array()


cpdef cnp.ndarray chosen(agents, Py_ssize_t n_agents):
    """Return the distinct indices that `agents=` names: None, an index, indices, or flags."""
    if agents is None:
        return cnp.PyArray_Arange(0, n_agents, 1, cnp.NPY_INT64)
    if _is_dense(agents, cnp.NPY_INT64, -1) and _ascend_below(agents, n_agents):
        return agents.copy()
    given = checks.numeric("agents", agents)
    if given.dtype == np.bool_:
        if given.shape != (n_agents,):
            raise ValueError(f"agents as flags must have shape ({n_agents},), got {given.shape}")
        return np.flatnonzero(given)
    if given.ndim > 1:
        raise ValueError(f"agents must be a list of indices, got shape {given.shape}")
    selected = np.array(checks.indices("agents", given, n_agents), ndmin=1)
    ordered = np.sort(selected)
    if not _ascend_below(ordered, n_agents):
        raise ValueError(f"agents names agent {ordered[np.diff(ordered).argmin()]} more than once")
    return selected


cdef bint _ascend_below(cnp.ndarray indices, int64_t limit) noexcept:
    cdef Py_ssize_t position
    cdef int64_t previous = -1
    for position in range(indices.shape[0]):
        if (<int64_t *> indices.data)[position] <= previous:
            return False
        previous = (<int64_t *> indices.data)[position]
    return previous < limit


cdef cnp.ndarray rewards_of(values, Py_ssize_t count):
    cdef Py_ssize_t position
    if type(values) is float:
        values = _repeated(values, count, cnp.NPY_FLOAT64)
    elif _is_dense(values, cnp.NPY_FLOAT32, count) or _is_dense(values, cnp.NPY_INT64, count):
        values = cnp.PyArray_Cast(values, cnp.NPY_FLOAT64)
    if _is_dense(values, cnp.NPY_FLOAT64, count):
        for position in range(count):
            if not isfinite((<double *> cnp.PyArray_DATA(values))[position]):
                break
        else:
            return values
    return _spread("reward", checks.finite("reward", values), (count,))


cdef cnp.ndarray flags_of(str name, values, Py_ssize_t count):
    if values is True or values is False:
        return _repeated(values, count, cnp.NPY_BOOL)
    if _is_dense(values, cnp.NPY_BOOL, count):
        return values
    return _spread(name, checks.flags(name, values), (count,))


cdef cnp.ndarray masks_of(values, Py_ssize_t count, Py_ssize_t n_actions):
    if values is None:
        return None
    flags = values if is_flag_type(values) else checks.flags("mask", values)
    return _spread("mask", flags, (count, n_actions))


cdef int require_live(cnp.ndarray masks, cnp.ndarray terminated) except -1:
    """Only a terminal state may allow nothing. Either argument may be None."""
    cdef Py_ssize_t position
    for position in range(0 if masks is None else masks.shape[0]):
        if not allows_any(mask_row(masks, position), masks.shape[1]):
            if terminated is None or not terminated.data[position]:
                raise ValueError(f"mask[{position}] allows no action, in a state that is live")
    return 0


cdef inline bint _is_dense(values, int kind, Py_ssize_t count) noexcept:
    """Say whether a value is a plain vector of this type and, unless that is -1, this length."""
    return (
        type(values) is cnp.ndarray
        and cnp.PyArray_TYPE(<cnp.ndarray> values) == kind
        and cnp.PyArray_NDIM(<cnp.ndarray> values) == 1
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray> values)
        and (count == -1 or cnp.PyArray_DIM(<cnp.ndarray> values, 0) == count)
    )


cdef cnp.ndarray _repeated(value, cnp.npy_intp count, int kind):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &count, kind, 0)
    cnp.PyArray_FillWithScalar(array, value)
    return array


cdef cnp.ndarray _spread(str name, values, tuple shape):
    if values.shape == shape:
        return values if cnp.PyArray_ISCARRAY_RO(values) else values.copy()
    if values.shape != shape[1:]:
        raise ValueError(f"{name} must have shape {shape}, got {values.shape}")
    return np.full(shape, values)
