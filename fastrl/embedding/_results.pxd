cimport numpy as cnp

cdef tuple from_reset(result)
cdef tuple from_step(result)
cdef object mask_given(env, info)
cdef cnp.ndarray one_mask(mask, Py_ssize_t n_actions)
cdef str list_hint(info)
