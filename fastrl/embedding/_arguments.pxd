cimport numpy as cnp

cpdef cnp.ndarray chosen(agents, Py_ssize_t n_agents)
cdef cnp.ndarray rewards_of(values, Py_ssize_t count)
cdef cnp.ndarray flags_of(str name, values, Py_ssize_t count)
cdef cnp.ndarray masks_of(values, Py_ssize_t count, Py_ssize_t n_actions)
cdef int require_live(cnp.ndarray masks, cnp.ndarray terminated) except -1
