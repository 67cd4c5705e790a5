"""Runs routines: tile by tile and step by step, without the GIL.

Each function that runs something returns whether the job has stopped.
"""

from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy

from ccvnn.cpu._abi cimport MAX_OPERANDS
from ccvnn.cpu._link cimport BY_PART, BY_ROW, BY_THREAD, Address, Code, Loop
from ccvnn.cpu._matrices cimport run_small
from ccvnn.cpu._pool cimport WAITING, now, run_parts
from ccvnn.cpu._routines cimport BRANCH, GENERATED, REPEAT, TILES, Control, Cursor

from ccvnn.cpu import resources

cdef extern from * nogil:
    enum:
        ORDERED "__ATOMIC_SEQ_CST"
    int load "__atomic_load_n"(int* p, int order)
    bint replace "__sync_bool_compare_and_swap"(int* p, int old, int new)

cdef double SECONDS_BETWEEN_POLLS = 0.05
cdef double MEMORY_BYTES = resources.memory_bytes()

cdef enum:
    WORK_BETWEEN_CLOCKS = 250_000
    HAS_STOPPED = -2  # in place of a count

# Where one thread has got to.
cdef struct Place:
    Job* job
    char** bases
    Py_ssize_t position[3]
    bint fresh[3]  # whether a result holds nothing yet, by what its instruction keeps
    Py_ssize_t work
    double* seconds

cdef struct Fork:
    Job* job
    const Control* region


cdef void interpret(Job* job, const Routine* routine) noexcept nogil:
    cdef Place place
    job.state, job.work, job.next_poll = RUNNING, 0, 0
    begin(&place, job, 0, 0)
    run(&place, routine)


cdef inline void begin(Place* place, Job* job, int part, int thread) noexcept nogil:
    place.job, place.bases, place.work = job, job.bases, 0 if thread else job.work
    place.position[BY_ROW], place.position[BY_PART], place.position[BY_THREAD] = 0, part, thread
    place.fresh[0], place.fresh[1], place.fresh[2] = True, True, False
    place.seconds = job.seconds + thread * job.codes if job.seconds else NULL


cdef inline char* resolve(const Place* place, const Address* address) noexcept nogil:
    return (place.bases[address.base] + address.offset
            + address.step * place.position[address.moves_by])


cdef inline bint run(Place* place, const Routine* routine) noexcept nogil:
    if place.seconds:
        return run_timed(place, routine)
    return run_codes(place, routine.codes, routine.count)


cdef bint run_timed(Place* place, const Routine* routine) noexcept nogil:
    cdef double start, end = now()
    cdef Py_ssize_t i
    for i in range(routine.count):
        if run_codes(place, &routine.codes[i], 1):
            return True
        start, end = end, now()
        place.seconds[routine.codes[i].number] += end - start
    return False


cdef inline bint run_codes(Place* place, const Code* code, Py_ssize_t count) noexcept nogil:
    cdef char* data[MAX_OPERANDS + 1]
    cdef Py_ssize_t _, fault
    cdef int k
    for _ in range(count):
        if code.kernel:
            data[0], data[1] = resolve(place, &code.address[0]), resolve(place, &code.address[1])
            for k in range(2, code.block.operands):
                data[k] = resolve(place, &code.address[k])
            if code.depth:
                fault = run_loops(code, 0, data, place.fresh[code.keeps])
            else:
                fault = code.kernel(&code.block, data, place.fresh[code.keeps])
            if fault:
                return stop(place.job, FAULTED, code, fault)
        elif run_control(place, code):
            return True
        if has_worked(place, code.work):
            return True
        code += 1
    return False


cdef Py_ssize_t run_loops(const Code* code, int level, char** start, bint fresh) noexcept nogil:
    cdef const Loop* loop = &code.outer[level]
    cdef char* data[MAX_OPERANDS + 1]
    cdef Py_ssize_t i, fault
    cdef int k
    for i in range(loop.extent):
        for k in range(code.block.operands):
            data[k] = start[k] + i * loop.stride[k]
        if level + 1 == code.depth:
            fault = code.kernel(&code.block, data, fresh)
        else:
            fault = run_loops(code, level + 1, data, fresh)
        fresh = fresh and loop.stride[0] != 0
        if fault:
            return fault
    return 0


cdef bint run_control(Place* place, const Code* code) noexcept nogil:
    cdef const Control* control = <const Control*>code.control
    cdef Job* job = place.job
    cdef Fork fork = Fork(job, control)
    cdef char* index
    cdef int64_t chosen
    if control.kind == REPEAT:
        return repeat(place, code, control)
    if control.kind == GENERATED:
        return control.entry(place, control.routines[0].codes, place.bases, place.position,
                             control.rows)
    if control.kind == BRANCH:
        index = resolve(place, &control.flag)
        chosen = index[0] != 0 if control.flag_bytes == 1 else (<int64_t*>index)[0]
        return run(place, &control.routines[min(max(chosen, 0), control.count - 1)])
    if control.kind == TILES:
        job.work = place.work
        run_parts(run_part, &fork, control.parts, job.threads)
        place.work = job.work
    elif not (control.small and run_small(control.small, job.bases)):
        with gil:
            call_python(job, code)
    return job.state != RUNNING


cdef void run_part(void* opaque, int part, int thread) noexcept nogil:
    cdef Job* job = (<Fork*>opaque).job
    cdef const Control* region = (<Fork*>opaque).region
    cdef Place place
    if part == WAITING:
        if region.repeats:  # another thread's loop may never end
            poll_signals(job)
        return
    begin(&place, job, part, thread)
    if region.repeats:  # each thread moves its own cursors
        place.bases = job.bases + (thread + 1) * job.spacing
        memcpy(place.bases, job.bases, job.spacing * sizeof(char*))
    cdef Py_ssize_t tile, parts = region.parts
    for tile in range(region.count * part // parts, region.count * (part + 1) // parts):
        place.position[BY_ROW] = tile * region.tile
        if load(&job.state, ORDERED) != RUNNING or run(
                &place, &region.routines[(tile + 1) * region.tile > region.rows]):
            break
        place.fresh[1] = False
    if thread == 0:
        job.work = place.work


cdef bint repeat(Place* place, const Code* code, const Control* loop) noexcept nogil:
    cdef char** bases = place.bases
    cdef Py_ssize_t step = 0, room = 1, sign = -1 if loop.reverse else 1
    cdef Py_ssize_t count = open_loop(place, code, 0)
    cdef int i
    if count == HAS_STOPPED:
        return True
    while step != count:
        if loop.has_flag:
            if run(place, &loop.routines[1]):
                return True
            if not resolve(place, &loop.flag)[0]:
                break
            if step == room:
                room = grow_stacks(place, code, 0, step)
                if room == HAS_STOPPED:
                    return True
        if run(place, &loop.routines[0]) or has_worked(place, code.work):
            return True
        step += 1
        for i in range(loop.moving):
            bases[loop.cursors[i].base] += sign * loop.cursors[i].stride
        for i in range(0, 2 * loop.swap_count, 2):
            bases[loop.swaps[i]], bases[loop.swaps[i + 1]] = (
                bases[loop.swaps[i + 1]], bases[loop.swaps[i]])
    close_stacks(place, code, 0, step)
    return False


# Generated code calls the next six functions too. All but one are given a code by its number.

cdef Py_ssize_t open_loop(Place* place, const Code* codes, Py_ssize_t number) noexcept nogil:
    """Put a loop's cursors at its first step, and return its length, or -1 if that is not known."""
    cdef const Code* code = codes + number
    cdef const Control* loop = <const Control*>code.control
    cdef Stack* stacks = place.job.stacks
    cdef char** bases = place.bases
    cdef const Cursor* cursor
    cdef Py_ssize_t count = loop.count
    cdef int i
    for i in range(loop.cursor_count):
        cursor = &loop.cursors[i]
        if cursor.stack < 0:
            bases[cursor.base] = resolve(place, &cursor.start)
        elif not cursor.is_written:
            if count >= 0 and count != stacks[cursor.stack].length:
                stop(place.job, MISMATCHED, code, 0)
                return HAS_STOPPED
            bases[cursor.base], count = stacks[cursor.stack].data, stacks[cursor.stack].length
    if loop.count < 0 and make_room(place, code, 0, max(count, 1)):
        return HAS_STOPPED
    for i in range(loop.moving if loop.reverse and count > 0 else 0):
        bases[loop.cursors[i].base] += (count - 1) * loop.cursors[i].stride
    return count


cdef Py_ssize_t grow_stacks(Place* place, const Code* codes, Py_ssize_t number,
                            Py_ssize_t step) noexcept nogil:
    """Return the steps that a loop has room for, now that it has filled its stacks."""
    cdef Py_ssize_t room = 2 * step + 30
    return HAS_STOPPED if make_room(place, codes + number, step, room) else room


cdef Py_ssize_t close_stacks(Place* place, const Code* codes, Py_ssize_t number,
                             Py_ssize_t steps) noexcept nogil:
    cdef const Control* loop = <const Control*>codes[number].control
    cdef int i
    for i in range(loop.cursor_count if loop.count < 0 else 0):
        if loop.cursors[i].is_written:
            place.job.stacks[loop.cursors[i].stack].length = steps
    return 0


cdef Py_ssize_t run_one(Place* place, Code* codes, Py_ssize_t number) noexcept nogil:
    cdef Routine one = Routine(codes + number, 1)
    return HAS_STOPPED if run(place, &one) else 0


cdef Py_ssize_t fail(Place* place, const Code* codes, Py_ssize_t number,
                     Py_ssize_t fault) noexcept nogil:
    return stop(place.job, FAULTED, codes + number, fault)


cdef Py_ssize_t poll(Place* place) noexcept nogil:
    return HAS_STOPPED if has_worked(place, WORK_BETWEEN_CLOCKS + 1) else 0


STOPPED, work_between_clocks = HAS_STOPPED, WORK_BETWEEN_CLOCKS
callbacks = {
    "open": <size_t>open_loop,
    "grow": <size_t>grow_stacks,
    "close": <size_t>close_stacks,
    "run": <size_t>run_one,
    "fail": <size_t>fail,
    "poll": <size_t>poll,
}


cdef bint make_room(Place* place, const Code* code, Py_ssize_t step,
                    Py_ssize_t room) noexcept nogil:
    """Grow the stacks that a loop writes to `room` steps, and put their cursors at `step`."""
    cdef const Control* loop = <const Control*>code.control
    cdef const Cursor* cursor
    cdef Stack* stack
    cdef char* data
    cdef double total = 0
    cdef int i
    for i in range(loop.cursor_count):
        cursor = &loop.cursors[i]
        if cursor.is_written:
            stack = &place.job.stacks[cursor.stack]
            total += <double>room * cursor.stride
            if total > MEMORY_BYTES:
                return stop(place.job, OUT_OF_MEMORY, code, step)
            if stack.capacity <= room * cursor.stride:
                data = <char*>realloc(stack.data, room * cursor.stride + 1)
                if not data:
                    return stop(place.job, OUT_OF_MEMORY, code, step)
                stack.data, stack.capacity = data, room * cursor.stride + 1
            place.bases[cursor.base] = stack.data + step * cursor.stride
    return False


cdef bint stop(Job* job, int state, const Code* code, Py_ssize_t fault) noexcept nogil:
    if replace(&job.state, RUNNING, state):
        job.faulty, job.fault = code.number, fault
    return True


cdef inline bint has_worked(Place* place, Py_ssize_t work) noexcept nogil:
    """Count some work, and now and then see whether the job should stop."""
    place.work += work
    if place.work <= WORK_BETWEEN_CLOCKS or not work:
        return False
    place.work = 0
    if place.position[BY_THREAD] == 0:
        poll_signals(place.job)
    return load(&place.job.state, ORDERED) != RUNNING


cdef void poll_signals(Job* job) noexcept nogil:
    cdef double time = now()
    if time > job.next_poll:
        if job.next_poll and not job.error:
            with gil:
                call_python(job, NULL)
        job.next_poll = time + SECONDS_BETWEEN_POLLS


cdef void call_python(Job* job, const Code* host_call) noexcept:
    """Make any call to NumPy, then run Python's signal handlers. An exception stops the job."""
    # Under scipy.special.errstate a borrowed loop leaves an error, on whichever thread ran it.
    PyErr_Clear()
    try:
        if host_call:
            job.call_host(job, host_call.number)
        PyErr_CheckSignals()
    except BaseException as error:
        Py_INCREF(error)
        job.error, job.state = <PyObject*>error, RAISED
