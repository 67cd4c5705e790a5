# Every floating-point element-wise instruction, and every run of them, is a *chain*: a little
# program for a machine whose one register, the accumulator, is up to eight vectors. Choosing
# the next operation is paid once for all of it, and what is only passed on never leaves the CPU.
#
# Along the inner loop a result is dense, and an input is dense or repeats one value. Booleans are
# bytes in operands, and inside a chain lanes of all ones or all zeros.

cdef enum:
    SLOT_BYTES = WIDEST * VECTOR_BYTES
    STREAMED_VECTORS = 64


cdef inline char* located(const Block* block, char** rows, Source x, Py_ssize_t at) noexcept nogil:
    return rows[x.operand] + at * block.stride[x.operand][1] + x.slot * SLOT_BYTES


cdef inline vector fetch(vector* kind, const char* p, int v, int width,
                         Py_ssize_t last) noexcept nogil:
    """Return vector `v` of a block. In one of four or fewer, the last has only `last` lanes."""
    cdef vector x
    if v < width - 1 or width > 4:
        return load(kind, p + v * VECTOR_BYTES, 0)
    read_part(&x, p + v * VECTOR_BYTES, last * element_size(kind))
    return x


cdef inline void run_block(vector* kind, const Block* block, char** rows, Py_ssize_t at,
                           int width, Py_ssize_t last) noexcept nogil:
    cdef const Link* link = <const Link*>block.loop_data
    cdef vector[WIDEST] x
    cdef vector y, zero = zeros(kind)
    cdef char* a
    cdef char* b
    cdef Py_ssize_t n = lanes(kind)
    cdef int v, code
    cdef bint is_stored
    for v in range(width):
        x[v] = zero
    while True:
        if link.code == CALL:  # whole vectors go straight from and to their arrays
            a, b = rows[MAX_OPERANDS], rows[MAX_OPERANDS] + SLOT_BYTES
            if link.first.operand == NOWHERE:
                for v in range(width):
                    store(a + v * VECTOR_BYTES, x[v], 0)
            elif width > 4:
                a = located(block, rows, link.first, at)
            else:
                for v in range(width):
                    y = fetch(kind, located(block, rows, link.first, at), v, width, last)
                    store(a + v * VECTOR_BYTES, y, 0)
            is_stored = width > 4 and link.result.operand != NOWHERE
            b = located(block, rows, link.result, at) if is_stored else b
            link.function(b, a, width)
            if is_stored and link.is_last:
                return
            for v in range(width):
                x[v] = load(kind, b + v * VECTOR_BYTES, 0)
            if is_stored:
                link += 1
                continue
        elif link.first.operand != NOWHERE:
            a = located(block, rows, link.first, at)
            for v in range(width):
                x[v] = fetch(kind, a, v, width, last)
        code, a = link.code, located(block, rows, link.a, at)
        if code == LOAD_FLAGS:
            for v in range(width):
                x[v] = load_flags(kind, a + v * n, n if v < width - 1 else last)
        elif code == STORE_FLAGS:
            for v in range(width):
                store_flags(a + v * n, x[v], n if v < width - 1 else last)
        elif code == ADD:
            for v in range(width):
                x[v] = x[v] + fetch(kind, a, v, width, last)
        elif code == SUBTRACT:
            for v in range(width):
                x[v] = x[v] - fetch(kind, a, v, width, last)
        elif code == SUBTRACT_FROM:
            for v in range(width):
                x[v] = fetch(kind, a, v, width, last) - x[v]
        elif code == MULTIPLY:
            for v in range(width):
                x[v] = x[v] * fetch(kind, a, v, width, last)
        elif code == DIVIDE:
            for v in range(width):
                x[v] = x[v] / fetch(kind, a, v, width, last)
        elif code == DIVIDE_INTO:
            for v in range(width):
                x[v] = fetch(kind, a, v, width, last) / x[v]
        elif code == MAXIMUM:
            for v in range(width):
                x[v] = larger(x[v], fetch(kind, a, v, width, last))
        elif code == MINIMUM:
            for v in range(width):
                x[v] = smaller(x[v], fetch(kind, a, v, width, last))
        elif code == LESS:
            for v in range(width):
                x[v] = is_less(x[v], fetch(kind, a, v, width, last))
        elif code == GREATER:
            for v in range(width):
                x[v] = is_less(fetch(kind, a, v, width, last), x[v])
        elif code == LESS_EQUAL:
            for v in range(width):
                x[v] = is_at_most(x[v], fetch(kind, a, v, width, last))
        elif code == GREATER_EQUAL:
            for v in range(width):
                x[v] = is_at_most(fetch(kind, a, v, width, last), x[v])
        elif code == EQUAL:
            for v in range(width):
                x[v] = is_equal(x[v], fetch(kind, a, v, width, last))
        elif code == NOT_EQUAL:
            for v in range(width):
                x[v] = inverse(is_equal(x[v], fetch(kind, a, v, width, last)))
        elif code == AND:
            for v in range(width):
                x[v] = select(x[v], fetch(kind, a, v, width, last), zero)
        elif code == OR:
            for v in range(width):
                x[v] = select(x[v], x[v], fetch(kind, a, v, width, last))
        elif code == NOT:
            for v in range(width):
                x[v] = inverse(x[v])
        elif code == TO_NUMBER:
            for v in range(width):
                x[v] = select(x[v], zero + 1, zero)
        elif code == NEGATIVE:
            for v in range(width):
                x[v] = -x[v]
        elif code == ABSOLUTE:
            for v in range(width):
                x[v] = select(-zero, zero, x[v])
        elif code == SQUARE:
            for v in range(width):
                x[v] = x[v] * x[v]
        elif code == RELU:
            for v in range(width):
                x[v] = select(is_at_most(x[v], zero), zero, x[v])
        elif code == SELECT:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = select(x[v], fetch(kind, a, v, width, last), fetch(kind, b, v, width, last))
        elif code == KEEP_WHERE:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = select(fetch(kind, a, v, width, last), x[v], fetch(kind, b, v, width, last))
        elif code == CLIP:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = clip(x[v], fetch(kind, a, v, width, last), fetch(kind, b, v, width, last))
        elif code == TIMES_PLUS:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = x[v] * fetch(kind, a, v, width, last) + fetch(kind, b, v, width, last)
        elif code == TIMES_MINUS:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = x[v] * fetch(kind, a, v, width, last) - fetch(kind, b, v, width, last)
        elif code == TIMES_FROM:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = fetch(kind, b, v, width, last) - x[v] * fetch(kind, a, v, width, last)
        elif code == PLUS_PRODUCT:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = x[v] + fetch(kind, a, v, width, last) * fetch(kind, b, v, width, last)
        elif code == FROM_PRODUCT:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = fetch(kind, a, v, width, last) * fetch(kind, b, v, width, last) - x[v]
        elif code == MINUS_PRODUCT:
            b = located(block, rows, link.b, at)
            for v in range(width):
                x[v] = x[v] - fetch(kind, a, v, width, last) * fetch(kind, b, v, width, last)
        if link.result.operand != NOWHERE:
            a = located(block, rows, link.result, at)
            for v in range(width):
                y = x[v]
                if v < width - 1 or width > 4:
                    store(a + v * VECTOR_BYTES, y, 0)
                else:
                    write_part(a + v * VECTOR_BYTES, &y, last * element_size(kind))
        if link.is_last:
            return
        link += 1


cdef inline vector clip(vector x, vector low, vector high) noexcept nogil:
    x = select(is_less(x, low), low, x)
    x = select(is_less(high, x), high, x)
    return select(is_equal(low, low), select(is_equal(high, high), x, high), low)


cdef inline char* repeated(vector* copies, const char* x, int size, Py_ssize_t n) noexcept nogil:
    """Return enough copies of a value for the widest block in a row of `n` elements."""
    cdef int v
    if size == 1:
        return <char*>memset(copies, x[0], WIDEST * lanes(copies))
    copies[0] = copies[1] = splat(copies, x)
    for v in range(2, 4 if n > 2 * lanes(copies) else 0):
        copies[v] = copies[0]
    for v in range(4, WIDEST if n >= WIDEST * lanes(copies) else 0):
        copies[v] = copies[0]
    return <char*>copies


cdef inline void run_short_chain(vector* kind, const Block* b, char** data) noexcept nogil:
    """Run one row of one or two vectors, as the steps of a small loop do, with less ado."""
    cdef vector[MAX_OPERANDS][WIDEST] copies
    cdef vector[CHAIN_SLOTS * WIDEST] slots
    cdef Py_ssize_t n = lanes(kind), length = b.extent[1]
    cdef int k
    for k in range(b.results, b.operands if length > 1 else 0):
        if not b.stride[k][1]:
            data[k] = repeated(copies[k], data[k], b.itemsize[k], 1)
    data[MAX_OPERANDS] = <char*>slots
    if length > n:
        run_block(kind, b, data, 0, 2, length - n)
    else:
        run_block(kind, b, data, 0, 1, length)


cdef inline Py_ssize_t stream(vector* kind, int code, const Block* b, char** rows,
                              Py_ssize_t count) noexcept nogil:
    cdef const Link* link = <const Link*>b.loop_data
    cdef char* out = rows[link.result.operand]
    cdef char* first = rows[link.first.operand]
    cdef char* second = rows[link.a.operand]
    cdef Py_ssize_t _, first_step = b.stride[link.first.operand][1] * lanes(kind)
    cdef Py_ssize_t second_step = b.stride[link.a.operand][1] * lanes(kind)
    cdef vector x, y
    for _ in range(count):
        x = load(kind, first, 0)
        y = x if code == ABSOLUTE else load(kind, second, 0)
        x = (x + y if code == ADD else x - y if code == SUBTRACT else x * y if code == MULTIPLY
             else x / y if code == DIVIDE else absolute(x))
        store(out, x, 0)
        out, first, second = out + VECTOR_BYTES, first + first_step, second + second_step
    return count


cdef Py_ssize_t stream_link(vector* kind, const Block* b, char** rows,
                            Py_ssize_t count) noexcept nogil:
    """Run a lone cheap link as a plain loop, which reads memory faster. Return the vectors done."""
    cdef int code = (<const Link*>b.loop_data).code
    if code == ADD:
        return stream(kind, ADD, b, rows, count)
    if code == SUBTRACT:
        return stream(kind, SUBTRACT, b, rows, count)
    if code == MULTIPLY:
        return stream(kind, MULTIPLY, b, rows, count)
    if code == DIVIDE:
        return stream(kind, DIVIDE, b, rows, count)
    return stream(kind, ABSOLUTE, b, rows, count) if code == ABSOLUTE else 0


cdef inline void run_chain(vector* kind, const Block* b, char** data) noexcept nogil:
    cdef vector[MAX_OPERANDS][WIDEST] copies
    cdef vector[CHAIN_SLOTS * WIDEST] slots
    cdef char* rows[MAX_OPERANDS + 1]
    cdef Py_ssize_t row, at, left, n = lanes(kind), length = b.extent[1]
    cdef char* start
    cdef int k
    rows[MAX_OPERANDS] = <char*>slots
    for row in range(b.extent[0]):
        for k in range(b.operands):
            start = data[k] + row * b.stride[k][0]
            if b.stride[k][1]:
                rows[k] = start
            elif row == 0 or b.stride[k][0]:
                rows[k] = repeated(copies[k], start, b.itemsize[k], length)
        at, left = 0, length
        if length >= STREAMED_VECTORS * n and (<const Link*>b.loop_data).is_last:
            at = n * stream_link(kind, b, rows, length // n)
            left -= at
        while left >= WIDEST * n:
            run_block(kind, b, rows, at, WIDEST, n)
            at, left = at + WIDEST * n, left - WIDEST * n
        while left > 3 * n:
            run_block(kind, b, rows, at, 4, min(n, left - 3 * n))
            at, left = at + 4 * n, left - 4 * n
        if left > 2 * n:
            run_block(kind, b, rows, at, 3, left - 2 * n)
        elif left > n:
            run_block(kind, b, rows, at, 2, left - n)
        elif left > 0:
            run_block(kind, b, rows, at, 1, left)


cdef Py_ssize_t single_chain(const Block* b, char** data, bint fresh) noexcept nogil:
    run_chain(<floats*>NULL, b, data)
    return 0


cdef Py_ssize_t double_chain(const Block* b, char** data, bint fresh) noexcept nogil:
    run_chain(<doubles*>NULL, b, data)
    return 0


cdef Py_ssize_t short_single_chain(const Block* b, char** data, bint fresh) noexcept nogil:
    run_short_chain(<floats*>NULL, b, data)
    return 0


cdef Py_ssize_t short_double_chain(const Block* b, char** data, bint fresh) noexcept nogil:
    run_short_chain(<doubles*>NULL, b, data)
    return 0
