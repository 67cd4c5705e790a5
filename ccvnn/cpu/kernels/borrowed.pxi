# Kernels that call the inner loop of a NumPy or SciPy ufunc.

cdef inline void call_binary(const Block* b, Py_ssize_t n, char* out, char* x, Py_ssize_t step,
                             char* y, Py_ssize_t y_step) noexcept nogil:
    """Combine `x`, whose step is that of `out`, with `y`."""
    cdef char* pointers[3]
    cdef Py_ssize_t[3] steps = [step, y_step, step]
    pointers[0], pointers[1], pointers[2] = x, y, out
    b.loop(pointers, &n, steps, b.loop_data)


cdef Py_ssize_t map_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """A loop only ever writes densely: NumPy's for isnan, negative and others err on strides."""
    cdef doubles[STAGE_VECTORS] stage
    cdef char* pointers[MAX_OPERANDS]
    cdef Py_ssize_t[MAX_OPERANDS] steps
    cdef int inner = b.extent[1] >= 8 or b.extent[1] >= b.extent[0], k, last = b.operands - 1
    cdef Py_ssize_t i, j, n, size = b.itemsize[0], step = b.stride[0][inner]
    cdef char* out
    for i in range(b.extent[1 - inner]):
        j = 0
        while j < b.extent[inner]:
            n = b.extent[inner] if step == size else min(b.extent[inner] - j, STAGE_ELEMENTS)
            for k in range(last):  # anew for each call, because SciPy's loops advance them
                steps[k] = b.stride[k + 1][inner]
                pointers[k] = data[k + 1] + i * b.stride[k + 1][1 - inner] + j * steps[k]
            out = data[0] + i * b.stride[0][1 - inner] + j * step
            pointers[last], steps[last] = out if step == size else <char*>stage, size
            b.loop(pointers, &n, steps, b.loop_data)
            if step != size:
                copy_matrix(size, 1, n, out, 0, step, <char*>stage, 0, size)
            j += n
    return 0


cdef Py_ssize_t reduce_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Short rows are walked the long way, since a call costs as much as many elements."""
    cdef int inner = b.extent[1] >= 8 or b.extent[1] >= b.extent[0]
    cdef Py_ssize_t i
    cdef char* out
    for i in range(b.extent[1 - inner]):
        out = data[0] + i * b.stride[0][1 - inner]
        call_binary(b, b.extent[inner], out, out, b.stride[0][inner],
                    data[1] + i * b.stride[1][1 - inner], b.stride[1][inner])
    return 0
