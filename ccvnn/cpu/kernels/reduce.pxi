# Floating-point sums and extremes. The result already holds a total, which a kernel adds to.

ctypedef fused total:
    float
    double

cdef enum:
    PAIRWISE_VECTORS = 32  # longer runs are halved, so the error grows with the logarithm


cdef vector sum_vectors(vector* kind, const char* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, j, half = count // 2
    if count > PAIRWISE_VECTORS:
        return (sum_vectors(kind, x, half)
                + sum_vectors(kind, x + half * VECTOR_BYTES, count - half))
    cdef vector[4] partial
    for j in range(4):
        partial[j] = zeros(kind)
    for i in range(count // 4):
        for j in range(4):
            partial[j] = partial[j] + load(kind, x + (4 * i + j) * VECTOR_BYTES, 0)
    for i in range(count // 4 * 4, count):
        partial[0] = partial[0] + load(kind, x + i * VECTOR_BYTES, 0)
    return (partial[0] + partial[1]) + (partial[2] + partial[3])


cdef inline void sum_dense(vector* kind, void* out, const char* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t count = n // lanes(kind), rest = n % lanes(kind) * element_size(kind)
    cdef vector v = sum_vectors(kind, x, count)
    if rest:
        v = v + load(kind, x + count * VECTOR_BYTES, rest)
    sum_lanes(&v, 1)
    memcpy(out, &v, element_size(kind))


cdef double sum_strided(const real* x, Py_ssize_t step, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, half = n // 2
    if n > PAIRWISE_VECTORS:
        return sum_strided(x, step, half) + sum_strided(x + half * step, step, n - half)
    cdef double result = 0
    for i in range(n):
        result += x[i * step]
    return result


cdef inline real sum_line(const real* x, Py_ssize_t step, Py_ssize_t n) noexcept nogil:
    cdef real result
    if step != 1:
        return <real>sum_strided(x, step, n)
    if real is float:
        sum_dense(<floats*>NULL, &result, <const char*>x, n)
    else:
        sum_dense(<doubles*>NULL, &result, <const char*>x, n)
    return result


cdef inline void add_rows(total* out, Py_ssize_t out_step, const real* x, Py_ssize_t step,
                          Py_ssize_t pitch, Py_ssize_t n, int rows) noexcept nogil:
    cdef Py_ssize_t i
    cdef int row
    cdef real column
    for i in range(n):
        column = x[i * step]
        for row in range(1, rows):
            column += x[i * step + row * pitch]
        out[i * out_step] += column


cdef inline void fold_rows(vector (*f)(vector, vector) noexcept nogil, char* out, const char* x,
                           Py_ssize_t pitch, Py_ssize_t nbytes, int rows) noexcept nogil:
    """Fold some dense rows into one."""
    cdef Py_ssize_t i, whole = nbytes // VECTOR_BYTES
    for i in range(whole):
        fold_vectors[vector](f, out + i * VECTOR_BYTES, x + i * VECTOR_BYTES, pitch, 0, rows)
    if nbytes % VECTOR_BYTES:
        i = whole * VECTOR_BYTES
        fold_vectors[vector](f, out + i, x + i, pitch, nbytes % VECTOR_BYTES, rows)


cdef inline void fold_vectors(vector (*f)(vector, vector) noexcept nogil, char* out, const char* x,
                              Py_ssize_t pitch, Py_ssize_t part, int rows) noexcept nogil:
    cdef vector* kind = NULL
    cdef vector column = load(kind, x, part)
    cdef int row
    for row in range(1, rows):
        column = f(column, load(kind, x + row * pitch, part))
    store(out, f(load(kind, out, part), column), part)


cdef inline void fold_block(vector (*f)(vector, vector) noexcept nogil, const Block* b,
                            char** data) noexcept nogil:
    """Fold a block whose inner loop is dense, and is not reduced."""
    cdef Py_ssize_t row = 0, rows = b.extent[0], pitch = b.stride[1][0], out_pitch = b.stride[0][0]
    cdef Py_ssize_t nbytes = b.extent[1] * b.itemsize[0]
    while out_pitch == 0 and row + 8 <= rows:
        fold_rows[vector](f, data[0], data[1] + row * pitch, pitch, nbytes, 8)
        row += 8
    while out_pitch == 0 and row + 2 <= rows:
        fold_rows[vector](f, data[0], data[1] + row * pitch, pitch, nbytes, 2)
        row += 2
    for row in range(row, rows):
        fold_rows[vector](f, data[0] + row * out_pitch, data[1] + row * pitch, pitch, nbytes, 1)


cdef inline bint fold_dense(floats (*single)(floats, floats) noexcept nogil,
                            doubles (*wide)(doubles, doubles) noexcept nogil,
                            const Block* b, char** data) noexcept nogil:
    """Fold a block by whole vectors if its layout allows, and say whether it did."""
    if not b.stride[0][1] == b.stride[1][1] == b.itemsize[0] == b.itemsize[1]:
        return False
    if b.itemsize[0] == 4:
        fold_block[floats](single, b, data)
    else:
        fold_block[doubles](wide, b, data)
    return True


cdef inline vector added(vector x, vector y) noexcept nogil:
    return x + y


cdef inline void sum_block(const Block* b, total** data, real* kind) noexcept nogil:
    cdef Py_ssize_t row = 0, rows = b.extent[0], n = b.extent[1]
    cdef Py_ssize_t out_step = b.stride[0][1] // <Py_ssize_t>sizeof(total)
    cdef Py_ssize_t step = b.stride[1][1] // <Py_ssize_t>sizeof(real)
    cdef Py_ssize_t pitch = b.stride[1][0] // <Py_ssize_t>sizeof(real)
    cdef const real* x = <real*>data[1]
    cdef total* out = data[0]
    cdef double running = 0
    if out_step == 0 and b.stride[0][0] == 0:
        for row in range(rows):
            running += sum_line(x + row * pitch, step, n)
        out[0] += running
    elif out_step == 0:
        for row in range(rows):
            (<total*>row_of(b, data, 0, row))[0] += sum_line(x + row * pitch, step, n)
    elif out_step == 1 and step == 1 and b.stride[0][0] == 0:
        while row + 8 <= rows:
            add_rows(out, 1, x + row * pitch, 1, pitch, n, 8)
            row += 8
        for row in range(row, rows):
            add_rows(out, 1, x + row * pitch, 1, pitch, n, 1)
    else:
        for row in range(rows):
            add_rows(<total*>row_of(b, data, 0, row), out_step, x + row * pitch, step, 0, n, 1)


cdef Py_ssize_t sum_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Sum in the input's precision, into totals that are at least as wide."""
    if fold_dense(added[floats], added[doubles], b, data):
        return 0
    if b.itemsize[0] == 4:
        sum_block(b, <float**>data, <float*>NULL)
    elif b.itemsize[1] == 4:
        sum_block(b, <double**>data, <float*>NULL)
    else:
        sum_block(b, <double**>data, <double*>NULL)
    return 0


cdef inline real maximum(real x, real y) noexcept nogil:
    return x if (x > y) | (x != x) else y


cdef inline real minimum(real x, real y) noexcept nogil:
    return x if (x < y) | (x != x) else y


cdef inline real greatest(const real* x, Py_ssize_t step, Py_ssize_t n, real sign) noexcept nogil:
    """Return the maximum, or with a `sign` of -1 the minimum, or NaN if there is one.

    Floats are compared as integers that lie in the same order, because that loop vectorises.
    """
    cdef Py_ssize_t i
    cdef real value
    cdef int32_t key32, best32 = -0x7FFFFFFF
    cdef int64_t key64, best64 = -0x7FFFFFFFFFFFFFFFLL
    for i in range(n):
        value = times_sign(x[i * step], sign)
        value = value if value == value else <real>NAN
        if real is float:
            key32 = <int32_t>float_bits(value)
            best32 = max(best32, key32 ^ <int32_t>(<uint32_t>(key32 >> 31) >> 1))
        else:
            key64 = <int64_t>double_bits(value)
            best64 = max(best64, key64 ^ <int64_t>(<uint64_t>(key64 >> 63) >> 1))
    if real is float:
        return times_sign(as_float(best32 ^ (<uint32_t>(best32 >> 31) >> 1)), sign)
    else:
        return times_sign(as_double(best64 ^ (<uint64_t>(best64 >> 63) >> 1)), sign)


cdef inline void extreme_block(real (*f)(real, real) noexcept nogil, real sign, const Block* b,
                               real** data) noexcept nogil:
    cdef Py_ssize_t row, i, n = b.extent[1], size = sizeof(real)
    cdef Py_ssize_t out_step = b.stride[0][1] // size, step = b.stride[1][1] // size
    cdef real* out
    cdef const real* x
    for row in range(b.extent[0]):
        out, x = <real*>row_of(b, data, 0, row), <real*>row_of(b, data, 1, row)
        if out_step == 0:
            out[0] = f(out[0], greatest(x, 1, n, sign) if step == 1 else greatest(x, step, n, sign))
        else:
            for i in range(n):
                out[i * out_step] = f(out[i * out_step], x[i * step])


cdef Py_ssize_t max_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if fold_dense(larger[floats], larger[doubles], b, data):
        return 0
    if b.itemsize[0] == 4:
        extreme_block[float](maximum[float], 1, b, <float**>data)
    else:
        extreme_block[double](maximum[double], 1, b, <double**>data)
    return 0


cdef Py_ssize_t min_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if fold_dense(smaller[floats], smaller[doubles], b, data):
        return 0
    if b.itemsize[0] == 4:
        extreme_block[float](minimum[float], -1, b, <float**>data)
    else:
        extreme_block[double](minimum[double], -1, b, <double**>data)
    return 0
