"""The batch functions. They check in C and call the compiled rules a chunk at a time."""

cimport cython
cimport numpy as cnp
from libc.float cimport DBL_MAX
from libc.stdint cimport int64_t, intptr_t, uint8_t
from numpy.random cimport BitGenerator

from fastrl.embedding._columns cimport CHUNK, Column, read, read_with_gaps, view, write
from fastrl.embedding._scalars cimport allows_any, is_flag_type

import numpy as np

from fastrl._core.entry import table_batch
from fastrl._core.agent_state import Fault
from fastrl._core.errors import error_for
from fastrl._common import checks
from fastrl.models import labels
from fastrl.spaces import space

cnp.import_array()

cdef object Generator = np.random.Generator
cdef Py_ssize_t MOST_ACTIONS = space.MOST_ACTIONS

ctypedef int64_t (*rule_t)(void *, int64_t *, void **, uint8_t *, int64_t) noexcept nogil
cdef dict rules = {}

cdef enum:
    MASK_BYTES = 16384

cdef enum:  # the columns, in the order that `table_batch` reads them
    STATES, ACTIONS, NEXT_STATES, NEXT_ACTIONS, TERMINATED, REWARDS, ALPHA, GAMMA, N_COLUMNS
    ERRORS = N_COLUMNS
    OLDS


cdef struct Chunk:
    void *views[N_COLUMNS + 2]
    double buffers[N_COLUMNS][CHUNK]
    double olds[CHUNK]


@cython.final
@cython.internal
cdef class Rule:
    """A C function of `table_batch` and its first argument."""

    cdef rule_t function
    cdef void *layout_address
    cdef object layout
    cdef bint updating
    cdef double seconds  # roughly, of work that the compiler has not yet been told of

    cdef int renew(self) except -1:
        cdef intptr_t address = table_batch.address(self.updating, self.layout, self.seconds)
        self.function, self.seconds = <rule_t> address, 0
        return 0


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(2)
cdef class Batch:
    """A table and the columns of a batch. Nothing is copied that is already an array of numbers."""

    cdef int64_t table[4]
    cdef int64_t n_actions
    cdef double scalars[N_COLUMNS]
    cdef bint single_precision
    cdef bint is_scalar  # until some column gives the batch a length
    cdef bint has_gaps  # some next state or next action is missing
    cdef cnp.npy_intp count, chunk_size
    cdef Column columns[N_COLUMNS]
    cdef void *names[N_COLUMNS]
    cdef list arrays  # of each column, or None
    cdef cnp.ndarray masks, dense_masks
    cdef str mask_name

    cdef int open(self, q, bint writable, states) except -1:
        cdef cnp.ndarray table
        cdef int kind = cnp.PyArray_TYPE(q) if cnp.PyArray_Check(q) else cnp.NPY_OBJECT
        if not (kind in (cnp.NPY_FLOAT64, cnp.NPY_FLOAT32) and cnp.PyArray_ISBEHAVED(q)):
            checks.table("q", q, writable)
        table = q
        if table.ndim != 2 or not 0 < table.shape[1] <= MOST_ACTIONS:
            raise ValueError(
                f"q must have shape (states, 1 to {MOST_ACTIONS:,} actions), got {q.shape}")
        self.single_precision = kind == cnp.NPY_FLOAT32
        self.table[0], self.table[1] = <intptr_t> table.data, table.shape[0]
        self.n_actions, self.table[2] = table.shape[1], table.strides[0]
        self.table[3] = table.strides[1] // (4 if self.single_precision else 8)

        self.is_scalar, self.count = True, 1
        self.arrays, self.chunk_size = [None] * N_COLUMNS, CHUNK
        return self.add(STATES, "states", states, self.table[1] - 1)

    cdef inline bint takes_length(self, cnp.npy_intp length) noexcept:
        """Say whether a column's length fits. The first one sets the length of the batch."""
        if self.is_scalar:
            self.is_scalar, self.count = False, length
        return length == self.count

    cdef inline int add(self, int which, str name, values, double high, double low=0) except -1:
        """Take a column of `count` values, or one value for all."""
        cdef Column *column = &self.columns[which]
        column.low, column.high = low, high
        if type(values) is float and low <= <double> values <= high and which >= REWARDS:
            self.scalars[which] = values
            column.data, column.kind, column.size = <char *> &self.scalars[which], b"f", 8
            return 0
        cdef cnp.ndarray array
        try:
            array = _numbers(name, values)
        except TypeError:
            if not _may_be_missing(which):
                raise
            array = _numbers(name, labels.missing_as_nan(values))
        if array.ndim > 1:
            raise ValueError(f"{name} must have one dimension, got shape {np.shape(array)}")
        if array.ndim and not self.takes_length(array.shape[0]):
            raise ValueError(
                f"{name} must have shape ({self.count},) like the batch, got {np.shape(array)}")
        _point(column, array)
        self.arrays[which] = array
        self.names[which] = <void *> name  # a constant of this module
        return 0

    cdef int add_masks(self, str name, masks) except -1:
        if masks is None:
            return 0
        self.masks = masks if is_flag_type(masks) else checks.flags(name, masks)
        self.mask_name = name
        cdef int ndim = self.masks.ndim
        if not ((ndim == 1 or (ndim == 2 and self.takes_length(self.masks.shape[0])))
                and self.masks.shape[ndim - 1] == self.n_actions):
            raise ValueError(
                f"{name} must have shape ({self.count}, {self.n_actions}) or ({self.n_actions},), "
                f"got {np.shape(self.masks)}")
        if ndim == 1:
            self.masks = (self.masks[None] if self.count == 1
                          else np.broadcast_to(self.masks, (self.count, self.n_actions)))
        if not cnp.PyArray_IS_C_CONTIGUOUS(self.masks):
            self.chunk_size = max(1, min(CHUNK, MASK_BYTES // self.n_actions))
            self.dense_masks = np.empty((self.chunk_size, self.n_actions), self.masks.dtype)
        return 0

    cdef uint8_t *masks_from(self, Py_ssize_t start, Py_ssize_t count) except? NULL:
        if self.masks is None:
            return NULL
        if self.dense_masks is None:
            return <uint8_t *> self.masks.data + start * self.n_actions
        self.dense_masks[:count] = self.masks[start : start + count]
        return <uint8_t *> self.dense_masks.data

    cdef Py_ssize_t load(self, Py_ssize_t start, Chunk *chunk, bint checking) except -1:
        """Point the views at the chunk that begins at `start`, and return its size."""
        cdef Py_ssize_t count = min(self.chunk_size, self.count - start)
        cdef int which
        cdef bint valid = self.table[1] > 0
        cdef int doubtful = 0  # a bit for each column that is valid only if it has gaps
        cdef Column *column
        cdef void **out
        for which in range(N_COLUMNS):
            column, out = &self.columns[which], &chunk.views[which]
            if column.data == NULL:
                continue
            if _may_be_missing(which):
                doubtful |= (not view(column, start, count, <int64_t *> chunk.buffers[which], out,
                                      checking or self.has_gaps)) << which
            elif which < TERMINATED:
                valid &= view(column, start, count, <int64_t *> chunk.buffers[which], out, checking)
            elif which == TERMINATED:
                valid &= view(column, start, count, <uint8_t *> chunk.buffers[which], out, checking)
            else:
                valid &= view(column, start, count, <double *> chunk.buffers[which], out, checking)
        for which in range(TERMINATED if doubtful else 0):
            if doubtful >> which & 1:
                self.has_gaps, chunk.views[which] = True, chunk.buffers[which]
                valid &= read_with_gaps(&self.columns[which], start, count,
                                        <uint8_t *> chunk.views[<int> TERMINATED],
                                        <int64_t *> chunk.buffers[which])
        if not valid:
            self.explain()
        return count

    cdef int check(self, Chunk *chunk) except -1:
        """Check everything, and leave the first chunk loaded."""
        cdef Py_ssize_t start = 0, count, index
        cdef const uint8_t *mask
        cdef const uint8_t *ended
        chunk.views[<int> TERMINATED] = NULL
        while start < self.count:
            count = self.load(start, chunk, True)
            mask = self.masks_from(start, count)
            for index in range(count if mask else 0):
                ended = <uint8_t *> chunk.views[<int> TERMINATED]
                if not (allows_any(mask + index * self.n_actions, self.n_actions)
                        or (ended and ended[index])):
                    raise ValueError(
                        f"{self.mask_name}[{start + index}] allows no action, in a live state")
            start += count
        if self.count > self.chunk_size:
            self.load(0, chunk, False)
        return 0

    cdef int explain(self) except -1:
        for which, array in enumerate(self.arrays):
            if array is None:
                continue
            name = <object> self.names[<int> which]
            if which == TERMINATED:
                checks.flags(name, array)
            elif which < TERMINATED:
                if _may_be_missing(which):
                    ended = self.arrays[TERMINATED] != 0
                    array = np.where(ended & (np.isnan(array) | (array == -1)), 0, array)
                checks.indices(name, array, int(self.columns[<int> which].high) + 1)
            elif which == REWARDS:
                checks.finite(name, array)
            else:
                checks.require(name, array, (array >= 0) & (array <= 1), "between 0 and 1 inclusive")
        raise RuntimeError("the batch changed while it was being read")

    cdef Rule rule(self, bint updating, bint on_policy, int64_t words=0):
        cdef bint masked = self.masks is not None
        cdef bint dense = self.table[3] == 1
        key = (self.n_actions << 6) + 32 * (words > 0) + (
            updating + 2 * on_policy + 4 * masked + 8 * self.single_precision + 16 * dense)
        cdef Rule rule = rules.get(key)
        if rule is None:
            rule = Rule()
            rule.updating, rule.layout = updating, table_batch.layout_of(
                on_policy, masked, self.single_precision, dense, self.n_actions, words)
            rule.layout_address = <void *> <intptr_t> rule.layout.address
            rule.renew()
            rules[key] = rule
        rule.seconds += self.count * 4e-9
        if rule.seconds > 0.01:
            rule.renew()
        return rule

    cdef object update(self, str name, bint on_policy):
        cdef Chunk chunk
        cdef Py_ssize_t start = 0, count = min(self.count, self.chunk_size), applied
        cdef Rule rule = self.rule(True, on_policy)
        self.check(&chunk)
        cdef cnp.ndarray errors = cnp.PyArray_EMPTY(1, &self.count, cnp.NPY_FLOAT64, 0)
        cdef cnp.ndarray many_olds = np.empty(self.count) if self.count > CHUNK else None
        cdef double *olds = &chunk.olds[0] if many_olds is None else <double *> many_olds.data
        while start < self.count:
            if start:
                count = self.load(start, &chunk, False)
            chunk.views[<int> ERRORS] = <double *> errors.data + start
            chunk.views[<int> OLDS] = olds + start
            applied = rule.function(
                rule.layout_address, self.table, chunk.views, self.masks_from(start, count), count)
            if applied < count:
                self.undo(olds, start + applied)
                raise error_for(Fault.NOT_FINITE, f"{name}, at position {start + applied},")
            start += count
        return errors[0] if self.is_scalar else errors

    cdef int undo(self, const double *olds, Py_ssize_t count) except -1:
        cdef int64_t state = 0, action = 0
        cdef char *row
        for count in range(count - 1, -1, -1):
            read(&self.columns[STATES], count, 1, &state)
            read(&self.columns[ACTIONS], count, 1, &action)
            row = <char *> <intptr_t> self.table[0] + state * self.table[2]
            if self.single_precision:
                (<float *> row)[action * self.table[3]] = olds[count]
            else:
                (<double *> row)[action * self.table[3]] = olds[count]
        return 0

    cdef int choose(self, q, BitGenerator source, cnp.ndarray actions) except -1:
        cdef Chunk chunk
        cdef Column out
        _point(&out, actions)
        cdef Py_ssize_t start = 0, count = min(self.count, self.chunk_size), index
        # Where long rows come up many times, each is read once, and its best actions are cached.
        cdef bint caching = self.count >= 2 * self.table[1] and self.n_actions > 8
        cdef int64_t words = (self.n_actions + 63) // 64 if caching and self.masks is None else 0
        cdef Rule rule = self.rule(False, False, words)
        cdef int64_t *buffer = <int64_t *> chunk.buffers[<int> ACTIONS]
        cdef bint direct = out.size == out.stride == 8
        self.check(&chunk)
        # A stream of our own is inlined, and three times as fast as calls to the user's.
        cdef cnp.uint64_t stream[4]
        source.lock.acquire()
        for index in range(3):
            stream[index] = source._bitgen.next_uint64(source._bitgen.state)
        source.lock.release()
        stream[3], chunk.views[<int> NEXT_STATES] = 1, stream
        cdef cnp.ndarray best_cache = np.zeros(self.table[1] * words, np.int64) if words else None
        chunk.views[<int> NEXT_ACTIONS] = best_cache.data if words else NULL
        while start < self.count:
            if start:
                count = self.load(start, &chunk, False)
            chunk.views[<int> ACTIONS] = <int64_t *> out.data + start if direct else buffer
            index = rule.function(
                rule.layout_address, self.table, chunk.views, self.masks_from(start, count), count)
            if index < count:
                self.refuse_nan(q, (<int64_t *> chunk.views[<int> STATES])[index], start + index)
            if not direct:
                write(&out, start, count, buffer)
            start += count
        return 0

    cdef int refuse_nan(self, q, int64_t state, Py_ssize_t position) except -1:
        found = np.isnan(np.asarray(q)[state])
        if self.masks is not None:
            found &= self.masks[position] != 0
        raise ValueError(
            f"q[{state}, {found.argmax()}] is NaN, so no action is best for states[{position}]")


cdef inline bint _may_be_missing(int which) noexcept:
    return which == NEXT_STATES or which == NEXT_ACTIONS


cdef inline cnp.ndarray _numbers(str name, values):
    """Return an array that `read` can handle."""
    cdef cnp.ndarray array = values if type(values) is cnp.ndarray else checks.numeric(name, values)
    cdef int kind = cnp.PyArray_TYPE(array)
    if cnp.PyArray_ISBEHAVED_RO(array) and kind <= cnp.NPY_FLOAT64:
        return array
    return np.array(checks.numeric(name, array), np.float64)


cdef inline void _point(Column *column, cnp.ndarray array) noexcept:
    column.data, column.stride = array.data, array.strides[0] if array.ndim else 0
    column.kind, column.size = array.descr.kind, cnp.PyArray_ITEMSIZE(array)


cdef Batch _transitions(q, states, actions, rewards, next_states, terminated, alpha, gamma):
    cdef Batch batch = Batch.__new__(Batch)
    batch.open(q, True, states)
    batch.add(ACTIONS, "actions", actions, batch.n_actions - 1)
    batch.add(REWARDS, "rewards", rewards, DBL_MAX, -DBL_MAX)
    batch.add(NEXT_STATES, "next_states", next_states, batch.table[1] - 1)
    batch.add(TERMINATED, "terminated", terminated, 1)
    batch.add(ALPHA, "alpha", alpha, 1)
    batch.add(GAMMA, "gamma", gamma, 1)
    return batch


def epsilon_greedy(q, states, epsilon, rng, mask=None, out=None):
    """Choose an action for each state: any legal one with chance `epsilon`, else any best one.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, or one state for all.
        epsilon: A number, or `[batch]`.
        rng: A `numpy.random.Generator`. It seeds a stream for the call.
        mask: `[batch, action]`, or `[action]` for all, true where an action is legal.
        out: An integer array, `[batch]`, to fill and return in place of a new one.

    Returns:
        The actions, `[batch]`, or one action if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: An argument is out of range, or a state has a NaN among its legal values, which
            leaves `out` partly filled. Exploring does not read a row of more than 64 actions.
    """
    cdef Batch batch = Batch.__new__(Batch)
    batch.open(q, False, states)
    if out is not None and _overlap(out, batch.arrays[STATES]):
        batch.open(q, False, batch.arrays[STATES].copy())
    batch.add(ALPHA, "epsilon", epsilon, 1)
    if out is not None:
        _check_output(out, batch)
    batch.add_masks("mask", mask)
    if not isinstance(rng, Generator):
        raise TypeError(f"rng must be a numpy.random.Generator, as from default_rng(), got {rng!r}")
    actions = cnp.PyArray_EMPTY(1, &batch.count, cnp.NPY_INT64, 0) if out is None else out
    batch.choose(q, rng.bit_generator, actions)
    return int(actions[0]) if batch.is_scalar else actions


cdef bint _overlap(out, cnp.ndarray states) except -1:
    if not cnp.PyArray_Check(out):
        return False
    if cnp.PyArray_FLAGS(out) & cnp.PyArray_FLAGS(states) & cnp.NPY_ARRAY_OWNDATA:
        return out is states
    return np.may_share_memory(out, states)


cdef int _check_output(out, Batch batch) except -1:
    cdef int64_t n_actions = batch.n_actions
    if not (cnp.PyArray_Check(out) and cnp.PyArray_ISINTEGER(out)):
        raise TypeError(f"out must be a NumPy array of integers, got {out!r:.80}")
    if cnp.PyArray_NDIM(out) != 1 or not batch.takes_length(cnp.PyArray_DIM(out, 0)):
        raise ValueError(f"out must have shape ({batch.count},) like the batch, got {out.shape}")
    if not cnp.PyArray_ISBEHAVED(out):
        raise ValueError("out is read-only, unaligned or in a foreign byte order")
    if cnp.PyArray_ITEMSIZE(out) < 8 and np.iinfo(out.dtype).max < n_actions - 1:
        raise ValueError(f"out is {out.dtype}, which cannot hold action {n_actions - 1}")
    return 0


def q_learning_update(q, states, actions, rewards, next_states, terminated, alpha, gamma,
                      next_mask=None):
    """Apply Q-learning to `q` in place, one transition after another.

    Each does q[s, a] += α (r + γ max q[s′] − q[s, a]), with no γ term if it terminated.
    Every argument shown as `[batch]` may also be one value for all.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, rows of `q`.
        actions: `[batch]`, columns of `q`.
        rewards: `[batch]`, finite.
        next_states: `[batch]`. Where `terminated`, it may be NaN, None, `pd.NA` or -1.
        terminated: `[batch]`, true where the episode reached its end. A time limit is no end.
        alpha: The step size, from 0 to 1: a number, or `[batch]`.
        gamma: The discount, from 0 to 1: a number, or `[batch]`.
        next_mask: `[batch, action]`, or `[action]` for all, true where an action is legal in the
            next state.

    Returns:
        The TD errors, `[batch]`, or one error if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: A shape or a value is wrong, or `q` is read-only.
        DivergenceError: An update would not be finite. After any error `q` is unchanged.
    """
    cdef Batch batch = _transitions(q, states, actions, rewards, next_states, terminated, alpha, gamma)
    batch.add_masks("next_mask", next_mask)
    return batch.update("q_learning_update", False)


def sarsa_update(q, states, actions, rewards, next_states, next_actions, terminated, alpha, gamma):
    """Apply SARSA to `q` in place, one transition after another.

    Each does q[s, a] += α (r + γ q[s′, a′] − q[s, a]), with no γ term if it terminated.
    Every argument shown as `[batch]` may also be one value for all.

    Args:
        q: `[state, action]`, float64 or float32, in any layout.
        states: `[batch]`, rows of `q`.
        actions: `[batch]`, columns of `q`.
        rewards: `[batch]`, finite.
        next_states: `[batch]`. Where `terminated`, it may be NaN, None, `pd.NA` or -1.
        next_actions: `[batch]`, the actions taken next. They may be missing in the same way.
        terminated: `[batch]`, true where the episode reached its end. A time limit is no end.
        alpha: The step size, from 0 to 1: a number, or `[batch]`.
        gamma: The discount, from 0 to 1: a number, or `[batch]`.

    Returns:
        The TD errors, `[batch]`, or one error if no argument has a batch axis.

    Raises:
        TypeError: An argument is not of the kind above.
        ValueError: A shape or a value is wrong, or `q` is read-only.
        DivergenceError: An update would not be finite. After any error `q` is unchanged.
    """
    cdef Batch batch = _transitions(q, states, actions, rewards, next_states, terminated, alpha, gamma)
    batch.add(NEXT_ACTIONS, "next_actions", next_actions, batch.n_actions - 1)
    return batch.update("sarsa_update", True)
