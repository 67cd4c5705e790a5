from ccvnn.cpu._abi cimport MAX_OPERANDS, Block, Kernel

# What an operand's address moves with.
cdef enum:
    BY_ROW
    BY_PART
    BY_THREAD

# Where an operand's address starts: at one of these, or at an argument after them.
cdef enum:
    ARENA
    CONSTANTS
    FIRST_ARGUMENT

cdef struct Loop:
    Py_ssize_t extent
    Py_ssize_t stride[MAX_OPERANDS]

cdef struct Address:
    int base
    int moves_by
    Py_ssize_t offset
    Py_ssize_t step

# An instruction, ready to run: `depth` outer loops around one call of the kernel.
cdef struct Code:
    Kernel kernel
    bint accumulates
    double steps  # of all its loops together
    int depth
    Loop* outer
    Address address[MAX_OPERANDS]
    Block block

cdef int locate(Address* address, array, program) except -1
cdef int link(Code* code, instruction, program, Py_ssize_t rows, Py_ssize_t tile) except -1
