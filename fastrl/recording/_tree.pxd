# The records are those of `_core/envs/recorded.py`.

from libc.stdint cimport int32_t, int64_t, uint8_t

from fastrl.recording._player cimport Step

cdef struct Branch:
    int32_t kind, skip
    int64_t argument, a, b, c
    int32_t[6] first_links

cdef struct Outcome:
    int32_t state, label, program
    uint8_t terminated, truncated, computes_reward, padding
    double reward
    int64_t mask

cdef struct Request:
    int64_t until_check, state, action, link, observation, position
    int64_t[2] padding

ctypedef int64_t (*execute_t)(void *, int64_t, double *) noexcept nogil

cdef enum:
    RESULT = 1
    FIRST_REGISTER = 2
    FILE_SIZE = 56
    BRANCH_LINKS = 16
    FIRST_LINK = 10


cdef class Tree:
    cdef readonly object arrays
    cdef int32_t *links
    cdef Branch *branches
    cdef Outcome *outcomes
    cdef object programs_part
    cdef void *programs_address
    cdef execute_t execute
    cdef readonly Py_ssize_t n_actions, nbytes, most_bytes, n_rules, n_leaves, n_loops
    cdef Py_ssize_t n_cuts, n_instructions, next_state, end_of_states
    cdef readonly bint looks_back
    cdef readonly dict states, state_ids, python_reasons
    cdef readonly list labels, questions, formulas, repeated
    cdef dict label_ids, outcome_ids, masks, programs, templates

    cpdef int32_t state_id(self, bytes data, Py_ssize_t n_registers) except -1
    cdef Py_ssize_t allocate(self, Py_ssize_t n_links, question) except -1
    cdef int32_t new_branch(self, kind, argument, int32_t skip) except 0
    cdef int32_t add_branch(self, Branch branch, Py_ssize_t n_children, question) except 0
    cdef int32_t program(self, result, tuple updates) except -1


cdef extern from *:
    """
    #if defined(_MSC_VER)
    #include <intrin.h>
    #define fastrl_publish() { long fence = 0; _InterlockedOr(&fence, 0); }
    #else
    #define fastrl_publish() __atomic_thread_fence(__ATOMIC_RELEASE)
    #endif
    """
    # Other threads replay without a lock, so a record is complete before anything points to it.
    void publish "fastrl_publish"() noexcept nogil
