# What the executor and the kernels agree on.

cdef enum:
    MAX_OPERANDS = 16  # the results come first

# A NumPy ufunc's inner loop, which takes the result last.
ctypedef void (*UfuncLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*) noexcept nogil

# A kernel gets the address of each operand, in an array of MAX_OPERANDS + 1 that it may change.
# `fresh` says that the result holds nothing yet, and is false when a sum is being continued. It
# returns 0, or a number that describes its fault.
ctypedef Py_ssize_t (*Kernel)(const Block*, char**, bint) noexcept nogil

# The innermost loops of an instruction, which one call of a kernel covers: (outer, inner) for
# most, and (m, n, k) for a matrix product. Strides are in bytes.
cdef struct Block:
    Py_ssize_t extent[3]
    int operands, results
    void* loop_data  # for `loop`, or a chain's links
    Py_ssize_t stride[MAX_OPERANDS + 1][3]  # the last are zeros, for a chain's slots
    int itemsize[MAX_OPERANDS]
    char kind[MAX_OPERANDS]  # as in numpy.dtype
    # The axis that a gather, a scatter or a running total walks by itself.
    Py_ssize_t core_extent
    Py_ssize_t core_stride[MAX_OPERANDS]
    # Code that the kernel wraps: one of ours, or one borrowed from a ufunc.
    Kernel wrapped
    bint staged[MAX_OPERANDS]  # the operands that `wrapped` cannot address as they lie
    bint is_flat
    UfuncLoop loop
