"""Walks over a table `P[s][a]` of (probability, next state, reward, terminated)."""

import numbers
from collections import OrderedDict, defaultdict

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_GET_ITEM
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport int64_t

cdef tuple OTHER_DICTS = (defaultdict, OrderedDict)
cdef tuple NUMBERS = (numbers.Real, np.bool_)
cdef str OUTCOME_FORM = "P must list (probability, next state, reward, terminated)"


def outcomes(table, Py_ssize_t n_states, Py_ssize_t n_actions):
    """Return the offsets of the pairs, and a list of all their outcomes, as tuples.

    Raises:
        TypeError: A container is of a class that might compute its items.
        ValueError: A state or an action is missing.
    """
    cdef Py_ssize_t state, action
    cdef list found = []
    offsets = np.zeros(n_states * n_actions + 1, np.int64)
    cdef int64_t[::1] ends = offsets[1:]
    require_container(table)
    for state in range(n_states):
        if state % 4096 == 0:
            PyErr_CheckSignals()
        try:
            by_action = table[state]
            require_container(by_action)
            for action in range(n_actions):
                row = by_action[action]
                require_sequence(row)
                for outcome in row:
                    found.append(as_tuple(outcome))
                ends[state * n_actions + action] = len(found)
        except LookupError:
            raise ValueError(
                f"P lacks some of its {n_states} states × {n_actions} actions"
            ) from None
    return offsets, found


def lists_the_same(table, Py_ssize_t n_actions, const int64_t[::1] offsets, list found):
    """Say whether `outcomes` would return these again. It may raise for a malformed table."""
    cdef Py_ssize_t state, action, first, length, k
    require_container(table)
    for state in range((len(offsets) - 1) // n_actions):
        by_action = table[state]
        require_container(by_action)
        for action in range(n_actions):
            row = by_action[action]
            require_sequence(row)
            first = offsets[state * n_actions + action]
            length = offsets[state * n_actions + action + 1] - first
            if PySequence_Fast_GET_SIZE(row) != length:
                return False
            for k in range(length):
                # A tuple cannot change, so its address is enough, and it need not be fetched.
                if PySequence_Fast_GET_ITEM(row, k) != PyList_GET_ITEM(found, first + k):
                    if [as_tuple(each) for each in row] != found[first : first + length]:
                        return False
                    break
    return True


def columns(list found):
    """Return a list from `outcomes` as float64 `[4, outcome]`.

    Raises:
        TypeError: An outcome holds something other than numbers.
        ValueError: There is no outcome, or one does not have four items.
    """
    cdef Py_ssize_t entry, column
    cdef tuple outcome
    cdef set known = set()  # the check of an abstract class is slow, so each type has it once
    if not found:
        raise ValueError(OUTCOME_FORM)
    array = np.empty((4, len(found)))
    cdef double[:, ::1] cells = array
    for entry in range(cells.shape[1]):
        if entry % 65536 == 0:
            PyErr_CheckSignals()
        outcome = found[entry]
        if len(outcome) != 4:
            raise ValueError(OUTCOME_FORM)
        for column in range(4):
            value = outcome[column]
            kind = type(value)
            if not (kind is float or kind is int or kind is bool or kind in known):
                if not issubclass(kind, NUMBERS):
                    raise TypeError(f"P holds a {kind.__name__} in place of a number")
                known.add(kind)
            cells[column, entry] = value
    return array


cdef inline tuple as_tuple(outcome):
    require_sequence(outcome)
    return outcome if type(outcome) is tuple else tuple(outcome)


cdef inline int require_container(value) except -1:
    if type(value) is dict or type(value) in OTHER_DICTS:
        return 0
    return require_sequence(value)


cdef inline int require_sequence(value) except -1:
    if type(value) is not list and type(value) is not tuple:
        name = type(value).__name__
        raise TypeError(f"P is built from {name}, not plain dicts, lists and tuples")
    return 0
