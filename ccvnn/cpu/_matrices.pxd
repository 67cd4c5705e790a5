cimport cython

from ccvnn.cpu._link cimport Address

# A stack of matrices, or of numbers. Strides are in bytes.
cdef struct Matrices:
    Address address
    Py_ssize_t spacing, row, column


@cython.final
cdef class SmallCall:
    cdef int task, n, columns, itemsize
    cdef Py_ssize_t count
    cdef Matrices a, b, out, sign

    cdef bint run(self, char** bases) noexcept
    cdef bint run_one(self, char** bases, Py_ssize_t i, int n) noexcept
    cdef double read(self, char** bases, Matrices* x, Py_ssize_t i, int row, int column) noexcept
    cdef bint write(self, char** bases, Matrices* x, Py_ssize_t i, int row, int column,
                    double value) noexcept

cdef SmallCall small_call(step, program)
