from ccvnn.cpu._abi cimport MAX_OPERANDS, Block, Kernel

# What an operand's address moves with.
cdef enum:
    BY_ROW
    BY_PART
    BY_THREAD

# Where an operand's address starts: at one of these, or at an argument or a cursor after them.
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

# An instruction, ready to run: `depth` outer loops around one call of the kernel. One without a
# kernel stands for a step that holds others, which `control` describes.
cdef struct Code:
    Kernel kernel
    int keeps
    int depth
    Py_ssize_t work  # roughly, in elements; it paces the looks for Ctrl-C
    Address address[MAX_OPERANDS]
    Block block
    Loop* outer
    void* control
    int number  # in the list of what the codes were made from

cdef void* zeroed(list owner, size_t count, size_t size) except NULL
cdef int locate(Address* address, array, program) except -1
cdef int link(Code* code, instruction, program, Py_ssize_t rows, Py_ssize_t tile,
              list owner) except -1
