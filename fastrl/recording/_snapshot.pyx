"""An env's state as bytes: how its objects differ from what they were at the start.

The objects that it started with, the baseline, are restored in place and so keep their identity.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Next
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from libc.stdint cimport intptr_t
from libc.string cimport memcmp, memcpy

from fastrl.recording._codec cimport STATE, VALUE, is_only_view

import pickle
import types

import cloudpickle
import numpy as np

from fastrl.recording import objects
from fastrl.recording.errors import cannot_hold, WrongRole

cnp.import_array()

cdef enum:
    MAPPING, LIST, ARRAY, CONTAINER, OPAQUE

# Comparisons, of a few nanoseconds each, that a capture spends on what has never changed.
cdef Py_ssize_t CHECKS_A_CAPTURE = 1024
cdef tuple ATOMS = (int, float, str, bytes, bool, complex, type(None), np.generic)


@cython.final
cdef class Item:
    """One mutable object of the baseline. `slot` is the attribute that it was found under."""

    cdef int save(self, Codec codec) except -1:
        if self.kind == MAPPING:
            self.keys, self.saved = list(self.target), list(self.target.values())
            named = self.owner is not dict or len(self.keys) <= 32
            self.key_slots = [
                codec.slot(self.owner, key) if named and _is_name(key) else None
                for key in self.keys
            ]
        elif self.kind == ARRAY:
            self.saved = self.target.tobytes("A")
        elif self.kind == OPAQUE:
            self.saved = _fingerprint(self.target)
        else:
            self.saved = objects.contents(self.target)
        size = len(self.saved)
        self.cost = 1 + (
            size // 64 if self.kind == ARRAY
            else 2000 + size // 16 if self.kind == OPAQUE
            else 200 + 8 * size if self.kind == CONTAINER
            else 2 * size if self.kind == MAPPING
            else size // 2
        )
        return 0

    cdef bint differs(self) except -1:
        cdef Py_ssize_t position = 0, index = 0
        cdef PyObject *key
        cdef PyObject *value
        if self.kind == LIST:
            return not _same_items(self.target, self.saved)
        if self.kind == MAPPING:
            if len(<dict> self.target) != len(self.keys):
                return True
            while PyDict_Next(self.target, &position, &key, &value):
                if not (_same(key, PyList_GET_ITEM(self.keys, index))
                        and _same(value, PyList_GET_ITEM(self.saved, index))):
                    return True
                index += 1
            return False
        if self.kind == ARRAY:
            size = len(<bytes> self.saved)
            if cnp.PyArray_NBYTES(self.target) != size:
                raise cannot_hold(self.slot, "it is an array that is resized in place")
            return memcmp(cnp.PyArray_DATA(self.target), <char *> self.saved, size) != 0
        if self.kind == CONTAINER:
            return not _same_items(objects.contents(self.target), self.saved)
        return _fingerprint(self.target) != self.saved

    cdef Py_ssize_t kept_keys(self) noexcept:
        """Return the number of saved keys if the dict still begins with them all, or else -1."""
        cdef Py_ssize_t position = 0, index
        cdef PyObject *key
        cdef PyObject *value
        for index in range(len(self.keys)):
            if not PyDict_Next(self.target, &position, &key, &value):
                return -1
            if not _same(key, PyList_GET_ITEM(self.keys, index)):
                return -1
        return len(self.keys)

    cdef int reset(self) except -1:
        cdef Py_ssize_t position = 0, index
        cdef PyObject *key
        cdef PyObject *value
        if self.kind == MAPPING and self.kept_keys() >= 0:
            while len(<dict> self.target) > len(self.keys):
                (<dict> self.target).popitem()
            for index in range(len(self.keys)):
                PyDict_Next(self.target, &position, &key, &value)
                if value != PyList_GET_ITEM(self.saved, index):
                    (<dict> self.target)[<object> key] = (<list> self.saved)[index]
        elif self.kind == MAPPING:
            self.target.clear()
            self.target.update(zip(self.keys, self.saved))
        elif self.kind == OPAQUE or not self.differs():
            pass
        elif self.kind == LIST:
            (<list> self.target)[:] = self.saved
        elif self.kind == ARRAY:
            memcpy(cnp.PyArray_DATA(self.target), <char *> self.saved, len(<bytes> self.saved))
        else:
            objects.refill(self.target, *self.saved)
        return 0

    def changed_names(self):
        """Return the attributes that differ, or None if this is not an instance's `__dict__`."""
        if self.owner is dict:
            return None
        saved, now = dict(zip(self.keys, self.saved)), self.target
        return {name for name in {*saved, *now} if saved.get(name, self) is not now.get(name, self)}


@cython.final
cdef class Snapshots(Codec):
    """Captures and restores the objects that `add` has been shown.

    `role_of(slot)` sets a slot's role. The objects in `outside` are neither looked into nor copied.
    An attribute's objects are `hot` once any of them has changed, and until then are checked less
    often if they are many.
    """

    def __init__(self, role_of=None, outside=()):
        super().__init__(True)
        self.role_of, self.items, self.code, self.hot, self.cold = role_of, [], [], [], []
        self.homes, self.item_of, self.shared, self.played_long = {}, {}, set(), True
        self.owners = set()
        for value in outside:
            self.constant(value)

    def admit(self, slot):
        slot.in_baseline |= slot.owner in self.owners
        if self.role_of is not None:
            self.role_of(slot)

    def add(self, root, Slot slot=None, leave_out=None):
        """Take all that `root` leads to into the baseline, but for what `leave_out` picks.

        The functions and classes that are met are listed in `code`.
        """
        cdef Item item
        cdef list waiting = [(root, slot)]
        for value, slot in waiting:  # breadth first, so that an object's slot is the nearest
            kind = type(value)
            if kind is tuple and len(<tuple> value) <= 16:
                waiting += [(part, slot) for part in value if not issubclass(type(part), ATOMS)]
                continue
            if issubclass(kind, ATOMS) or (leave_out is not None and leave_out(value)):
                continue
            address = <intptr_t> <PyObject *> value
            if address in self.constant_ids:
                self.shared.add(address)
                if kind is types.FunctionType or isinstance(value, type):
                    self.code.append(value)
                continue
            self.constant(value)
            self.homes[address] = slot
            for item in self._items_in(value, slot, waiting):
                item.slot, item.number = slot, len(self.items)
                try:
                    item.save(self)
                except Exception as error:
                    raise cannot_hold(slot, f"it holds a {kind.__name__} ({error})") from None
                self.items.append(item)
                _queue_parts(item, waiting)
        self._sort_items()

    def _items_in(self, value, Slot slot, list waiting):
        kind = type(value)
        if kind is list or kind is dict:
            return [_item(value, LIST if kind is list else MAPPING, dict)]
        self.code.append(value if kind is types.FunctionType or isinstance(value, type) else kind)
        waiting += [(part, slot) for part in objects.references(value)]
        if kind is cnp.ndarray and type(value.base) is cnp.ndarray and value.dtype != object:
            if not (is_only_view(value) and cnp.PyArray_ISONESEGMENT(value)):
                waiting.append((value.base, slot))
                return []
        if kind is cnp.ndarray and value.dtype != object and cnp.PyArray_ISONESEGMENT(value):
            return [_item(value, ARRAY)] if value.flags.writeable or value.flags.owndata else []
        if objects.holds_no_state(value) or objects.references(value):
            return []
        items = [_item(value, CONTAINER)] if objects.has_contents(value) else []
        if items or objects.is_plain(kind):
            if hasattr(value, "__dict__"):
                self.owners.add(kind)
                items.append(self.item_of.setdefault(id(value), _item(vars(value), MAPPING, kind)))
            return items
        return [] if objects.is_immutable(value) else [_item(value, OPAQUE)]

    def has_attributes(self, value):
        """Say whether this is an instance whose `__dict__` is in the baseline."""
        return id(value) in self.item_of

    def save_again(self, instance):
        """Take an instance's attributes, as they are now, into the baseline."""
        (<Item> self.item_of[id(instance)]).save(self)

    def start_over(self):
        """Go back to the baseline, and ask again for the role of every slot."""
        cdef Item item
        for item in self.items:
            item.reset()
        for slot in self.slots:
            self.admit(slot)
        self.unchecked, self.played, self.played_long = 0, False, True
        self._sort_items()

    def _sort_items(self):
        cdef Item item
        for item in self.items:
            if item.kind == MAPPING:
                item.always_written = False
                for slot in item.key_slots:
                    if slot is not None:
                        (<Slot> slot).in_baseline = True
                        item.always_written |= (<Slot> slot).role != STATE
                item.hot |= item.always_written
        self.hot = [item for item in self.items if item.hot]
        self.cold = [item for item in self.items if not item.hot]
        self.cold_cost = sum([(<Item> item).cost for item in self.cold])
        self.captures_a_check = 1 + self.cold_cost // CHECKS_A_CAPTURE

    def changed(self):
        """Return the items that differ from the baseline."""
        return [item for item in self.items if (<Item> item).differs()]

    cdef int after_play(self) except -1:
        if self.played:
            self.played, self.unchecked = False, self.unchecked + 1
            if self.played_long or self.unchecked >= self.captures_a_check:
                self.unchecked -= 1  # a change in the last play is found in time
                self._find_changes()
        return 0

    cpdef check_constants(self):
        """Look at all that has never changed. Raise `WrongRole` if a capture missed a change."""
        self.after_play()
        if self.unchecked:
            self._find_changes()

    def _find_changes(self):
        cdef Item item, other
        cdef list found = []
        missed, self.unchecked = self.unchecked, 0
        for item in self.cold:
            if item.differs():
                found.append(item)
        for item in found:
            if item.kind == OPAQUE:
                raise WrongRole(item.slot, "opaque")
            if not item.hot and item.owner is dict:
                for other in self.cold:
                    other.hot |= other.slot is item.slot and other.kind != OPAQUE
            item.hot = True
        if found:
            self._sort_items()
            if missed:
                raise WrongRole((<Item> found[0]).slot, "constant")

    cpdef bytes capture(self):
        """Return the state. The values of its registers are then in `registers`."""
        cdef Item item
        cdef Slot slot
        self.played = True
        self.after_play()
        self.begin()
        for item in self.hot:
            if item.always_written or item.differs():
                self.put(item.number + 1)
                self.write_change(item)
        self.put(0)
        for slot, value in self.hidden_values:
            address = <intptr_t> <PyObject *> value
            elsewhere = address in self.constant_ids and self.homes.get(address) is not slot
            is_view = type(value) is cnp.ndarray and not is_only_view(value)
            if elsewhere or is_view or address in self.memo or address in self.shared:
                raise WrongRole(slot, "shared")
        return self.finish()

    cdef int write_change(self, Item item) except -1:
        cdef Py_ssize_t position = 0, index, kept
        cdef PyObject *key
        cdef PyObject *value
        cdef Slot slot = item.slot
        self.current = slot
        if slot is not None and slot.varies_as is None and item.owner is dict:
            self.note_varying(slot, [])
        if item.kind == ARRAY:
            return self.put_bytes(cnp.PyArray_DATA(item.target), len(<bytes> item.saved))
        if item.kind != MAPPING:
            return self.write_items(item.target if item.kind == LIST else objects.contents(item.target))
        kept = item.kept_keys()
        self.put(kept >= 0)
        for index in range(kept):
            PyDict_Next(item.target, &position, &key, &value)
            slot = item.key_slots[index]
            if (slot is not None and slot.role != STATE) or not _same(
                    value, PyList_GET_ITEM(item.saved, index)):
                self.put(index + 1)
                self.write(<object> value) if slot is None else self.write_slot(slot, <object> value)
        self.put(0)
        return self.write_entries(item.target, item.owner, max(kept, 0))

    cpdef restore(self, bytes data, list registers, bint symbolic, bint for_long=False):
        """Put the objects into a captured state. Its registers become symbols if `symbolic`.

        They are to be played for one step before the next capture, or else `for_long`.
        """
        cdef Item item
        cdef Py_ssize_t number
        self.after_play()
        if for_long:
            self.check_constants()
        self.played, self.played_long = True, for_long
        for item in self.hot:
            item.reset()
        self.begin_reading(data, registers, symbolic)
        while number := self.take():
            self.read_change(self.items[number - 1])
        self.made = None

    cdef int read_change(self, Item item) except -1:
        cdef Py_ssize_t number
        if item.kind == ARRAY:
            memcpy(cnp.PyArray_DATA(item.target), self.cursor, len(<bytes> item.saved))
            self.cursor += len(<bytes> item.saved)
        elif item.kind == LIST:
            (<list> item.target)[:] = self.read_items()
        elif item.kind == CONTAINER:
            objects.refill(item.target, *self.read_items())
        else:
            if not self.take():
                item.target.clear()
            while number := self.take():
                (<dict> item.target)[item.keys[number - 1]] = self.read()
            self.read_entries(item.target)
        return 0


cdef Item _item(target, int kind, owner=dict):
    cdef Item item = Item.__new__(Item)
    item.target, item.kind, item.owner = target, kind, owner
    return item


cdef int _queue_parts(Item item, list waiting) except -1:
    if item.kind == MAPPING:
        for key, value, slot in zip(item.keys, item.saved, item.key_slots):
            if slot is not None and (<Slot> slot).role == VALUE:
                continue
            if not issubclass(type(key), ATOMS):
                waiting.append((key, item.slot))
            if not issubclass(type(value), ATOMS):
                waiting.append((value, item.slot if slot is None else slot))
    elif item.kind == LIST or item.kind == CONTAINER:
        waiting += [(part, item.slot) for part in item.saved if not issubclass(type(part), ATOMS)]
    return 0


cdef bint _is_name(key) except -1:
    return type(key) is str and key.isidentifier()


cdef bytes _fingerprint(value):
    return cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)


cdef inline bint _same(PyObject *one, PyObject *other) noexcept:
    return one == other or _equal(<object> one, <object> other)


cdef bint _equal(one, other) noexcept:
    """Say whether two objects are immutable, and no code could tell them apart but by `is`."""
    cdef double first, second
    cdef Py_ssize_t index
    kind = type(one)
    if kind is not type(other):
        return False
    if kind is float:
        first, second = one, other
        return memcmp(&first, &second, 8) == 0
    if kind is tuple and len(<tuple> one) == len(<tuple> other):
        for index in range(len(<tuple> one)):
            if not _same(<PyObject *> (<tuple> one)[index], <PyObject *> (<tuple> other)[index]):
                return False
        return True
    return (kind is int or kind is str or isinstance(one, cnp.number)) and one == other


cdef bint _same_items(list items, list saved) noexcept:
    cdef Py_ssize_t index
    if len(items) != len(saved):
        return False
    for index in range(len(items)):
        if not _same(PyList_GET_ITEM(items, index), PyList_GET_ITEM(saved, index)):
            return False
    return True
