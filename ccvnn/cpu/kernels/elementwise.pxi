# The element-wise kernels that do not run in chains. Along the inner loop the result is dense, and
# each input is dense or repeats one value; `staged_kernel` brings other layouts to that.

cdef inline void* row_of(const Block* b, void* data, int k, Py_ssize_t row) noexcept nogil:
    return (<char**>data)[k] + row * b.stride[k][0]


cdef inline void map1(real (*f)(real) noexcept nogil, const Block* b, real** data) noexcept nogil:
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef real* out
    cdef const real* x
    for row in range(b.extent[0]):
        out, x = <real*>row_of(b, data, 0, row), <real*>row_of(b, data, 1, row)
        for i in range(n):
            out[i] = f(x[i])


cdef inline real identity(real x) noexcept nogil:
    return x


cdef inline real square(real x) noexcept nogil:
    return x * x


cdef inline real cube(real x) noexcept nogil:
    return x * x * x


cdef inline real reciprocal(real x) noexcept nogil:
    return <real>1 / x


cdef inline bint map_easy_power(const Block* b, real** data) noexcept nogil:
    """Take the short cuts that the compiler would have, had it known the one exponent."""
    cdef real y = data[2][0]
    if y == 2:
        map1[real](square[real], b, data)
    elif y == 3:
        map1[real](cube[real], b, data)
    elif y == 1:
        map1[real](identity[real], b, data)
    elif y == 0.5:
        map1[real](sqrt[real], b, data)
    elif y == -1:
        map1[real](reciprocal[real], b, data)
    else:
        return False
    return True


cdef inline void sweep_power(real* out, const real* x, const real* y, Py_ssize_t n, bint x_moves,
                             bint y_moves) noexcept nogil:
    cdef real x0 = x[0], y0 = y[0]
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = power(x[i] if x_moves else x0, y[i] if y_moves else y0)


cdef inline void map_power(const Block* b, real** data) noexcept nogil:
    """Ours needs a fused multiply-add. libm does the special values, or without one, all."""
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef bint x_moves = b.stride[1][1] != 0, y_moves = b.stride[2][1] != 0
    cdef int special
    cdef real* out
    cdef const real* x
    cdef const real* y
    if not y_moves and not (b.stride[2][0] and b.extent[0] > 1) and map_easy_power(b, data):
        return
    for row in range(b.extent[0]):
        out = <real*>row_of(b, data, 0, row)
        x, y = <real*>row_of(b, data, 1, row), <real*>row_of(b, data, 2, row)
        if HAS_FMA and not x_moves:
            sweep_power(out, x, y, n, False, True)
        elif HAS_FMA and not y_moves:
            sweep_power(out, x, y, n, True, False)
        elif HAS_FMA:
            sweep_power(out, x, y, n, True, True)
        special = not HAS_FMA
        for i in range(n if x_moves else 1):
            special |= past_power(x[i], <real>1)
        for i in range(n if y_moves else 1):
            special |= past_power(<real>1, y[i])
        for i in range(n if special else 0):
            if not HAS_FMA or past_power(x[i * x_moves], y[i * y_moves]):
                out[i] = <real>libm.pow(x[i * x_moves], y[i * y_moves])


cdef Py_ssize_t power_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        map_power(b, <float**>data)
    else:
        map_power(b, <double**>data)
    return 0


cdef inline void map_where(const Block* b, word** data) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef word* out
    cdef const uint8_t* flags
    cdef const word* x
    cdef const word* y
    cdef word mask
    for row in range(b.extent[0]):
        out, flags = <word*>row_of(b, data, 0, row), <uint8_t*>row_of(b, data, 1, row)
        x, y = <word*>row_of(b, data, 2, row), <word*>row_of(b, data, 3, row)
        for i in range(b.extent[1]):
            mask = -<word>(flags[i] != 0)
            out[i] = x[i] & mask | y[i] & ~mask


cdef Py_ssize_t narrow_where_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Pick between dense arrays of one or two bytes. Wider integers pass through a chain."""
    if b.itemsize[0] == 1:
        map_where(b, <uint8_t**>data)
    else:
        map_where(b, <uint16_t**>data)
    return 0
