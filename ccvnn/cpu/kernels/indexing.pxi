# Kernels that walk one axis by themselves: gathers, scatters and running totals.
#
# A scatter or a running total adds floats, unless it is given a ufunc's loop to combine with.
# Gathers and scatters fail with the index that is out of range, which is never 0: no table is
# empty.

cdef inline void add_line(vector* out, vector* x, vector* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, count = n // lanes(x), rest = n % lanes(x) * element_size(x)
    for i in range(count):
        store(<char*>(out + i), load(x, <char*>(x + i), 0) + load(x, <char*>(y + i), 0), 0)
    if rest > 0:
        out, x, y = out + count, x + count, y + count
        store(<char*>out, load(x, <char*>x, rest) + load(x, <char*>y, rest), rest)


cdef inline void combine(const Block* b, real* kind, Py_ssize_t n, char* out, char* x,
                         Py_ssize_t step, char* y, Py_ssize_t y_step) noexcept nogil:
    """As `call_binary`, but adding if there is no loop."""
    cdef Py_ssize_t i
    if b.loop != NULL:
        call_binary(b, n, out, x, step, y, y_step)
    elif n < 4 or not step == y_step == sizeof(real):
        for i in range(n):
            (<real*>(out + i * step))[0] = (<real*>(x + i * step))[0] + (<real*>y)[0]
            y += y_step
    elif real is float:
        add_line(<floats*>out, <floats*>x, <floats*>y, n)
    else:
        add_line(<doubles*>out, <doubles*>x, <doubles*>y, n)


cdef inline void add_up(const Block* b, real* kind, char* out, char* x, int lines) noexcept nogil:
    """Write the running totals of neighbouring lines, which hide each other's latency."""
    cdef Py_ssize_t _, out_step = b.core_stride[0], out_gap = b.stride[0][1]
    cdef Py_ssize_t step = b.core_stride[1], gap = b.stride[1][1]
    cdef real[2] totals
    cdef int j
    totals[0] = totals[1] = -0.0  # which adds nothing, even to -0
    for _ in range(b.core_extent):
        for j in range(lines):
            totals[j] += (<real*>(x + j * gap))[0]
            (<real*>(out + j * out_gap))[0] = totals[j]
        out, x = out + out_step, x + step


cdef inline void accumulate(const Block* b, real* kind, char* out, char* x) noexcept nogil:
    cdef Py_ssize_t j, n = b.extent[1], out_step = b.core_stride[0], step = b.core_stride[1]
    cdef Py_ssize_t out_gap = b.stride[0][1], gap = b.stride[1][1]
    cdef bint by_rows = n >= 8 and labs(out_gap) < labs(out_step)
    if by_rows or b.loop != NULL:
        copy_matrix(b.itemsize[0], 1, n, out, 0, out_gap, x, 0, gap)
    if by_rows:
        for j in range(1, b.core_extent):
            combine(b, kind, n, out + out_step, out, out_gap, x + j * step, gap)
            out += out_step
    elif b.loop != NULL:
        for j in range(n):  # the operands overlap as they do in NumPy's own accumulate
            call_binary(b, b.core_extent - 1, out + out_step, out, out_step, x + step, step)
            out, x = out + out_gap, x + gap
    else:
        for j in range(n // 2):
            add_up(b, kind, out + 2 * j * out_gap, x + 2 * j * gap, 2)
        if n % 2:
            add_up(b, kind, out + (n - 1) * out_gap, x + (n - 1) * gap, 1)


cdef Py_ssize_t accumulate_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t row
    cdef char* out
    cdef char* x
    for row in range(b.extent[0]):
        out, x = <char*>row_of(b, data, 0, row), <char*>row_of(b, data, 1, row)
        if b.itemsize[0] == 8:
            accumulate(b, <double*>NULL, out, x)
        else:
            accumulate(b, <float*>NULL, out, x)
    return 0


cdef inline bint read_index(int64_t* index, const char* p, Py_ssize_t length) noexcept nogil:
    """Count a negative index from the end. Return False, leaving it, if it is out of range."""
    index[0] = (<const int64_t*>p)[0]
    if <uint64_t>index[0] < <uint64_t>length:
        return True
    if not -length <= index[0] < 0:
        return False
    index[0] += length
    return True


cdef inline void copy_ends(char* out, const char* x, Py_ssize_t nbytes, int size) noexcept nogil:
    memcpy(out, x, size)
    memcpy(out + nbytes - size, x + nbytes - size, size)


cdef inline void copy_row(char* out, const char* x, Py_ssize_t nbytes) noexcept nogil:
    """Copy a short row as two ends that overlap, which saves a call."""
    if nbytes < 8 or nbytes > 64:
        memcpy(out, x, nbytes)
    elif nbytes <= 16:
        copy_ends(out, x, nbytes, 8)
    elif nbytes <= 32:
        copy_ends(out, x, nbytes, 16)
    else:
        copy_ends(out, x, 32, 16)
        copy_ends(out + nbytes - 32, x + nbytes - 32, 32, 16)


cdef inline Py_ssize_t gather(const Block* b, word** data) noexcept nogil:
    """Copy from indexed places, or to them if the result is what has the core axis."""
    cdef Py_ssize_t _, j, n = b.extent[1], length = b.core_extent, spacing = b.core_stride[1]
    cdef Py_ssize_t out_step = b.stride[0][1], step = b.stride[1][1], index_step = b.stride[2][1]
    cdef Py_ssize_t out_pitch = b.stride[0][0], pitch = b.stride[1][0], index_pitch = b.stride[2][0]
    cdef bint whole_rows = not index_step and out_step == step == sizeof(word) and n > 1
    cdef Py_ssize_t out_spacing = b.core_stride[0]
    cdef int64_t index
    cdef char* out = <char*>data[0]
    cdef char* table = <char*>data[1]
    cdef char* indices = <char*>data[2]
    for _ in range(b.extent[0]):
        if whole_rows:
            if not read_index(&index, indices, length):
                return index
            copy_row(out + index * out_spacing, table + index * spacing, n * sizeof(word))
        else:
            for j in range(n):
                if not read_index(&index, indices + j * index_step, length):
                    return index
                (<word*>(out + j * out_step + index * out_spacing))[0] = (
                    <word*>(table + j * step + index * spacing))[0]
        out, table, indices = out + out_pitch, table + pitch, indices + index_pitch
    return 0


cdef Py_ssize_t gather_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 8:
        return gather(b, <uint64_t**>data)
    if b.itemsize[0] == 4:
        return gather(b, <uint32_t**>data)
    if b.itemsize[0] == 2:
        return gather(b, <uint16_t**>data)
    return gather(b, <uint8_t**>data)


cdef inline Py_ssize_t scatter(const Block* b, real* kind, char** data, Py_ssize_t n,
                               Py_ssize_t width) noexcept nogil:
    """Each row has `n` indices, and each of those `width` values."""
    cdef Py_ssize_t row, j, length = b.core_extent, spacing = b.core_stride[0]
    cdef Py_ssize_t out_step = b.stride[0][1], step = b.stride[1][1], index_step = b.stride[2][1]
    cdef int64_t index
    cdef char* out
    cdef char* table
    cdef char* values
    cdef char* indices
    for row in range(b.extent[0]):
        table, values = <char*>row_of(b, data, 0, row), <char*>row_of(b, data, 1, row)
        indices = <char*>row_of(b, data, 2, row)
        for j in range(n):
            if not read_index(&index, indices + j * index_step, length):
                return index
            out = table + j * out_step + index * spacing
            combine(b, kind, width, out, out, out_step, values + j * step, step)
    return 0


cdef inline Py_ssize_t scatter_as(const Block* b, real* kind, char** data) noexcept nogil:
    if b.stride[0][1] and not b.stride[2][1]:
        return scatter(b, kind, data, 1, b.extent[1])
    return scatter(b, kind, data, b.extent[1], 1)


cdef Py_ssize_t scatter_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 8:
        return scatter_as(b, <double*>NULL, data)
    return scatter_as(b, <float*>NULL, data)
