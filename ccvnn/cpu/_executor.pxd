from ccvnn.cpu._link cimport Code


cdef struct Tiling:
    Py_ssize_t rows, tile, tiles
    int parts, count
    Code* full
    Code* last  # for a shorter last tile


cdef class Executable:
    cdef readonly object program
    cdef list steps, allocations
    cdef Tiling* tilings
    cdef object constants
    cdef char* constants_start
    cdef Py_ssize_t step_count, commit, arena_bytes
    cdef int threads
    cdef readonly bint uses_blas
    cdef bint calls_host

    cpdef list run(self, list inputs, list outputs=*)
    cdef int link_region(self, Tiling* tiling, region) except -1
    cdef int execute(self, char** bases) except -1
    cdef int run_regions(self, char** bases, Py_ssize_t start, Py_ssize_t stop) except -1
    cdef int call_host(self, call, char** bases) except -1
