"""Runs programs: tile by tile, without the GIL, and allocating nothing but the outputs."""

import builtins

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from ccvnn.cpu._abi cimport MAX_OPERANDS
from ccvnn.cpu._allocator cimport Layout
from ccvnn.cpu._link cimport (
    ARENA, BY_PART, BY_ROW, BY_THREAD, CONSTANTS, FIRST_ARGUMENT, Address, Loop, link, locate,
)
from ccvnn.cpu._pool cimport now, run_parts, start_workers

from ccvnn.compiler.program import ALIGNMENT, Region
from ccvnn.cpu.threads import single_threaded_blas

cdef extern from * nogil:
    enum:
        ORDERED "__ATOMIC_SEQ_CST"
    int load "__atomic_load_n"(int* p, int order)
    bint replace "__sync_bool_compare_and_swap"(int* p, int old, int new)

cdef extern from "Python.h":
    int check_signals "PyErr_CheckSignals"()

cnp.import_array()

cdef double SECONDS_BETWEEN_POLLS = 0.05
cdef double STEPS_BETWEEN_CLOCKS = 250_000
cdef double BRIEF_CYCLES = 20_000  # releasing the GIL for less would cost more than it frees
cdef Py_ssize_t LARGEST_KEPT_ARENA = 256 << 20

# Arenas that no call is using. All programs share them, so memory follows the largest need.
cdef list spare_arenas = []

cdef enum:
    RUNNING
    FAULTED
    INTERRUPTED


cdef Py_ssize_t run_loops(const Code* code, int level, char** start, bint fresh) noexcept nogil:
    if level == code.depth:
        return code.kernel(&code.block, start, fresh)
    cdef const Loop* loop = &code.outer[level]
    cdef char* data[MAX_OPERANDS]
    cdef Py_ssize_t i, fault
    cdef int k
    for i in range(loop.extent):
        for k in range(code.block.operands):
            data[k] = start[k] + i * loop.stride[k]
        fault = run_loops(code, level + 1, data, fresh and (i == 0 or loop.stride[0] != 0))
        if fault:
            return fault
    return 0


cdef inline void run_tile(Job* job, const Code* codes, const Py_ssize_t* position,
                          bint first) noexcept nogil:
    cdef char* data[MAX_OPERANDS]
    cdef const Code* code
    cdef const Address* address
    cdef Py_ssize_t fault
    cdef int i, k
    cdef double steps = job.steps if position[BY_THREAD] == 0 else 0
    for i in range(job.tiling.count):
        code = &codes[i]
        for k in range(code.block.operands):
            address = &code.address[k]
            data[k] = (job.bases[address.base] + address.offset
                       + address.step * position[address.moves_by])
        fault = run_loops(code, 0, data, first or not code.accumulates)
        if fault:
            if replace(&job.state, RUNNING, FAULTED):
                job.faulty, job.fault = i, fault
            return
        if position[BY_THREAD] == 0 and job.interruptible:
            steps += code.steps
            if steps > STEPS_BETWEEN_CLOCKS:
                steps = 0
                if poll_signals(job):
                    return
    if position[BY_THREAD] == 0:
        job.steps = steps


cdef bint poll_signals(Job* job) noexcept nogil:
    """Run Python's signal handlers now and then. One that raises leaves its exception set."""
    cdef double time = now()
    if job.next_poll and time > job.next_poll:
        with gil:
            if check_signals():
                job.state = INTERRUPTED
    if time > job.next_poll:
        job.next_poll = time + SECONDS_BETWEEN_POLLS
    return job.state == INTERRUPTED


cdef void run_part(void* opaque, int part, int thread) noexcept nogil:
    cdef Job* job = <Job*>opaque
    cdef const Tiling* tiling = job.tiling
    cdef Py_ssize_t[3] position
    cdef Py_ssize_t tile, first = tiling.tiles * part // tiling.parts
    cdef bint is_short
    position[BY_PART], position[BY_THREAD] = part, thread
    for tile in range(first, tiling.tiles * (part + 1) // tiling.parts):
        if load(&job.state, ORDERED) != RUNNING:
            return
        position[BY_ROW] = tile * tiling.tile
        is_short = position[BY_ROW] + tiling.tile > tiling.rows
        run_tile(job, tiling.last if is_short else tiling.full, position, tile == first)


cdef char* aligned_start(cnp.ndarray memory):
    cdef char* start = <char*>cnp.PyArray_DATA(memory)
    return start + (-<size_t>start & 63)


@cython.final
cdef class Executable:
    """A program linked to this machine's kernels. Several threads may run it at once."""

    def __init__(self, program):
        cdef Py_ssize_t i
        self.program, self.steps, self.commit = program, program.steps, program.commit
        self.allocations = [Layout(array) for array in program.outputs]
        self.threads = min(program.threads, max([r.parts for r in program.regions], default=1))
        cycles = sum([region.cycles for region in program.regions])
        self.is_brief = self.threads == 1 and cycles < BRIEF_CYCLES
        self.arena_bytes = program.arena_bytes + self.threads * program.scratch_bytes + ALIGNMENT

        self.constants = np.empty(program.constant_bytes + ALIGNMENT, np.uint8)
        self.constants_start = aligned_start(self.constants)
        for buffer, data in program.constants.items():
            memcpy(self.constants_start + <Py_ssize_t>buffer.place, <char*>data, len(data))

        self.tilings = <Tiling*>zeroed(len(self.steps), sizeof(Tiling))
        self.step_count = len(self.steps)
        for i, step in enumerate(self.steps):
            if isinstance(step, Region):
                self.link_region(&self.tilings[i], step)
            else:
                self.calls_host = True

    def __dealloc__(self):
        cdef Py_ssize_t i
        cdef int j
        for i in range(self.step_count):
            for j in range(2 * self.tilings[i].count):
                PyMem_Free(self.tilings[i].full[j].outer)
            PyMem_Free(self.tilings[i].full)
        PyMem_Free(self.tilings)

    cdef int link_region(self, Tiling* tiling, region) except -1:
        cdef int i
        tiling.rows, tiling.tile, tiling.parts = region.rows, region.tile, region.parts
        tiling.tiles = (tiling.rows + tiling.tile - 1) // tiling.tile
        tiling.full = <Code*>zeroed(2 * len(region.instructions), sizeof(Code))
        tiling.count = len(region.instructions)
        tiling.last = tiling.full + tiling.count
        for i, instruction in enumerate(region.instructions):
            link(&tiling.full[i], instruction, self.program, tiling.tile, tiling.tile)
            if tiling.rows % tiling.tile:
                link(&tiling.last[i], instruction, self.program, tiling.rows % tiling.tile,
                     tiling.tile)
            if instruction.form == "contract" and tiling.full[i].block.loop != NULL:
                self.uses_blas = True
        return 0

    cpdef list run(self, list inputs, list outputs=None):
        """Fill and return the outputs, which are new unless they are given.

        The caller vouches that the arrays are as compiled for, and that no output overlaps another.
        """
        if outputs is None:
            outputs = [(<Layout>layout).new() for layout in self.allocations]
        cdef cnp.ndarray arena = spare_arenas.pop() if spare_arenas else None
        if arena is None or cnp.PyArray_DIM(arena, 0) < self.arena_bytes:
            arena = None  # free the old one first
            arena = np.empty(self.arena_bytes, np.uint8)
        start_workers(self.threads)

        cdef Py_ssize_t i, n = len(inputs)
        cdef char** bases = <char**>PyMem_Malloc(
            (FIRST_ARGUMENT + n + len(outputs)) * sizeof(char*))
        if not bases:
            raise MemoryError
        try:
            bases[ARENA], bases[CONSTANTS] = aligned_start(arena), self.constants_start
            for i in range(n):
                bases[FIRST_ARGUMENT + i] = cnp.PyArray_BYTES(<cnp.ndarray>inputs[i])
            for i in range(len(outputs)):
                bases[FIRST_ARGUMENT + n + i] = cnp.PyArray_BYTES(<cnp.ndarray>outputs[i])
            if self.uses_blas:
                with single_threaded_blas():
                    self.execute(bases)
            else:
                self.execute(bases)
        finally:
            PyMem_Free(bases)
            if cnp.PyArray_DIM(arena, 0) <= LARGEST_KEPT_ARENA:
                spare_arenas.append(arena)
        return outputs

    cdef int execute(self, char** bases) except -1:
        cdef Py_ssize_t i, start = 0
        for i in range(self.step_count if self.calls_host else 0):
            if not self.tilings[i].parts:
                self.run_regions(bases, start, i)
                self.call_host(self.steps[i], bases)
                start = i + 1
        return self.run_regions(bases, start, self.step_count)

    cdef int run_regions(self, char** bases, Py_ssize_t start, Py_ssize_t stop) except -1:
        cdef Job job
        cdef Py_ssize_t i
        job.bases, job.state, job.steps, job.next_poll = bases, RUNNING, 0, 0
        if self.is_brief:
            i = self.run_until_fault(&job, start, stop)
        else:
            with nogil:
                i = self.run_until_fault(&job, start, stop)
        if job.state == INTERRUPTED:
            raise_pending()
        if job.state == FAULTED:
            raise fault_of(self.steps[i - 1].instructions[job.faulty], job.fault)
        return 0

    cdef Py_ssize_t run_until_fault(self, Job* job, Py_ssize_t i, Py_ssize_t stop) noexcept nogil:
        while i < stop and job.state == RUNNING:
            job.tiling, job.interruptible = &self.tilings[i], i < self.commit
            run_parts(run_part, job, job.tiling.parts, self.threads)
            i += 1
        return i

    cdef int call_host(self, call, char** bases) except -1:
        cdef Address address
        arrays = []
        for array in call.results + call.arguments:
            locate(&address, array, self.program)
            arrays.append(Layout(array).over(bases[address.base] + address.offset))
        count = len(call.results)
        try:
            # Copies, because a traceback could keep an argument alive beyond the call.
            values = call.function(*[array.copy() for array in arrays[count:]])
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(located(error, call.source)) from None
        for array, value in zip(arrays, values if count > 1 else [values]):
            array[...] = value
        PyErr_CheckSignals()
        return 0


cdef void* zeroed(size_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count, size)
    if not memory:
        raise MemoryError
    return memory


cdef int raise_pending() except -1:
    return -1


cdef str located(message, source):
    return f"{message}\n  at {source}" if source else f"{message}"


cdef fault_of(instruction, Py_ssize_t fault):
    if instruction.kernel == "ensure":
        name, message = instruction.params
        return getattr(builtins, name)(located(message, instruction.source))
    length = [operand.core for operand in instruction.operands if operand.core][0][0]
    message = f"index {fault} is out of bounds for an axis of size {length}"
    return IndexError(located(message, instruction.source))
