# Kernels that call the inner loop of a NumPy or SciPy ufunc.

cdef inline void call_binary(const Block* b, Py_ssize_t n, char* out, char* x, Py_ssize_t step,
                             char* y, Py_ssize_t y_step) noexcept nogil:
    """Combine `x`, whose step is that of `out`, with `y`."""
    cdef char* pointers[3]
    cdef Py_ssize_t[3] steps = [step, y_step, step]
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
    """Short rows are walked the long way, since a call costs as much as many elements."""
    cdef int inner = b.extent[1] >= 8 or b.extent[1] >= b.extent[0]
    cdef Py_ssize_t i
    cdef char* out
    for i in range(b.extent[1 - inner]):
        out = data[0] + i * b.stride[0][1 - inner]
        call_binary(b, b.extent[inner], out, out, b.stride[0][inner],
                    data[1] + i * b.stride[1][1 - inner], b.stride[1][inner])
    return 0
