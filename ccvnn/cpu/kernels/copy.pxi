# Copying between any two layouts, and running a kernel on operands that it cannot address.

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    STAGE_ELEMENTS = 1024
    STAGE_VECTORS = STAGE_ELEMENTS * 8 / VECTOR_BYTES
    SHORT_BYTES = 512  # a row that does not repay a call to memmove


cdef inline void transpose_square(vector* kind, char* out, Py_ssize_t out_pitch,
                                  const char* x, Py_ssize_t x_pitch) noexcept nogil:
    """Transpose as many rows as a vector has lanes, by dealing even and odd lanes apart."""
    cdef vector[16] rows, dealt
    cdef Py_ssize_t i, level, n = lanes(kind)
    for i in range(n):
        rows[i] = load(kind, x + i * x_pitch, 0)
    for level in range(4):
        if 1 << level < n:
            for i in range(n // 2):
                dealt[i] = evens(rows[2 * i], rows[2 * i + 1])
                dealt[i + n // 2] = odds(rows[2 * i], rows[2 * i + 1])
            for i in range(n):
                rows[i] = dealt[i]
    for i in range(n):
        store(out + i * out_pitch, rows[i], 0)


cdef void transpose_block(vector* kind, const Block* b, char** data) noexcept nogil:
    """Copy a block that is at least one square; the last squares overlap the ones before."""
    cdef Py_ssize_t i, j, row, column, n = lanes(kind), size = element_size(kind)
    cdef Py_ssize_t out_pitch = b.stride[0][0], x_pitch = b.stride[1][1]
    for j in range((b.extent[1] + n - 1) // n):
        column = min(j * n, b.extent[1] - n)
        for i in range((b.extent[0] + n - 1) // n):
            row = min(i * n, b.extent[0] - n)
            transpose_square(kind, data[0] + row * out_pitch + column * size, out_pitch,
                             data[1] + row * size + column * x_pitch, x_pitch)


cdef inline void copy_line(word* out, Py_ssize_t out_step, const word* x, Py_ssize_t x_step,
                           Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i * out_step] = x[i * x_step]


cdef inline void copy_short_rows(vector* kind, const Block* b, char** data,
                                 bint repeats) noexcept nogil:
    """Copy dense rows, or with `repeats` fill each with its one value."""
    cdef Py_ssize_t _, i, nbytes = b.extent[1] * b.itemsize[0], rest = nbytes % VECTOR_BYTES
    cdef Py_ssize_t rows = b.extent[0], out_pitch = b.stride[0][0], x_pitch = b.stride[1][0]
    cdef Py_ssize_t end = nbytes - rest
    cdef char* out = data[0]
    cdef char* x = data[1]
    for _ in range(rows):
        for i in range(SHORT_BYTES // VECTOR_BYTES):
            if i * VECTOR_BYTES >= end:
                break
            store(out + i * VECTOR_BYTES,
                  splat(kind, x) if repeats else load(kind, x + i * VECTOR_BYTES, 0), 0)
        if rest:
            store(out + end, splat(kind, x) if repeats else load(kind, x + end, rest), rest)
        out, x = out + out_pitch, x + x_pitch


cdef void copy_words(const Block* b, word** data) noexcept nogil:
    cdef Py_ssize_t size = sizeof(word), i
    cdef bint dense = b.stride[0][1] == size
    if dense and b.stride[1][0] == size and min(b.extent[0], b.extent[1]) * size >= VECTOR_BYTES:
        if word is uint32_t:
            transpose_block(<floats*>NULL, b, <char**>data)
            return
        elif word is uint64_t:
            transpose_block(<doubles*>NULL, b, <char**>data)
            return

    if dense and b.extent[1] * size <= SHORT_BYTES:
        if b.stride[1][1] == size and b.extent[1] * size % 4 == 0:
            copy_short_rows(<floats*>NULL, b, <char**>data, False)
            return
        if b.stride[1][1] == 0 and size == 4:
            copy_short_rows(<floats*>NULL, b, <char**>data, True)
            return
        if b.stride[1][1] == 0 and size == 8:
            copy_short_rows(<doubles*>NULL, b, <char**>data, True)
            return

    # Walk short rows the long way.
    cdef int inner = b.extent[1] >= 8 or b.extent[1] >= b.extent[0], outer = 1 - inner
    cdef Py_ssize_t n = b.extent[inner]
    cdef Py_ssize_t out_step = b.stride[0][inner] // size, x_step = b.stride[1][inner] // size
    cdef word* out
    cdef word* x
    cdef word value
    for i in range(b.extent[outer]):
        out = <word*>(<char*>data[0] + i * b.stride[0][outer])
        x = <word*>(<char*>data[1] + i * b.stride[1][outer])
        if out_step != 1:
            copy_line(out, out_step, x, x_step, n)
        elif x_step == 1:
            memmove(out, x, n * size)
        elif x_step == 0:
            value = x[0]
            copy_line(out, 1, &value, 0, n)
        elif x_step == 2:
            copy_line(out, 1, x, 2, n)
        elif x_step == -1:
            copy_line(out, 1, x, -1, n)
        else:
            copy_line(out, 1, x, x_step, n)


cdef Py_ssize_t copy_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 1:
        copy_words(b, <uint8_t**>data)
    elif b.itemsize[0] == 2:
        copy_words(b, <uint16_t**>data)
    elif b.itemsize[0] == 4:
        copy_words(b, <uint32_t**>data)
    else:
        copy_words(b, <uint64_t**>data)
    return 0


cdef Py_ssize_t fill_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Give an accumulator its starting value."""
    return copy_kernel(b, data, fresh) if fresh else 0


cdef void copy_matrix(int size, Py_ssize_t rows, Py_ssize_t columns,
                      char* out, Py_ssize_t out_row, Py_ssize_t out_column,
                      const char* x, Py_ssize_t x_row, Py_ssize_t x_column) noexcept nogil:
    cdef Block b
    cdef char* data[2]
    data[0], data[1] = out, <char*>x
    b.extent[0], b.extent[1] = rows, columns
    b.stride[0][0], b.stride[0][1] = out_row, out_column
    b.stride[1][0], b.stride[1][1] = x_row, x_column
    b.itemsize[0] = size
    copy_kernel(&b, data, True)


cdef Py_ssize_t staged_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    """Run an element-wise kernel on any strides, passing operands through dense buffers.

    If the block `is_flat`, that leaves no gaps between rows, and the kernel sees them as one.
    """
    cdef doubles[MAX_OPERANDS][STAGE_VECTORS] stage
    cdef char* home[MAX_OPERANDS]
    cdef char* at[MAX_OPERANDS]
    cdef Block piece
    # Sixteen rows at a time, so that a transposed operand is read in whole cache lines.
    cdef Py_ssize_t height = max(1 if b.is_flat else 16, STAGE_ELEMENTS // b.extent[1])
    cdef Py_ssize_t width = min(b.extent[1], STAGE_ELEMENTS // min(height, b.extent[0]))
    cdef Py_ssize_t i = 0, j, rows, columns, size
    cdef int k
    piece.operands, piece.loop_data = b.operands, b.loop_data
    piece.stride[MAX_OPERANDS][1] = 0
    for k in range(b.operands):
        piece.itemsize[k], piece.kind[k] = b.itemsize[k], b.kind[k]
        piece.stride[k][0] = b.stride[k][0]
        piece.stride[k][1] = b.itemsize[k] if b.staged[k] else b.stride[k][1]
    while i < b.extent[0]:
        rows, j = min(height, b.extent[0] - i), 0
        while j < b.extent[1]:
            columns = min(width, b.extent[1] - j)
            piece.extent[0] = 1 if b.is_flat else rows
            piece.extent[1] = rows * columns if b.is_flat else columns
            for k in range(b.operands):
                at[k] = home[k] = data[k] + i * b.stride[k][0] + j * b.stride[k][1]
                if b.staged[k]:
                    size, at[k] = b.itemsize[k], <char*>stage[k]
                    piece.stride[k][0] = columns * size
                    if k >= b.results and (b.stride[k][0] or not i or width < b.extent[1]):
                        copy_matrix(size, rows, columns, at[k], columns * size, size,
                                    home[k], b.stride[k][0], b.stride[k][1])
            b.wrapped(&piece, at, fresh)
            for k in range(b.results):
                if b.staged[k]:
                    copy_matrix(b.itemsize[k], rows, columns, home[k], b.stride[k][0],
                                b.stride[k][1], at[k], piece.stride[k][0], piece.stride[k][1])
            j += width
        i += height
    return 0
