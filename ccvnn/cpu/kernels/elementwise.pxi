# The element-wise kernels that do not run in chains. Along the inner loop the result is dense, and
# each input is dense or repeats one value; `staged_kernel` brings other layouts to that.

cdef enum:
    POWER_VECTORS = 16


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


cdef inline real square_root(real x) noexcept nogil:
    return <real>libm.sqrt(x)


cdef inline real reciprocal(real x) noexcept nogil:
    return <real>1 / x


cdef inline bint map_easy_power(const Block* b, real** data) noexcept nogil:
    """Take the short cuts that the compiler would have, had it known the one exponent."""
    cdef real y = data[2][0]
    if b.stride[2][1] or b.stride[2][0] and b.extent[0] > 1:
        return False
    if y == 2:
        map1[real](square[real], b, data)
    elif y == 3:
        map1[real](cube[real], b, data)
    elif y == 1:
        map1[real](identity[real], b, data)
    elif y == 0.5:
        map1[real](square_root[real], b, data)
    elif y == -1:
        map1[real](reciprocal[real], b, data)
    else:
        return False
    return True


cdef inline Py_ssize_t part_at(Py_ssize_t i, Py_ssize_t nbytes) noexcept nogil:
    """Return what `load` and `store` must be told of vector `i` in a run of bytes."""
    return nbytes % VECTOR_BYTES if i == nbytes // VECTOR_BYTES else 0


cdef inline vector operand_at(vector* x, bint moves, Py_ssize_t i,
                              Py_ssize_t nbytes) noexcept nogil:
    return load(x, <char*>(x + i), part_at(i, nbytes)) if moves else splat(x, <char*>x)


cdef inline void map2(vector (*f)(vector, vector) noexcept nogil, const Block* b,
                      char** data) noexcept nogil:
    cdef Py_ssize_t row, i, nbytes = b.extent[1] * b.itemsize[0]
    cdef bint x_moves = b.stride[1][1] != 0, y_moves = b.stride[2][1] != 0
    cdef vector* out
    cdef vector* x
    cdef vector* y
    cdef vector result
    for row in range(b.extent[0]):
        out = <vector*>row_of(b, data, 0, row)
        x, y = <vector*>row_of(b, data, 1, row), <vector*>row_of(b, data, 2, row)
        for i in range((nbytes + VECTOR_BYTES - 1) // VECTOR_BYTES):
            result = f(operand_at(x, x_moves, i, nbytes), operand_at(y, y_moves, i, nbytes))
            store(<char*>(out + i), result, part_at(i, nbytes))


cdef Py_ssize_t hypot_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        map2[floats](hypot[floats], b, data)
    else:
        map2[doubles](hypot[doubles], b, data)
    return 0


cdef Py_ssize_t logaddexp_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        map2[floats](logaddexp[floats], b, data)
    else:
        map2[doubles](logaddexp[doubles], b, data)
    return 0


cdef void raise_run(vector* out, vector* x, vector* y, bint x_moves, bint y_moves,
                    Py_ssize_t nbytes) noexcept nogil:
    """Take all the logarithms first, since two short loops overlap better than a long one.

    Ours needs a fused multiply-add. libm does the special values, or without one, all.
    """
    cdef vector[POWER_VECTORS] high, low
    cdef vector base, exponent, result = zeros(x), is_special = inverse(zeros(x))
    cdef Py_ssize_t i, count = (nbytes + VECTOR_BYTES - 1) // VECTOR_BYTES
    for i in range(0 if not HAS_FMA else count if x_moves else 1):
        high[i] = long_log(absolute(operand_at(x, x_moves, i, nbytes)), &low[i])
    for i in range(count):
        base, exponent = operand_at(x, x_moves, i, nbytes), operand_at(y, y_moves, i, nbytes)
        if HAS_FMA:
            result = exp_of_product(exponent, high[i * x_moves], low[i * x_moves])
            result = result * power_sign(base, exponent)
            is_special = inverse(is_plain_power(base, exponent))
        if is_any(is_special):
            result = by_libm(result, is_special, base, exponent, nbytes - i * VECTOR_BYTES)
        store(<char*>(out + i), result, part_at(i, nbytes))


cdef vector by_libm(vector result, vector mask, vector x, vector y,
                    Py_ssize_t nbytes) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(min(lanes(&x), nbytes // element_size(&x))):
        if lane(&mask, i) != 0:
            set_lane(&result, i, libm.pow(lane(&x, i), lane(&y, i)))
    return result


cdef inline void map_power(const Block* b, vector** data) noexcept nogil:
    cdef Py_ssize_t row, i, nbytes = b.extent[1] * b.itemsize[0]
    cdef bint x_moves = b.stride[1][1] != 0, y_moves = b.stride[2][1] != 0
    for row in range(b.extent[0]):
        i = 0
        while i * VECTOR_BYTES < nbytes:
            raise_run(<vector*>row_of(b, data, 0, row) + i,
                      <vector*>row_of(b, data, 1, row) + i * x_moves,
                      <vector*>row_of(b, data, 2, row) + i * y_moves, x_moves, y_moves,
                      min(nbytes - i * VECTOR_BYTES, POWER_VECTORS * VECTOR_BYTES))
            i += POWER_VECTORS


cdef Py_ssize_t power_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4 and not map_easy_power(b, <float**>data):
        map_power(b, <floats**>data)
    elif b.itemsize[0] == 8 and not map_easy_power(b, <double**>data):
        map_power(b, <doubles**>data)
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


cdef Py_ssize_t ensure_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t i, j, n = b.extent[1], out_step = b.stride[0][1], step = b.stride[1][1]
    cdef bint failed = False
    cdef char* out
    cdef char* ok
    for i in range(b.extent[0]):
        out, ok = <char*>row_of(b, data, 0, i), <char*>row_of(b, data, 1, i)
        for j in range(n):
            out[j * out_step] = True
            failed |= ok[j * step] == 0
    return failed
