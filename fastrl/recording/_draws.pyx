"""Discrete laws by inversion: one draw each, so that a draw's cuts are the law's probabilities."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport ceil, exp, lgamma, log, log1p, sqrt
from libc.stdint cimport int64_t, uint32_t, uint64_t
from numpy.random.bit_generator cimport BitGenerator

from fastrl.recording._trace cimport EVEN, Trace, the_trace

cdef enum:
    MOST_BRANCHES = 4096

cdef double ALL = 2.0**53
cdef Trace trace = the_trace()
cdef int64_t cuts[MOST_BRANCHES]


def uniform():
    """Return a number in [0, 1) that nothing will branch on."""
    return <double> (trace.next_bits() >> 11) / ALL


def open_draw():
    """Return the index and the 53 bits of a draw that `Trace.split` may later branch on."""
    bits = trace.next_bits() >> 11
    return trace.n_draws - 1, bits


cpdef int64_t below(int64_t count) except -1:
    """Return a whole number from 0 to `count` - 1. `count` is from 1 to 2³²."""
    if count == 1:
        return 0
    cdef uint64_t bits = trace.next_bits(), size = count
    cdef int64_t child = ((bits >> 32) * size + ((bits & 0xFFFFFFFFU) * size >> 32)) >> 32
    if trace.recording:
        if count > MOST_BRANCHES:
            trace.note_python(f"a choice among more than {MOST_BRANCHES:,}")
        else:
            trace.note_draw(EVEN, trace.n_draws - 1, count, child)
    return child


def arrangement(Py_ssize_t count, Py_ssize_t taken):
    """Return the first `taken` of the numbers below `count`, shuffled (Fisher and Yates)."""
    cdef list order = list(range(count))
    cdef Py_ssize_t index, other
    for index in range(taken):
        other = index + below(count - index)
        order[index], order[other] = order[other], order[index]
    return order[:taken]


def weighted(const double[:] weights, double tolerance):
    """Return an index with a chance in proportion to its weight.

    Return -1, with nothing drawn, for too many weights, or bad ones, or if their sum is not
    within `tolerance` of 1.
    """
    cdef Py_ssize_t index, count = weights.shape[0]
    cdef double total = 0.0, so_far = 0.0
    for index in range(count):
        if not weights[index] >= 0:
            return -1
        total += weights[index]
    if count > MOST_BRANCHES or not (total > 0 and abs(total - 1) <= tolerance):
        return -1
    for index in range(count - 1):
        so_far += weights[index]
        cuts[index] = <int64_t> ceil(so_far / total * ALL)
    return _split(trace.next_bits() >> 11, count - 1)


cdef inline Py_ssize_t _split(int64_t bits, Py_ssize_t count) except -1:
    return trace.split(trace.n_draws - 1, bits, PyBytes_FromStringAndSize(<char *> cuts, 8 * count))


@cython.cdivision(True)
cdef int64_t _count(double log_first, double mean, double reach, double a, double b, double c,
                    double d, double e) except -2:
    """Draw k from 0 up, where P(k + 1) / P(k) = (a + b k) (1 + c k) / ((k + 1) (d + e k)).

    The law has no weight to speak of beyond `reach`. Return -1, with nothing drawn, if it is too
    wide to list.
    """
    if not (log_first > -700 and reach < MOST_BRANCHES - 1):
        return -1
    cdef int64_t bits = trace.next_bits() >> 11, k = 0
    cdef double chance = exp(log_first), so_far = chance
    while k < MOST_BRANCHES - 1:
        chance *= (a + b * k) * (1 + c * k) / ((k + 1) * (d + e * k))
        if not chance > 0 or so_far >= 1 or (k > mean and chance * ALL < 1):
            break
        cuts[k] = <int64_t> ceil(so_far * ALL)
        if bits < cuts[k] and not trace.recording:
            return k
        so_far, k = so_far + chance, k + 1
    return _split(bits, k) if trace.recording else k


# Each returns -1 for what is left to NumPy: a wide law, or bad arguments.


def poisson(double lam):
    return _count(-lam, lam, lam + 12 * sqrt(lam) + 40, lam, 0, 0, 1, 0) if lam >= 0 else -1


@cython.cdivision(True)
def binomial(int64_t n, double p):
    if not (n >= 0 and 0 <= p <= 1):
        return -1
    cdef double rare = min(p, 1 - p), mean = n * rare
    cdef double reach = min(<double> n, mean + 12 * sqrt(mean) + 40)
    cdef int64_t k = _count(n * log1p(-rare), mean, reach, n * rare, -rare, 0, 1 - rare, 0)
    return k if k < 0 or p <= 0.5 else n - k


@cython.cdivision(True)
def negative_binomial(double n, double p):
    if not (n > 0 and 0 < p <= 1):
        return -1
    cdef double q = 1 - p, mean = n * q / p
    return _count(n * log(p), mean, mean + (12 * sqrt(n * q) + 40) / p, n * q, q, 0, 1, 0)


def geometric(double p):
    failures = negative_binomial(1, p)
    return failures if failures < 0 else failures + 1


@cython.cdivision(True)
def hypergeometric(int64_t good, int64_t bad, int64_t taken):
    if not (good >= 0 and bad >= 0 and 0 <= taken <= good + bad <= 10_000):  # lgamma loses digits
        return -1
    if taken > bad:  # count the bad ones among the rest, which can be none
        rest = hypergeometric(bad, good, good + bad - taken)
        return rest if rest < 0 else taken - bad + rest
    if taken == 0:
        return 0
    cdef double first = _log_falling(bad, taken) - _log_falling(good + bad, taken)
    cdef double mean = <double> taken * good / (good + bad)
    cdef double most = min(good, taken)
    return _count(first, mean, most, good * taken, -taken, -1.0 / taken, bad - taken + 1, 1)


cdef inline double _log_falling(double top, double count) noexcept:
    return lgamma(top + 1) - lgamma(top - count + 1)


cdef class StreamBits(BitGenerator):
    """The step's stream as NumPy sees it. A step that draws from it has to run in Python."""

    def __init__(self):
        super().__init__(0)
        self._bitgen.state = NULL
        self._bitgen.next_uint64 = self._bitgen.next_raw = _next_uint64
        self._bitgen.next_uint32, self._bitgen.next_double = _next_uint32, _next_double


cdef uint64_t _next_uint64(void *state) noexcept with gil:
    if trace.recording:
        trace.note_python("a continuous draw")
    return trace.next_bits()


cdef uint32_t _next_uint32(void *state) noexcept nogil:
    return _next_uint64(state) >> 32


cdef double _next_double(void *state) noexcept nogil:
    return <double> (_next_uint64(state) >> 11) / ALL
