"""Running one step of the working copy of an env. The action `n_actions` is `reset`."""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.math cimport isfinite
from libc.stdint cimport uint8_t

from fastrl.embedding._results cimport from_reset, from_step, mask_given, one_mask
from fastrl.embedding._scalars cimport allows_any, read_flag, read_reward
from fastrl.recording._trace cimport Placeholder, Trace, the_trace

from fastrl._common.gym_audit import NotCompilable
from fastrl._core.agent_state import Fault
from fastrl._core.errors import error_for
from fastrl.recording._codec import Role
from fastrl.recording.errors import WrongRole
from fastrl.recording.placeholders import Symbol, Unknown, involved_in

cnp.import_array()

cdef Trace trace = the_trace()


@cython.final
cdef class Step:
    """A step as it was recorded: its `events`, and then its outcome or a `python_reason`.

    `reward` and each of the registers' `updates` is a float or an expression. `inputs` and
    `outputs` are the slots of the registers, before and after. `suspects` are the expressions that
    the env's code may have choked on.
    """


@cython.final
cdef class Player:
    """The caller holds the lock of `recorder.py`, and has applied the env's patches."""

    def __init__(self, env, Snapshots snapshots, Codec labels, actions, bint masked, files):
        self.env, self.snapshots, self.labels, self.files = env, snapshots, labels, files
        self.decoder, self.n_actions, self.masked = Decoder(actions), actions.size, masked

    cdef int call(self, Py_ssize_t action) except -1:
        cdef tuple result
        cdef cnp.ndarray mask
        trace.files = self.files
        if action == self.n_actions:
            self.observation, info = from_reset(self.env.reset())
            self.reward, self.terminated, self.truncated = 0.0, False, False
        else:
            result = from_step(self.env.step(self.decoder.decode(action)))
            self.observation, self.reward, info = result[0], result[1], result[4]
            self.terminated = read_flag("terminated", _concrete(result[2]))
            self.truncated = read_flag("truncated", _concrete(result[3]))
            if type(self.reward) is not Symbol:
                self.reward = read_reward(self.reward)
                if not isfinite(<double> self.reward):
                    raise error_for(Fault.BAD_REWARD, "", self.reward)
        if self.masked:
            mask = one_mask(mask_given(self.env, info), self.n_actions)
            if not (self.terminated or allows_any(<uint8_t *> mask.data, self.n_actions)):
                raise error_for(Fault.EMPTY_MASK, "")
            self.mask = PyBytes_FromStringAndSize(mask.data, self.n_actions)
        return 0

    cpdef advance(self, Py_ssize_t action, uint64_t position, list script=None):
        """Take a step from where the env stands, with real numbers."""
        trace.start(position, script, False, False)
        try:
            self.call(action)
        except TypeError as error:
            self.blame_a_log(error)
            raise
        finally:
            trace.thread = 0
            if trace.failure is not None:
                raise trace.failure

    def blame_a_log(self, error):
        """Code in C, such as `heapq`, refuses a placeholder without calling any of its methods."""
        found, names = involved_in(error)
        logs = [slot for slot in self.snapshots.slots if slot.role in (Role.HIDDEN, Role.COUNTED)]
        suspects = [each.slot for each in found if type(each) is Unknown]
        suspects += [slot for slot in logs if slot.name in names]
        suspects += logs if Unknown.__name__ in str(error) else []
        if suspects:
            raise WrongRole(suspects[0], "read")

    cpdef list registers(self):
        """Return the values of the registers at the last capture."""
        return [float(each) for each in self.snapshots.registers]

    def result(self):
        """Return what `advance` led to: state, registers, label, mask, reward and both flags."""
        label, state = self.labels.encode(self.observation), self.snapshots.capture()
        registers = self.registers()
        return state, registers, label, self.mask, self.reward, self.terminated, self.truncated

    def play(self, bytes state, list registers, Py_ssize_t action, uint64_t position, script=None):
        """Return the `result` of a step from a given state."""
        self.snapshots.restore(state, registers, False)
        self.advance(action, position, script)
        return self.result()

    def record(self, bytes state, list registers, Py_ssize_t action, uint64_t position, script=None):
        """Take a step from a given state with placeholders, and return the `Step`."""
        cdef Step step = Step.__new__(Step)
        self.snapshots.restore(state, registers, True)
        step.inputs, step.suspects = self.snapshots.register_slots, []
        trace.start(position, script, True, self.symbolic)
        try:
            self.call(action)
            if trace.recording:
                step.label, step.state = self.labels.encode(self.observation), self.snapshots.capture()
        except NotCompilable:
            raise
        except Exception as error:  # if the step is at fault, it fails again with real numbers
            step.suspects = [each.expression for each in involved_in(error)[0] if type(each) is Symbol]
            trace.note_python("code that needs real numbers")
        finally:
            trace.thread, trace.recording, trace.outer_frame = 0, False, None
            if trace.failure is not None:
                raise trace.failure
        step.events, step.drawn, step.touched = trace.events, trace.drawn, trace.touched
        step.python_reason = trace.python_reason
        if step.python_reason is None:
            step.mask, step.terminated, step.truncated = self.mask, self.terminated, self.truncated
            step.reward, step.outputs = _expression(self.reward), self.snapshots.register_slots
            step.updates = tuple([_expression(each) for each in self.snapshots.registers])
            if action != self.n_actions:
                for slot, _ in self.snapshots.hidden_values:
                    step.touched.add(slot)
        return step


cdef inline object _concrete(value):
    return value.concrete() if isinstance(value, Placeholder) else value


cdef inline object _expression(number):
    return number.expression if type(number) is Symbol else float(number)
