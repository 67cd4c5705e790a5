cimport cython

from ccvnn.cpu._interpreter cimport Job
from ccvnn.cpu._pacing cimport Pace
from ccvnn.cpu._routines cimport Linker


@cython.final
cdef class Executable:
    cdef readonly object program
    cdef Linker linked
    cdef list allocations
    cdef object constants
    cdef char* constants_start
    cdef Py_ssize_t arena_bytes, spacing, stacks
    cdef int threads
    cdef readonly bint uses_blas
    cdef bint is_brief, is_paced
    cdef Pace pace

    cpdef list run(self, list inputs, list outputs=*)
    cdef list execute(self, list inputs, list outputs, double* seconds)
    cdef int finish(self, Job* job) except -1
