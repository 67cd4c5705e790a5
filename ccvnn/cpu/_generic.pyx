"""Kernels that gain nothing from wider vectors: borrowed ufunc loops, indexing and checks."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from ccvnn.cpu._abi cimport MAX_OPERANDS, Block

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline char* at(const Block* b, char** data, int k, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return data[k] + i * b.stride[k][0] + j * b.stride[k][1]


cdef inline void combine(const Block* b, Py_ssize_t n, char* out, Py_ssize_t out_step,
                         char* x, Py_ssize_t x_step, char* y, Py_ssize_t y_step) noexcept nogil:
    cdef char* pointers[3]
    cdef Py_ssize_t[3] steps = [x_step, y_step, out_step]
    pointers[0], pointers[1], pointers[2] = x, y, out
    b.loop(pointers, &n, steps, b.loop_data)


cdef Py_ssize_t map_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef char* pointers[MAX_OPERANDS]
    cdef Py_ssize_t[MAX_OPERANDS] steps
    cdef int inner = b.extent[1] >= 8 or b.extent[1] >= b.extent[0], k, operand
    cdef Py_ssize_t i, n = b.extent[inner]
    for i in range(b.extent[1 - inner]):
        for k in range(b.operands):  # anew for each call, because SciPy's loops advance them
            operand = k + 1 if k + 1 < b.operands else 0
            pointers[k] = data[operand] + i * b.stride[operand][1 - inner]
            steps[k] = b.stride[operand][inner]
        b.loop(pointers, &n, steps, b.loop_data)
    return 0


cdef Py_ssize_t reduce_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t i
    cdef char* out
    for i in range(b.extent[0]):
        out = at(b, data, 0, i, 0)
        combine(b, b.extent[1], out, b.stride[0][1], out, b.stride[0][1],
                at(b, data, 1, i, 0), b.stride[1][1])
    return 0


cdef inline void move(char* out, const char* x, int size) noexcept nogil:
    if size == 8:
        (<uint64_t*>out)[0] = (<const uint64_t*>x)[0]
    elif size == 4:
        (<uint32_t*>out)[0] = (<const uint32_t*>x)[0]
    elif size == 2:
        (<uint16_t*>out)[0] = (<const uint16_t*>x)[0]
    else:
        out[0] = x[0]


cdef inline void fold(const Block* b, char* out, char* x, char* y, bint adds) noexcept nogil:
    """Set `out` to `x` combined with `y`. One element does not repay a call to NumPy's loop."""
    if adds and b.itemsize[0] == 8:
        (<double*>out)[0] = (<double*>x)[0] + (<double*>y)[0]
    elif adds:
        (<float*>out)[0] = (<float*>x)[0] + (<float*>y)[0]
    else:
        combine(b, 1, out, 0, x, 0, y, 0)


cdef Py_ssize_t accumulate_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t i, j, _, out_step = b.core_stride[0], x_step = b.core_stride[1]
    cdef bint adds = b.loop == NULL
    cdef char* out
    cdef char* x
    for i in range(b.extent[0]):
        for j in range(b.extent[1]):
            out, x = at(b, data, 0, i, j), at(b, data, 1, i, j)
            move(out, x, b.itemsize[0])
            for _ in range(b.core_extent - 1):
                x += x_step
                fold(b, out + out_step, out, x, adds)
                out += out_step
    return 0


cdef inline bint wrap_index(int64_t* index, Py_ssize_t length) noexcept nogil:
    """Count a negative index from the end. Return False, leaving it, if it is out of range."""
    if not -length <= index[0] < length:
        return False
    index[0] += length if index[0] < 0 else 0
    return True


cdef inline Py_ssize_t gather_words(const Block* b, char** data, word* kind) noexcept nogil:
    cdef Py_ssize_t i, j, n = b.extent[1], length = b.core_extent, pitch = b.core_stride[1]
    cdef Py_ssize_t out_step = b.stride[0][1], step = b.stride[1][1], index_step = b.stride[2][1]
    cdef bint whole_rows = not index_step and out_step == step == sizeof(word)
    cdef int64_t index
    cdef char* out
    cdef char* table
    cdef char* indices
    for i in range(b.extent[0]):
        out, table, indices = at(b, data, 0, i, 0), at(b, data, 1, i, 0), at(b, data, 2, i, 0)
        for j in range(1 if whole_rows else n):
            index = (<int64_t*>(indices + j * index_step))[0]
            if not wrap_index(&index, length):
                return index
            (<word*>(out + j * out_step))[0] = (<word*>(table + j * step + index * pitch))[0]
        if whole_rows:
            memcpy(out, table + index * pitch, n * sizeof(word))
    return 0


cdef Py_ssize_t gather_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Fail with the index that is out of range, which is never 0: no table is empty."""
    if b.itemsize[0] == 8:
        return gather_words(b, data, <uint64_t*>NULL)
    if b.itemsize[0] == 4:
        return gather_words(b, data, <uint32_t*>NULL)
    if b.itemsize[0] == 2:
        return gather_words(b, data, <uint16_t*>NULL)
    return gather_words(b, data, <uint8_t*>NULL)


cdef Py_ssize_t scatter_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef bint adds = b.loop == NULL
    cdef int64_t index
    cdef char* out
    for i in range(b.extent[0]):
        for j in range(b.extent[1]):
            index = (<int64_t*>at(b, data, 2, i, j))[0]
            if not wrap_index(&index, b.core_extent):
                return index
            out = at(b, data, 0, i, j) + index * b.core_stride[0]
            fold(b, out, out, at(b, data, 1, i, j), adds)
    return 0


cdef Py_ssize_t ensure_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t i, j, n = b.extent[1], out_step = b.stride[0][1], step = b.stride[1][1]
    cdef bint failed = False
    cdef char* out
    cdef char* ok
    for i in range(b.extent[0]):
        out, ok = at(b, data, 0, i, 0), at(b, data, 1, i, 0)
        for j in range(n):
            out[j * out_step] = True
            failed |= ok[j * step] == 0
    return failed


# By form. A running total or a scatter with no loop to borrow adds floats.
kernels = {
    "accumulate": <size_t>accumulate_kernel,
    "ensure": <size_t>ensure_kernel,
    "gather": <size_t>gather_kernel,
    "map": <size_t>map_kernel,
    "reduce": <size_t>reduce_kernel,
    "scatter": <size_t>scatter_kernel,
}
