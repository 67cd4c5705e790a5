"""Calls of a program: its memory before, and its errors after."""

import builtins

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from ccvnn.cpu._allocator cimport Layout
from ccvnn.cpu._interpreter cimport FAULTED, MISMATCHED, RUNNING, Stack, interpret
from ccvnn.cpu._link cimport ARENA, CONSTANTS, FIRST_ARGUMENT, Address, locate
from ccvnn.cpu._pacing cimport count_call, is_on_trial
from ccvnn.cpu._pool cimport now, start_workers

from ccvnn.compiler.program import ALIGNMENT, Form, cycles_of
from ccvnn.cpu.blas import single_threaded_blas

cnp.import_array()

cdef double BRIEF_CYCLES = 20_000  # releasing the GIL for less would cost more than it frees
cdef double PACED_CYCLES = 400_000  # a longer region repays its threads wherever they are
cdef Py_ssize_t LARGEST_KEPT_ARENA = 256 << 20

# Arenas that no call is using. All programs share them, so memory follows the largest need.
# The None keeps the list from shrinking, and so from being allocated anew in each call.
cdef list spare_arenas = [None]


cdef char* aligned_start(cnp.ndarray memory):
    cdef char* start = <char*>cnp.PyArray_DATA(memory)
    return start + (-<size_t>start & 63)


@cython.final
cdef class Executable:
    """A program linked to this machine's kernels. Several threads may run it at once."""

    def __init__(self, program, int threads):
        self.program, self.stacks = program, program.stacks
        self.allocations = [Layout(array) for array in program.outputs]
        shared = [region for region in program.regions if region.parts > 1]
        self.threads = min(threads, max([region.parts for region in shared], default=1))
        self.is_brief = self.threads == 1 and cycles_of(program.steps) < BRIEF_CYCLES
        self.is_paced = self.threads > 1 and all([r.cycles < PACED_CYCLES for r in shared])
        self.arena_bytes = program.arena_bytes + self.threads * program.scratch_bytes + ALIGNMENT
        # A cache line lies between two threads' copies of the base addresses.
        self.spacing = FIRST_ARGUMENT + program.pointers + ALIGNMENT // sizeof(char*)

        self.constants = np.empty(program.constant_bytes + ALIGNMENT, np.uint8)
        self.constants_start = aligned_start(self.constants)
        for buffer, data in program.constants.items():
            memcpy(self.constants_start + <Py_ssize_t>buffer.place, <char*>data, len(data))
        self.linked = Linker(program)
        self.uses_blas = self.linked.uses_blas

    cpdef list run(self, list inputs, list outputs=None):
        """Fill and return the outputs, which are new unless they are given.

        The caller vouches that the arrays are as compiled for, and that no output overlaps another.
        """
        return self.execute(inputs, outputs, NULL)

    def time(self, list inputs):
        """Run once, and return each step and instruction with the seconds of each thread in it."""
        origins = self.linked.origins
        seconds = np.zeros((self.threads, len(origins)))
        self.execute(inputs, None, <double*>cnp.PyArray_DATA(seconds))
        return origins, seconds

    cdef list execute(self, list inputs, list outputs, double* seconds):
        if outputs is None:
            outputs = [(<Layout>layout).new() for layout in self.allocations]
        cdef cnp.ndarray arena = spare_arenas.pop() if len(spare_arenas) > 1 else None
        if arena is None or cnp.PyArray_DIM(arena, 0) < self.arena_bytes:
            arena = None  # free the old one first
            arena = np.empty(self.arena_bytes, np.uint8)
        start_workers(self.threads)

        cdef Py_ssize_t i, n = len(inputs), addresses = (self.threads + 1) * self.spacing
        cdef Job job
        job.bases = <char**>PyMem_Malloc(addresses * sizeof(char*) + self.stacks * sizeof(Stack))
        if not job.bases:
            raise MemoryError
        job.spacing, job.threads, job.error = self.spacing, self.threads, NULL
        job.stacks = <Stack*>memset(job.bases + addresses, 0, self.stacks * sizeof(Stack))
        job.call_host, job.owner = call_host, <PyObject*>self
        job.seconds, job.codes = seconds, len(self.linked.origins)
        try:
            job.bases[ARENA], job.bases[CONSTANTS] = aligned_start(arena), self.constants_start
            for i in range(n):
                job.bases[FIRST_ARGUMENT + i] = cnp.PyArray_BYTES(<cnp.ndarray>inputs[i])
            for i in range(len(outputs)):
                job.bases[FIRST_ARGUMENT + n + i] = cnp.PyArray_BYTES(<cnp.ndarray>outputs[i])
            if self.uses_blas:
                with single_threaded_blas():
                    self.finish(&job)
            else:
                self.finish(&job)
        finally:
            for i in range(self.stacks):
                free(job.stacks[i].data)
            PyMem_Free(job.bases)
            if cnp.PyArray_DIM(arena, 0) <= LARGEST_KEPT_ARENA:
                spare_arenas.append(arena)
        return outputs

    cdef int finish(self, Job* job) except -1:
        """Run a job, and raise whatever stopped it."""
        cdef double start = now() if self.is_paced and is_on_trial(&self.pace) else 0
        if self.pace.is_alone:
            job.threads = 1
        if self.is_brief:
            interpret(job, &self.linked.main)
        else:
            with nogil:
                interpret(job, &self.linked.main)
        PyErr_Clear()  # see call_python
        if self.is_paced:
            count_call(&self.pace, now() - start if start else 0)
        if job.state == RUNNING:
            return 0
        if job.error:
            error = <object>job.error
            Py_DECREF(error)
            raise error
        origin = self.linked.origins[job.faulty]
        if job.state == FAULTED:
            raise fault_of(origin, job.fault)
        if job.state == MISMATCHED:
            raise ValueError("the program is damaged: a loop reads stacks of different lengths")
        raise MemoryError(located(
            f"there is no memory to keep more than {job.fault:,} steps of a loop for its gradient",
            origin.source))


cdef int call_host(Job* job, int number) except -1:
    cdef Executable self = <Executable>job.owner
    cdef Address address
    call, arrays = self.linked.origins[number], []
    for array in call.results + call.arguments:
        locate(&address, array, self.program)
        arrays.append(Layout(array).over(job.bases[address.base] + address.offset))
    count = len(call.results)
    try:
        # Copies, because a traceback could keep an argument alive beyond the call.
        values = call.function(*[array.copy() for array in arrays[count:]])
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(located(error, call.source)) from None
    for array, value in zip(arrays, values if count > 1 else [values]):
        array[...] = value
    return 0


cdef str located(message, source):
    return f"{message}\n  at {source}" if source else f"{message}"


cdef fault_of(instruction, Py_ssize_t fault):
    if instruction.form is Form.MAP:
        name, message = instruction.statements[0].params
        return getattr(builtins, name)(located(message, instruction.source))
    length = [operand.core for operand in instruction.operands if operand.core][0][0]
    message = f"index {fault} is out of bounds for an axis of size {length}"
    return IndexError(located(message, instruction.source))
