"""Parts, spans and records: the toolkit that every rule is written in."""

import dataclasses
import gc
import pickle
import typing

import numba
import numba.typed
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastrl._core import agent_state, rollout
from fastrl._core.jit.parts import Const, Part, outlive, revoke
from fastrl._core.jit.spans import Span, address_of, on_stack, spaced, span_at, window
from fastrl._core.neural import inputs, network
from fastrl._core.tabular import prefetch
from fastrl._core.values import max_cache

PAIR = np.dtype([("count", np.int64), ("weight", np.float64)])


class Scale(Part):
    factor: float

    def apply(self, value):
        return self.factor * value


class Shift(Scale):
    def apply(self, value):
        return self.factor + value


class Rows(Part):
    values: Span[float]
    change: Scale
    first: int
    width: Const
    mask: Span[int] | None = None

    def total(self):
        row, mask = window(self.values, self.first, self.width), window(self.mask, 0, self.width)
        return self.masked_total(row, mask)

    def masked_total(self, row, mask):
        total = 0.0
        for index in range(len(row)):
            if mask is None or mask[index]:
                total += self.change.apply(row[index])
        return total


def rows(**fields):
    usual = {"values": np.arange(6.0), "change": Scale(factor=2.0), "first": 1, "width": 3}
    return Rows(**usual | fields)


total_of = numba.njit(lambda part: part.total())
size_of = numba.njit(lambda part: len(part.values))


@given(st.floats(-1e6, 1e6), st.integers(0, 3))
def test_compiled_code_reads_each_field(factor, first):
    part = rows(values=np.arange(6.0).reshape(2, 3), change=Scale(factor=factor), first=first)
    # Not `sum`, which from Python 3.12 on corrects its rounding.
    assert total_of(part) == factor * first + factor * (first + 1) + factor * (first + 2)


def test_a_subclass_overrides_and_a_field_may_be_none():
    assert total_of(rows()) == 12
    assert total_of(rows(change=Shift(factor=10.0))) == 36
    assert total_of(rows(mask=np.array([True, False, True]))) == 8


def test_only_classes_constants_and_dtypes_make_a_new_type():
    kind = numba.typeof(rows())
    assert numba.typeof(rows(values=np.ones(99), first=0, change=Scale(factor=5.0))) is kind
    changes = {"width": 2}, {"values": np.ones(6, "f4")}, {"change": Shift(factor=2.0)}
    assert len({kind.name, *(numba.typeof(rows(**change)).name for change in changes)}) == 4


def test_a_part_from_outside_the_core_is_never_cached():
    assert not numba.typeof(rows()).cacheable


def test_a_part_keeps_its_arrays_alive_and_sees_writes_to_them():
    part = rows()
    gc.collect()
    part.values[1] = 100
    assert total_of(part) == 210


def test_what_would_leave_a_wrong_address_is_refused():
    with pytest.raises(ValueError, match="C-contiguous"):
        numba.typeof(rows(values=np.arange(12.0)[::2]))
    with pytest.raises(dataclasses.FrozenInstanceError):
        rows().first = 0
    with pytest.raises(TypeError, match="cannot be copied"):
        pickle.dumps(rows())


def test_a_revoked_or_freed_part_has_empty_spans():
    part = rows()
    assert size_of(part) == 6
    revoke(part, "values")
    assert size_of(part) == 0

    outlive(part := rows())
    held = numba.typed.List([part])
    first_size = numba.njit(lambda parts: len(parts[0].values))
    assert first_size(held) == 6
    del part
    gc.collect()
    assert first_size(held) == 0


def test_windows_strides_and_the_stack():
    @numba.njit
    def scatter(array):
        span = span_at(array.ctypes.data, array, len(array), 1)
        held, gaps = on_stack(span, 3), spaced(window(span, 2, 8), 3, 2)
        for index in range(3):
            held[index] = span[index] + 10
        for index in range(3):
            window(gaps, index, 1)[0] = held[index]
        return len(held), len(gaps), address_of(gaps) - address_of(span)

    array = np.arange(10, dtype=np.int32)
    assert scatter(array) == (3, 3, 8)
    assert_array_equal(array, [0, 1, 10, 3, 11, 5, 12, 7, 8, 9])


def test_records_are_read_by_reference_and_written_by_value():
    @numba.njit
    def shuffle(array):
        span = span_at(array.ctypes.data, array, len(array), 1)
        first = span[0]
        first.count += 5
        span[1] = first
        first.weight = -1.0

    array = np.array([(1, 0.5), (2, 2.5)], PAIR)
    shuffle(array)
    assert array.tolist() == [(6, -1.0), (6, 0.5)]


def test_bounds_checks_cover_indices_and_windows():
    @numba.njit(boundscheck=True)
    def read(array, start, count, index):
        return window(span_at(array.ctypes.data, array, len(array), 1), start, count)[index]

    assert read(np.arange(4), 1, 3, 2) == 3
    for arguments in (1, 3, 3), (1, 3, -1), (2, 3, 0), (-1, 3, 1):
        with pytest.raises(IndexError):
            read(np.arange(4), *arguments)


RECORDS = {
    agent_state.AgentState: agent_state.AGENT_STATE,
    agent_state.RandomStream: agent_state.STREAM,
    agent_state.ScheduleState: agent_state.SCHEDULE_STATE,
    rollout.Rollout: rollout.ROLLOUT,
    inputs.Component: inputs.COMPONENT,
    inputs.Moments: inputs.MOMENTS,
    network.Layer: network.LAYER,
    max_cache.RowMax: max_cache.ROW_MAX,
    prefetch.RecordedStep: prefetch.RECORDED_STEP,
}


@pytest.mark.parametrize("protocol", RECORDS)
def test_a_records_declared_type_is_its_dtype(protocol):
    dtype, hints = RECORDS[protocol], typing.get_type_hints(protocol)
    declared = {name: np.dtype(RECORDS.get(kind, kind)) for name, kind in hints.items()}
    stored = {name: dtype[name] for name in dtype.names if name != "padding"}
    # An `int` may be stored narrower.
    assert declared == {name: int if each.kind == "i" else each for name, each in stored.items()}
    assert dtype.itemsize % 8 == 0
