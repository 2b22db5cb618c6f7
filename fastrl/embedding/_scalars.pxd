# Reading the plain values that come with every step.

cimport numpy as cnp
from cpython.float cimport PyFloat_AsDouble
from libc.stdint cimport uint8_t


cdef extern from "numpy/arrayscalars.h":
    """
    #define fastrl_is_numpy_bool(value) PyArray_IsScalar(value, Bool)
    """
    bint is_numpy_bool "fastrl_is_numpy_bool"(object value)


cdef inline bint read_flag(name, value) except -1:
    if value is True or value is False:
        return value is True
    if is_numpy_bool(value):
        return value
    if cnp.PyArray_CheckAnyScalar(value):
        if value == 0 or value == 1:
            return value
    raise TypeError(f"{name} must be true or false, got {value!r:.80}")


cdef inline double read_reward(value) except? -1.0:
    try:
        return PyFloat_AsDouble(value)
    except (TypeError, OverflowError):
        raise TypeError(f"reward must be a real number, got {value!r:.80}") from None


cdef inline bint is_flag_type(value) noexcept:
    """Say whether a value is an array of bytes, which rules can read as a mask."""
    return type(value) is cnp.ndarray and cnp.PyArray_TYPE(<cnp.ndarray> value) <= cnp.NPY_UINT8


cdef inline const uint8_t *mask_row(masks, Py_ssize_t index) noexcept:
    """Point to a row of a checked array of masks, or to nothing for None."""
    if masks is None:
        return NULL
    return <uint8_t *> cnp.PyArray_DATA(masks) + index * cnp.PyArray_STRIDE(masks, 0)


cdef inline bint allows_any(const uint8_t *mask, Py_ssize_t n_actions) noexcept:
    cdef Py_ssize_t action
    for action in range(n_actions):
        if mask[action]:
            return True
    return False
