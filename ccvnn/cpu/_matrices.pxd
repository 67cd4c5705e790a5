from ccvnn.cpu._link cimport Address

# A stack of matrices, or of numbers. Strides are in bytes.
cdef struct Matrices:
    Address address
    Py_ssize_t spacing, row, column

# One of NumPy's solvers or factorisations, on a stack of small matrices.
cdef struct SmallCall:
    int task, n, columns, itemsize
    Py_ssize_t count
    Matrices a, b, out, sign

cdef bint describe_call(SmallCall* call, step, program) except -1
cdef bint run_small(const SmallCall* call, char** bases) noexcept nogil
