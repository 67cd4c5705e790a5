"""Linear algebra on matrices so small that a call to NumPy would be nearly all of the cost.

Like NumPy it works in float64, with partial pivoting. It gives up on whatever is nearly singular
or not finite, and leaves the answer or the error to NumPy.
"""

import math

cimport cython
from libc.math cimport fabs, isfinite, isnormal, log, sqrt

from ccvnn.cpu._link cimport locate

from ccvnn.compiler.program import HostCall

cdef enum:
    LARGEST = 8

cdef enum:
    CHOLESKY, COFACTORS, DET, INV, SLOGDET, SOLVE

cdef dict TASKS = {"cholesky": CHOLESKY, "cofactors": COFACTORS, "det": DET, "inv": INV,
                   "slogdet": SLOGDET, "solve": SOLVE}
cdef double SMALLEST_PIVOT = 1e-10  # as a share of the matrix's size

ctypedef double[LARGEST] Row


cdef SmallCall small_call(step, program):
    """Return what can stand in for a step's call to NumPy, or None."""
    if type(step) is not HostCall or step.name not in TASKS:
        return None
    a, b = step.arguments[0], step.arguments[len(step.arguments) - 1]
    *stack, n, columns = b.shape
    if not 0 < n <= LARGEST or columns > 4 * LARGEST:
        return None
    cdef SmallCall call = SmallCall()
    call.task, call.n, call.columns = TASKS[step.name], n, columns
    call.itemsize, call.count = a.dtype.itemsize, math.prod(stack)
    sign, out = step.results[0], step.results[len(step.results) - 1]
    if (describe(&call.a, a, stack, program) and describe(&call.b, b, stack, program)
            and describe(&call.out, out, stack, program)
            and describe(&call.sign, sign, stack, program)):
        return call
    return None


cdef bint describe(Matrices* x, array, list stack, program) except -1:
    """Fill in `x`, and say whether its matrices are evenly spaced."""
    locate(&x.address, array, program)
    x.row, x.column = array.strides[len(stack):] or (0, 0)
    count = 1
    for n, stride in reversed(list(zip(stack, array.strides))):
        if count == 1:
            x.spacing = stride
        elif n > 1 and stride != count * x.spacing:
            return False
        count *= n
    return True


@cython.final
cdef class SmallCall:
    """One of NumPy's solvers or factorisations, on a stack of small matrices."""

    cdef bint run(self, char** bases) noexcept:
        """Fill the results, or return False."""
        cdef Py_ssize_t i
        for i in range(self.count):
            if not self.run_one(bases, i, self.n):
                return False
        return True

    cdef bint run_one(self, char** bases, Py_ssize_t i, int n) noexcept:
        cdef Row[LARGEST] a
        cdef Row x
        cdef int[LARGEST] order
        cdef int row, column
        cdef double size = 0, determinant
        cdef bint ok = True
        for row in range(n):
            for column in range(n):
                a[row][column] = self.read(bases, &self.a, i, row, column)
                size += fabs(a[row][column])
        if not 1e-30 < size < 1e30:  # so that no product of pivots overflows
            return False
        if self.task == CHOLESKY:
            ok = take_root(a, n, size * SMALLEST_PIVOT)
            for row in range(n if ok else 0):
                for column in range(n):
                    self.write(bases, &self.out, i, row, column, a[row][column])
            return ok

        determinant = factorise(a, order, n, size * SMALLEST_PIVOT)
        if not isnormal(determinant):
            return False
        if self.task == SLOGDET:
            self.write(bases, &self.sign, i, 0, 0, 1 if determinant > 0 else -1)
            return self.write(bases, &self.out, i, 0, 0, log(fabs(determinant)))
        if self.task == DET:
            return self.write(bases, &self.out, i, 0, 0, determinant)
        for column in range(self.columns):
            for row in range(n):
                if self.task == SOLVE:
                    x[row] = self.read(bases, &self.b, i, order[row], column)
                else:
                    x[row] = order[row] == column
            substitute(a, x, n)
            for row in range(n):
                if self.task == COFACTORS:
                    ok &= self.write(bases, &self.out, i, column, row, x[row] * determinant)
                else:
                    ok &= self.write(bases, &self.out, i, row, column, x[row])
        return ok

    cdef double read(self, char** bases, Matrices* x, Py_ssize_t i, int row, int column) noexcept:
        cdef char* place = element(bases, x, i, row, column)
        return (<double*>place)[0] if self.itemsize == 8 else (<float*>place)[0]

    cdef bint write(self, char** bases, Matrices* x, Py_ssize_t i, int row, int column,
                    double value) noexcept:
        """Store a value, and say whether it is finite."""
        cdef char* place = element(bases, x, i, row, column)
        if self.itemsize == 8:
            (<double*>place)[0] = value
        else:
            (<float*>place)[0] = <float>value
        return isfinite(value)


cdef inline char* element(char** bases, Matrices* x, Py_ssize_t i, int row, int column) noexcept:
    cdef char* matrix = bases[x.address.base] + x.address.offset + i * x.spacing
    return matrix + row * x.row + column * x.column


cdef double factorise(Row* a, int* order, int n, double least) noexcept:
    """Leave the LU factors of the rows in `order`. Return the determinant, or 0 on giving up."""
    cdef double determinant = 1
    cdef int i, j, k, pivot
    for i in range(n):
        order[i] = i
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if fabs(a[i][k]) > fabs(a[pivot][k]):
                pivot = i
        if not fabs(a[pivot][k]) > least:
            return 0
        if pivot != k:
            order[k], order[pivot], determinant = order[pivot], order[k], -determinant
            for j in range(n):
                a[k][j], a[pivot][j] = a[pivot][j], a[k][j]
        determinant *= a[k][k]
        for i in range(k + 1, n):
            a[i][k] /= a[k][k]
            for j in range(k + 1, n):
                a[i][j] -= a[i][k] * a[k][j]
    return determinant


cdef void substitute(Row* factors, double* x, int n) noexcept:
    cdef int i, j
    for i in range(n):
        for j in range(i):
            x[i] -= factors[i][j] * x[j]
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            x[i] -= factors[i][j] * x[j]
        x[i] /= factors[i][i]


cdef bint take_root(Row* a, int n, double least) noexcept:
    """Leave the Cholesky factor of the lower triangle, or return False."""
    cdef int i, j, k
    for j in range(n):
        for i in range(j, n):
            for k in range(j):
                a[i][j] -= a[i][k] * a[j][k]
        if not a[j][j] > least:
            return False
        a[j][j] = sqrt(a[j][j])
        for i in range(j + 1, n):
            a[i][j], a[j][i] = a[i][j] / a[j][j], 0
    return True
