from cpython.object cimport PyObject

from ccvnn.cpu._routines cimport Routine

cdef enum:
    RUNNING
    FAULTED  # a kernel has returned `fault`
    RAISED  # Python code has raised `error`
    OUT_OF_MEMORY
    MISMATCHED  # stacks of different lengths have met, which only a damaged program can cause

cdef struct Stack:
    char* data
    Py_ssize_t length, capacity  # in steps, and in bytes

# One call of a program.
cdef struct Job:
    char** bases  # and after them a copy for each thread, `spacing` apart
    Py_ssize_t spacing
    int threads
    Stack* stacks
    int (*call_host)(Job*, int) except -1
    PyObject* owner
    double* seconds  # if not NULL, how long each thread spends in each of `codes` codes
    Py_ssize_t codes
    int state
    int faulty
    Py_ssize_t fault
    PyObject* error
    char gap[64]  # the rest changes often, so it stays off the cache line that workers read
    Py_ssize_t work  # that the caller has done since it last looked at the clock
    double next_poll

cdef void interpret(Job* job, const Routine* routine) noexcept nogil
