# Floating-point sums and extremes. The result already holds a total, which a kernel adds to.
#
# Sums are taken in the input's precision, into totals that are at least as wide.

cdef enum:
    PAIRWISE = 32  # longer runs are halved, so the error of a sum grows with the logarithm
    TOGETHER = 8  # rows that are folded at once


cdef inline vector* past(vector* x, Py_ssize_t nbytes) noexcept nogil:
    return <vector*>(<char*>x + nbytes)


cdef inline double folded_numbers(Fold how, double x, double y) noexcept nogil:
    if how == SUM:
        return x + y
    return x if (x > y if how == GREATEST else x < y) | (x != x) else y


cdef inline vector neutral(Fold how, vector* kind) noexcept nogil:
    return full(zeros(kind), 0 if how == SUM else libm.INFINITY * (1 if how == LEAST else -1))


cdef inline void fold_into(Fold how, vector* kind, char* out, bint widens,
                           double x) noexcept nogil:
    """Fold a number into one total."""
    if widens:
        (<double*>out)[0] += x
    else:
        set_lane(<vector*>out, 0, folded_numbers(how, lane(<vector*>out, 0), x))


cdef inline void fold_vector(Fold how, char* out, vector x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t part = n * element_size(&x) if n < lanes(&x) else 0
    store(out, folded(how, load(&x, out, part), x), part)


cdef inline void fold_lanes_into(Fold how, char* out, bint widens, vector x,
                                 Py_ssize_t n) noexcept nogil:
    """Fold the first `n` lanes of a vector into dense totals."""
    if not widens:
        fold_vector(how, out, x, n)
    elif vector is floats:
        fold_vector(SUM, out, widened(x, False), n)
        if 2 * n > lanes(&x):
            fold_vector(SUM, out + VECTOR_BYTES, widened(x, True), n - lanes(&x) // 2)


cdef inline vector load_padded(Fold how, vector* x, Py_ssize_t nbytes) noexcept nogil:
    """Read the first bytes of a vector, with the other lanes neutral."""
    cdef vector v, inside, ones = inverse(zeros(x))
    read_part(&v, <char*>x, nbytes)
    read_part(&inside, <char*>&ones, nbytes)
    return v if how == SUM else select(inside, v, neutral(how, x))


cdef inline vector fold_run(Fold how, vector* x, Py_ssize_t count) noexcept nogil:
    """Fold whole vectors that follow each other."""
    cdef vector[4] partial
    cdef Py_ssize_t i, j
    for j in range(4):
        partial[j] = neutral(how, x)
    for i in range(count // 4):
        for j in range(4):
            partial[j] = folded(how, partial[j], load(x, <char*>(x + 4 * i + j), 0))
    for j in range(3):
        if j < count % 4:
            partial[j] = folded(how, partial[j], load(x, <char*>(x + count // 4 * 4 + j), 0))
    return folded(how, folded(how, partial[0], partial[1]), folded(how, partial[2], partial[3]))


cdef vector sum_run(vector* x, Py_ssize_t count) noexcept nogil:
    if count <= 2 * PAIRWISE:
        return fold_run(SUM, x, count)
    return sum_run(x, count // 8 * 4) + sum_run(x + count // 8 * 4, count - count // 8 * 4)


cdef double sum_strided(vector* x, Py_ssize_t step, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, half = n // 2
    if n > PAIRWISE:
        return sum_strided(x, step, half) + sum_strided(past(x, half * step), step, n - half)
    cdef double result = 0
    for i in range(n):
        result += lane(past(x, i * step), 0)
    return result


cdef inline double fold_line(Fold how, vector* x, Py_ssize_t step, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, count = n // lanes(x), rest = n % lanes(x) * element_size(x)
    cdef vector v
    cdef double result
    if step == element_size(x):
        v = sum_run(x, count) if how == SUM else fold_run(how, x, count)
        if rest:
            v = folded(how, v, load_padded(how, x + count, rest))
        fold_lanes(how, &v, 1)
        return lane(&v, 0)
    if how == SUM:
        return sum_strided(x, step, n)
    result = lane(x, 0)
    for i in range(1, n):
        result = folded_numbers(how, result, lane(past(x, i * step), 0))
    return result


cdef inline vector fold_lines(Fold how, vector* x, Py_ssize_t pitch, Py_ssize_t nbytes,
                              int rows) noexcept nogil:
    """Return the folds of some short dense rows, which share the work of crossing the lanes."""
    cdef vector[TOGETHER] v
    cdef Py_ssize_t i, count = (nbytes - 1) // VECTOR_BYTES
    cdef int row
    for row in range(rows):
        v[row] = load_padded(how, past(x + count, row * pitch), nbytes - count * VECTOR_BYTES)
    for i in range(count):
        for row in range(rows):
            v[row] = folded(how, v[row], load(x, <char*>(x + i) + row * pitch, 0))
    fold_lanes(how, v, rows)
    return v[0]


cdef inline void fold_along(Fold how, const Block* b, char* out, vector* x,
                            bint widens) noexcept nogil:
    """Fold a block whose inner loop is reduced."""
    cdef Py_ssize_t row = 0, rows = b.extent[0], n = b.extent[1], nbytes = n * element_size(x)
    cdef Py_ssize_t out_pitch = b.stride[0][0], pitch = b.stride[1][0], step = b.stride[1][1]
    cdef int i, together = min(TOGETHER, lanes(x))
    cdef vector v = neutral(how, x)
    cdef double running = lane(&v, 0), value  # for rows that share a total
    if step == element_size(x) and nbytes <= PAIRWISE // 2 * VECTOR_BYTES:
        while row + together <= rows:
            v = fold_lines(how, past(x, row * pitch), pitch, nbytes, together)
            if out_pitch == b.itemsize[0]:
                fold_lanes_into(how, out + row * out_pitch, widens, v, together)
            else:
                for i in range(together):
                    if out_pitch:
                        fold_into(how, x, out + (row + i) * out_pitch, widens, lane(&v, i))
                    else:
                        running = folded_numbers(how, running, lane(&v, i))
            row += together
    for row in range(row, rows):
        value = fold_line(how, past(x, row * pitch), step, n)
        if out_pitch:
            fold_into(how, x, out + row * out_pitch, widens, value)
        else:
            running = folded_numbers(how, running, value)
    if not out_pitch:
        fold_into(how, x, out, widens, running)


cdef inline vector fold_column(Fold how, vector* x, Py_ssize_t pitch, Py_ssize_t part,
                               int rows) noexcept nogil:
    cdef vector column = load(x, <char*>x, part)
    cdef int row
    for row in range(1, rows):
        column = folded(how, column, load(x, <char*>x + row * pitch, part))
    return column


cdef inline void fold_rows(Fold how, char* out, bint widens, vector* x, Py_ssize_t pitch,
                           Py_ssize_t n, int rows) noexcept nogil:
    """Fold some dense rows into one."""
    cdef Py_ssize_t i, count = n // lanes(x), rest = n % lanes(x)
    cdef vector column
    for i in range(count):
        fold_lanes_into(how, out, widens, fold_column(how, x + i, pitch, 0, rows), lanes(x))
        out += VECTOR_BYTES << widens
    if rest > 0:
        column = fold_column(how, x + count, pitch, rest * element_size(x), rows)
        fold_lanes_into(how, out, widens, column, rest)


cdef inline void fold_down(Fold how, const Block* b, char* out, vector* x,
                           bint widens) noexcept nogil:
    """Fold a block whose inner loop is kept."""
    cdef Py_ssize_t i, row = 0, rows = b.extent[0], n = b.extent[1]
    cdef Py_ssize_t out_pitch = b.stride[0][0], pitch = b.stride[1][0]
    cdef Py_ssize_t out_step = b.stride[0][1], step = b.stride[1][1]
    if out_step != b.itemsize[0] or step != element_size(x):
        for row in range(rows):
            for i in range(n):
                fold_into(how, x, out + row * out_pitch + i * out_step, widens,
                          lane(past(x, row * pitch + i * step), 0))
        return
    while out_pitch == 0 and row + TOGETHER <= rows:
        fold_rows(how, out, widens, past(x, row * pitch), pitch, n, TOGETHER)
        row += TOGETHER
    while out_pitch == 0 and row + 2 <= rows:
        fold_rows(how, out, widens, past(x, row * pitch), pitch, n, 2)
        row += 2
    for row in range(row, rows):
        fold_rows(how, out + row * out_pitch, widens, past(x, row * pitch), pitch, n, 1)


cdef inline void fold_block(Fold how, const Block* b, vector** data, bint widens) noexcept nogil:
    if b.stride[0][1]:
        fold_down(how, b, <char*>data[0], data[1], widens)
    else:
        fold_along(how, b, <char*>data[0], data[1], widens)


cdef inline Py_ssize_t fold_kernel(Fold how, const Block* b, char** data) noexcept nogil:
    if b.itemsize[1] == 8:
        fold_block(how, b, <doubles**>data, False)
    else:
        fold_block(how, b, <floats**>data, how == SUM and b.itemsize[0] == 8)
    return 0


cdef Py_ssize_t sum_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return fold_kernel(SUM, b, data)


cdef Py_ssize_t max_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return fold_kernel(GREATEST, b, data)


cdef Py_ssize_t min_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return fold_kernel(LEAST, b, data)
