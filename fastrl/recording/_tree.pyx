"""What has been recorded, in the arrays that `_core.envs.recorded` replays. They only grow."""

cimport cython
from libc.stdint cimport intptr_t, uint64_t
from libc.string cimport memcpy, memset

from fastrl.recording._trace cimport CUTS, EVEN, TEST, VALUE, the_trace

from typing import NamedTuple

import numpy as np
from numba import int64

from fastrl._core.agent_state import aligned_zeros
from fastrl._core.envs import recorded
from fastrl._core.envs.recorded import Kind
from fastrl._core.jit.compiler import function_address
from fastrl.recording import programs

assert sizeof(Branch) == recorded.BRANCH.itemsize and sizeof(Outcome) == recorded.OUTCOME.itemsize
assert sizeof(Request) == recorded.REQUEST.itemsize and FILE_SIZE == recorded.FILE_SIZE
assert (BRANCH_LINKS, FIRST_LINK) == (recorded.BRANCH_LINKS, recorded.FIRST_LINK)

MISMATCH = -1
cdef int LOOP = Kind.LOOP, SEARCH = Kind.VALUE, MOST_REPEATS = recorded.MOST_REPEATS
cdef Py_ssize_t ENTRY_BYTES = 150  # of Python's, for an item of a dict


class Arrays(NamedTuple):
    links: object
    branches: object
    cuts: object
    outcomes: object
    instructions: object


@cython.final
cdef class Tree:
    """It takes nothing new once it holds `most_bytes`. State 0, outcome 0 and label 0 are none.

    `questions[branch]` is the (event kind, argument) that a branch asks, and `formulas[outcome]`
    the reward and the updates of an outcome. `n_rules` counts the distinct questions and programs.
    """

    def __init__(self, Py_ssize_t n_actions, Py_ssize_t most_bytes):
        self.n_actions, self.most_bytes = n_actions, most_bytes
        # Pages that are never written take no memory. The limit is checked between additions.
        branches = aligned_zeros((most_bytes // sizeof(Branch) + n_actions + 2**13,), recorded.BRANCH)
        self.arrays = Arrays(
            branches.view(np.int32),
            branches,
            np.zeros(most_bytes // 16 + 2**16, np.int64),
            np.zeros(most_bytes // ENTRY_BYTES + 16, recorded.OUTCOME),
            np.zeros(most_bytes // 64 + 2**16, recorded.INSTRUCTION),
        )
        self.links = <int32_t *> <intptr_t> self.arrays.links.ctypes.data
        self.branches = <Branch *> <intptr_t> self.arrays.branches.ctypes.data
        self.outcomes = <Outcome *> <intptr_t> self.arrays.outcomes.ctypes.data
        self.programs_part = recorded.Programs(instructions=self.arrays.instructions)
        self.programs_address = <void *> <intptr_t> self.programs_part.address
        signature = self.programs_part._numba_type_, int64, int64
        self.execute = <execute_t> <intptr_t> function_address(recorded.execute_at, signature)
        self.n_instructions = 1
        self.labels, self.questions, self.formulas = [None], [], [None]
        self.allocate(n_actions + 1, None)  # state 0, from which nothing is ever recorded
        self.states, self.state_ids, self.label_ids, self.outcome_ids = {}, {}, {}, {}
        self.masks, self.programs, self.templates, self.python_reasons = {}, {}, {}, {}

    @property
    def is_full(self):
        return self.nbytes >= self.most_bytes

    def link(self, Py_ssize_t place):
        return self.links[place]

    def copy_link(self, Py_ssize_t source, Py_ssize_t place):
        self.links[place] = self.links[source]

    def branch(self, int32_t link):
        """Return the place of a branch's first child, and how many draws it skips."""
        return _first_link(link), self.branches[-link].skip

    cpdef int32_t state_id(self, bytes data, Py_ssize_t n_registers) except -1:
        """Return where a state's links begin, or 0 if there is no room for it."""
        state = self.state_ids.get(data)
        if state is None:
            if self.nbytes >= self.most_bytes and self.states:
                return 0
            if self.next_state + self.n_actions >= self.end_of_states:
                size = max(self.n_actions + 1, 1024)  # many together, which suits the cache
                self.next_state = BRANCH_LINKS * self.allocate(size, None)
                self.end_of_states = self.next_state + size
            state = self.next_state
            self.next_state += self.n_actions + 1
            self.states[state], self.state_ids[data] = (data, n_registers), state
            self.nbytes += len(data) + 2 * ENTRY_BYTES
        return state

    def outcome_id(self, Step step):
        """Return the number of a step's outcome, or 0 if there is no room for it."""
        cdef Outcome outcome = Outcome(0, 0, 0, 0, 0, 0, 0, 0.0, 0)
        if self.nbytes >= self.most_bytes:
            return 0
        key = step.python_reason
        if key is None:
            outcome.state = self.state_id(step.state, len(step.updates))
            outcome.label = self.label_ids.setdefault(step.label, len(self.labels))
            if outcome.label == len(self.labels):
                self.labels.append(step.label)
                self.nbytes += len(step.label) + 2 * ENTRY_BYTES  # and what is read from it
            if step.mask is not None:
                mask = self.masks.setdefault(step.mask, step.mask)
                outcome.mask = <intptr_t> <char *> mask
                self.nbytes += len(step.mask)
            outcome.terminated, outcome.truncated = step.terminated, step.truncated
            outcome.computes_reward = type(step.reward) is not float
            outcome.reward = 0.0 if outcome.computes_reward else step.reward
            if step.updates or outcome.computes_reward:
                result = step.reward if outcome.computes_reward else None
                outcome.program = self.program(result, step.updates)
            key = (<char *> &outcome)[:sizeof(Outcome)]
        number = self.outcome_ids.get(key)
        if number is None:
            number = len(self.formulas)
            self.outcomes[<Py_ssize_t> number] = outcome
            self.formulas.append((step.reward, step.updates))
            self.outcome_ids[key] = number
            self.nbytes += 2 * ENTRY_BYTES
            if step.python_reason is not None:
                self.python_reasons[number] = step.python_reason
        return number

    def result(self, Py_ssize_t number, list registers):
        """Return an outcome in the form of `Player.result`."""
        cdef Outcome *outcome = &self.outcomes[number]
        cdef double[FILE_SIZE] file
        _load(file, registers)
        if outcome.program:
            self.execute(self.programs_address, outcome.program, file)
        data, count = self.states[outcome.state]
        mask = (<char *> <intptr_t> outcome.mask)[:self.n_actions] if outcome.mask else None
        reward = file[RESULT] if outcome.computes_reward else outcome.reward
        after = [file[FIRST_REGISTER + index] for index in range(<Py_ssize_t> count)]
        flags = bool(outcome.terminated), bool(outcome.truncated)
        return (data, after, self.labels[outcome.label], mask, reward) + flags

    def evaluate(self, expression, list registers):
        cdef double[FILE_SIZE] file
        _load(file, registers)
        self.execute(self.programs_address, self.program(expression, ()), file)
        return file[RESULT]

    def place_of_value(self, int32_t link, double value):
        """Return the place of a value's link, in the search tree at `link`; -1 if it has none."""
        cdef int64_t key = _key(value)
        cdef Branch *branch
        while link:
            branch = &self.branches[-link]
            if key == branch.a:
                return _first_link(link)
            link = self.links[_first_link(link) + 1 + (key > branch.a)]
        return -1

    def insert(self, Py_ssize_t place, list events, int32_t outcome, is_loop):
        """Follow a step's events from a link, adding what is missing, and return the outcome there.

        That is `MISMATCH` if the recording asks other questions, and 0 if the step is too long to
        replay. `is_loop(i, j)` says whether event j may be taken for event i come round again.
        `repeated` then has the pairs of events that were so taken.
        """
        cdef Py_ssize_t index = 0, last_draw = 0, newest_draw = -1, draw, earlier
        cdef int32_t link
        cdef int64_t key
        cdef Branch *branch
        cdef list path = []  # (event, link), of those that lead here and look at a new draw
        self.repeated = []
        while index < len(events):
            kind, number, argument, child, site = <tuple> events[index]
            draw = last_draw if number < 0 else number
            if draw < last_draw:
                self.looks_back = True  # by a count of draws that the passes of a loop would change
            link = self.links[place]
            if link == 0:
                if self.nbytes >= self.most_bytes:
                    return 0
                earlier = len(path) - 1 if number > newest_draw and not self.looks_back else -1
                while earlier >= 0 and events[path[earlier][0]][4] != site:
                    earlier -= 1
                if earlier >= 0 and is_loop is not None and is_loop(path[earlier][0], index):
                    link = path[earlier][1]
                    skip = draw - last_draw - self.branches[-link].skip
                    self.n_loops += 1
                    link, head = self.add_branch(_branch(LOOP, skip, 0), 1, None), link
                    self.links[_first_link(link)] = head
                else:
                    link = self.new_branch(kind, argument, draw - last_draw)
                    if kind == VALUE:
                        self.branches[-link].a = _key(child)
                publish()
                self.links[place] = link
            if link > 0:
                return MISMATCH
            branch = &self.branches[-link]
            last_draw += branch.skip
            if branch.kind == LOOP:
                place = _first_link(link)
                while path[len(path) - 1][1] != self.links[place]:
                    path.pop()
                self.repeated.append((path.pop()[0], index))
                if len(self.repeated) > MOST_REPEATS:
                    return 0
                continue
            if last_draw != draw or self.questions[-link] != (kind, argument):
                return MISMATCH
            if number > newest_draw:
                newest_draw = number
                path.append((index, link))
            if kind == VALUE:
                key = _key(child)
                while key != branch.a:
                    place = _first_link(link) + 1 + (key > branch.a)
                    if self.links[place] == 0:
                        if self.nbytes >= self.most_bytes:
                            return 0
                        link = self.add_branch(_branch(SEARCH, 0, key), 3, None)
                        publish()
                        self.links[place] = link
                    link = self.links[place]
                    branch = &self.branches[-link]
                child = 0
            place, index = _first_link(link) + <Py_ssize_t> child, index + 1
        if self.links[place] == 0:
            publish()
            self.links[place] = outcome
            self.n_leaves += 1
        return self.links[place] if self.links[place] >= 0 else MISMATCH

    cdef Py_ssize_t allocate(self, Py_ssize_t n_links, question) except -1:
        """Return the first of as many branches as make room for so many links."""
        cdef Py_ssize_t first = len(self.questions), count = (n_links - 1) // BRANCH_LINKS + 1
        self.questions += [question] * count
        self.nbytes += count * (sizeof(Branch) + 8)
        return first

    cdef int32_t add_branch(self, Branch branch, Py_ssize_t n_children, question) except 0:
        cdef Py_ssize_t index = self.allocate(FIRST_LINK + n_children, question)
        self.branches[index] = branch
        return -index

    cdef int32_t new_branch(self, kind, argument, int32_t skip) except 0:
        cdef Branch branch = _branch(0, skip, 0)
        template = self.templates.get((kind, argument))
        if template is None:
            template = self.templates[kind, argument] = (kind, argument), *self._template(kind, argument)
            self.nbytes += 2 * ENTRY_BYTES
            self.n_rules += 1
        question, n_children, branch.kind, branch.argument, branch.a, branch.b, branch.c = template
        return self.add_branch(branch, n_children, question)

    def _template(self, kind, argument):
        """Return a branch's number of children, kind, argument, a, b and c."""
        if kind == EVEN:
            return argument, Kind.EVEN, argument, 0, 0, 0
        if kind == VALUE:
            return 3, Kind.VALUE, self.program(argument, ()), 0, 0, 0
        if kind == TEST:
            if interval := programs.as_interval(argument):
                return 2, Kind.COMPARE, interval[0], *np.array(interval[1:]).view(np.int64).tolist()
            return 2, Kind.TEST, self.program(argument, ()), 0, 0, 0
        cuts = np.frombuffer(argument, np.int64)
        if len(cuts) <= 3:
            return len(cuts) + 1, Kind.FEW_CUTS, 0, *[*cuts.tolist(), 2**53, 2**53][:3]
        # A guide table (Chen and Asau, 1974) says where among the cuts to start looking.
        shift = 53 - (2 * len(cuts)).bit_length()
        guide = np.searchsorted(cuts, np.arange(0, 2**53, 1 << shift), "right")
        words, first = np.concatenate([guide, cuts, [2**53]]), self.n_cuts
        self.arrays.cuts[first : first + len(words)] = words
        self.n_cuts += len(words)
        self.nbytes += 2 * words.nbytes
        return len(cuts) + 1, Kind.CUTS, shift, first, first + len(guide), 0

    cdef int32_t program(self, result, tuple updates) except -1:
        start = self.programs.get((result, updates))
        if start is None:
            program, start = programs.program_for(result, updates), self.n_instructions
            for count, (*places, constant) in enumerate(program, 1):
                row = *places, count == len(program), b"", constant
                self.arrays.instructions[self.n_instructions] = row
                self.n_instructions += 1
            start = self.programs[result, updates] = start if program else 0
            self.nbytes += 2 * ENTRY_BYTES + 64 * len(program)
            self.n_rules += 1
        return start


cdef inline Py_ssize_t _first_link(int32_t link) noexcept:
    return FIRST_LINK - BRANCH_LINKS * <Py_ssize_t> link


cdef inline Branch _branch(int32_t kind, int32_t skip, int64_t a) noexcept:
    cdef Branch branch
    memset(&branch, 0, sizeof(Branch))
    branch.kind, branch.skip, branch.a = kind, skip, a
    return branch


cdef inline int _load(double *file, list registers) except -1:
    cdef Py_ssize_t index
    for index in range(len(registers)):
        file[FIRST_REGISTER + index] = registers[index]
    return 0


cdef inline int64_t _key(double value) noexcept:
    cdef uint64_t word
    value += 0.0
    memcpy(&word, &value, 8)
    return <int64_t> the_trace().bits_at(word, 0)
