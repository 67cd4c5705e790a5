cimport cython

from ccvnn.cpu._link cimport Code


cdef struct Tiling:
    Py_ssize_t rows, tile, tiles
    int parts, count
    Code* full
    Code* last  # for a shorter last tile


# One call's way through a run of regions.
cdef struct Job:
    char** bases
    Tiling* tiling
    bint interruptible
    int state
    int faulty  # the instruction, and what its kernel returned
    Py_ssize_t fault
    char gap[64]  # the rest changes often, so it stays off the cache line that workers read
    double steps  # that the caller has taken since it last looked at the clock
    double next_poll


@cython.final
cdef class Executable:
    cdef readonly object program
    cdef list steps, allocations
    cdef Tiling* tilings
    cdef object constants
    cdef char* constants_start
    cdef Py_ssize_t step_count, commit, arena_bytes
    cdef int threads
    cdef readonly bint uses_blas
    cdef bint calls_host, is_brief

    cpdef list run(self, list inputs, list outputs=*)
    cdef int link_region(self, Tiling* tiling, region) except -1
    cdef int execute(self, char** bases) except -1
    cdef int run_regions(self, char** bases, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef Py_ssize_t run_until_fault(self, Job* job, Py_ssize_t i, Py_ssize_t stop) noexcept nogil
    cdef int call_host(self, call, char** bases) except -1
