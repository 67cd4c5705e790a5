"""Linear algebra on matrices so small that a call to NumPy would be nearly all of the cost.

Like NumPy it works in float64, with partial pivoting. It gives up on whatever is nearly singular
or not finite, and leaves the answer or the error to NumPy.
"""

import math

from libc.math cimport fabs, isfinite, isnormal, log, sqrt

from ccvnn.cpu._link cimport locate

cdef enum:
    LARGEST = 8

cdef enum:
    CHOLESKY, COFACTORS, DET, INV, SLOGDET, SOLVE

cdef dict TASKS = {"cholesky": CHOLESKY, "cofactors": COFACTORS, "det": DET, "inv": INV,
                   "slogdet": SLOGDET, "solve": SOLVE}
cdef double SMALLEST_PIVOT = 1e-10  # as a share of the matrix's size
cdef double LARGEST_SIZE = 1e30  # so that no product of pivots overflows
smallest_pivot, largest_size = SMALLEST_PIVOT, LARGEST_SIZE

ctypedef double[LARGEST] Row


def is_small(step):
    """Say whether a call to NumPy is one of those here, on matrices that are small enough."""
    if step.name not in TASKS:
        return False
    *_, n, columns = step.arguments[len(step.arguments) - 1].shape
    return 0 < n <= LARGEST and columns <= 4 * LARGEST


cdef bint describe_call(SmallCall* call, step, program) except -1:
    """Fill in `call`, and say whether it can stand in for a step's call to NumPy."""
    if not is_small(step):
        return False
    a, b = step.arguments[0], step.arguments[len(step.arguments) - 1]
    *stack, n, columns = b.shape
    call.task, call.n, call.columns = TASKS[step.name], n, columns
    call.itemsize, call.count = a.dtype.itemsize, math.prod(stack)
    sign, out = step.results[0], step.results[len(step.results) - 1]
    return (describe(&call.a, a, stack, program) and describe(&call.b, b, stack, program)
            and describe(&call.out, out, stack, program)
            and describe(&call.sign, sign, stack, program))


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


cdef bint run_small(const SmallCall* call, char** bases) noexcept nogil:
    """Fill the results, or return False."""
    cdef Py_ssize_t i
    for i in range(call.count):
        if not run_one(call, bases, i, call.n):
            return False
    return True


cdef bint run_one(const SmallCall* call, char** bases, Py_ssize_t i, int n) noexcept nogil:
    cdef Row[LARGEST] a
    cdef Row x
    cdef int[LARGEST] order
    cdef int row, column
    cdef double size = 0, determinant
    cdef bint ok = True
    for row in range(n):
        for column in range(n):
            a[row][column] = read(call, bases, &call.a, i, row, column)
            size += fabs(a[row][column])
    if not 1 / LARGEST_SIZE < size < LARGEST_SIZE:
        return False
    if call.task == CHOLESKY:
        ok = take_root(a, n, size * SMALLEST_PIVOT)
        for row in range(n if ok else 0):
            for column in range(n):
                write(call, bases, &call.out, i, row, column, a[row][column])
        return ok

    determinant = factorise(a, order, n, size * SMALLEST_PIVOT)
    if not isnormal(determinant):
        return False
    if call.task == SLOGDET:
        write(call, bases, &call.sign, i, 0, 0, 1 if determinant > 0 else -1)
        return write(call, bases, &call.out, i, 0, 0, log(fabs(determinant)))
    if call.task == DET:
        return write(call, bases, &call.out, i, 0, 0, determinant)
    for column in range(call.columns):
        for row in range(n):
            if call.task == SOLVE:
                x[row] = read(call, bases, &call.b, i, order[row], column)
            else:
                x[row] = order[row] == column
        substitute(a, x, n)
        for row in range(n):
            if call.task == COFACTORS:
                ok &= write(call, bases, &call.out, i, column, row, x[row] * determinant)
            else:
                ok &= write(call, bases, &call.out, i, row, column, x[row])
    return ok


cdef double read(const SmallCall* call, char** bases, const Matrices* x, Py_ssize_t i, int row,
                 int column) noexcept nogil:
    cdef char* place = element(bases, x, i, row, column)
    return (<double*>place)[0] if call.itemsize == 8 else (<float*>place)[0]


cdef bint write(const SmallCall* call, char** bases, const Matrices* x, Py_ssize_t i, int row,
                int column, double value) noexcept nogil:
    """Store a value, and say whether it is finite."""
    cdef char* place = element(bases, x, i, row, column)
    if call.itemsize == 8:
        (<double*>place)[0] = value
    else:
        (<float*>place)[0] = <float>value
    return isfinite(value)


cdef inline char* element(char** bases, const Matrices* x, Py_ssize_t i, int row,
                          int column) noexcept nogil:
    cdef char* matrix = bases[x.address.base] + x.address.offset + i * x.spacing
    return matrix + row * x.row + column * x.column


cdef double factorise(Row* a, int* order, int n, double least) noexcept nogil:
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


cdef void substitute(Row* factors, double* x, int n) noexcept nogil:
    cdef int i, j
    for i in range(n):
        for j in range(i):
            x[i] -= factors[i][j] * x[j]
    for i in reversed(range(n)):
        for j in range(i + 1, n):
            x[i] -= factors[i][j] * x[j]
        x[i] /= factors[i][i]


cdef bint take_root(Row* a, int n, double least) noexcept nogil:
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
