from ccvnn.cpu._link cimport Address, Code
from ccvnn.cpu._matrices cimport SmallCall

cdef enum:
    TILES
    REPEAT
    BRANCH
    HOST
    GENERATED

# Takes the interpreter's place, the codes that it may call, the bases, the position and the rows.
ctypedef bint (*MachineCode)(void*, const Code*, char**, Py_ssize_t*, Py_ssize_t) noexcept nogil

cdef struct Routine:
    Code* codes
    Py_ssize_t count

cdef struct Cursor:
    int base
    int stack  # or -1
    bint is_written
    Py_ssize_t stride
    Address start

cdef struct Control:
    int kind
    # For tiles: a full one's and a shorter last one's. For a loop: its body and its test.
    # For generated code: what it hands back to the interpreter.
    Routine* routines
    Py_ssize_t count  # of tiles, steps (-1 if not known) or branches
    Py_ssize_t rows, tile
    int parts
    bint repeats, reverse, has_flag
    Address flag  # or a branch's index
    int flag_bytes
    Cursor* cursors  # those that move come first
    int cursor_count, moving
    int* swaps
    int swap_count
    SmallCall* small  # if not NULL, what to try before a call to NumPy
    MachineCode entry


cdef class Linker:
    cdef Routine main
    cdef object program
    cdef list memory, generated
    cdef object uses
    cdef readonly list origins
    cdef bint uses_blas

    cdef int link_all(self, Routine* routine, list items, Py_ssize_t rows,
                      Py_ssize_t tile) except -1
    cdef int link_step(self, Code* code, step, Py_ssize_t rows, Py_ssize_t tile) except -1
    cdef int link_generated(self, Code* code, step, Py_ssize_t rows, Py_ssize_t tile) except -1
    cdef int link_loop(self, Control* control, loop) except -1
