# The tile matmul: out[m, n] = sum over k of a[m, k] * b[k, n], plus c[m, n] if there is a `c`.
#
# Two register-blocked forms cover the layouts that tiles have, without packing. The outer form
# needs `b` dense along n and takes `a` with any strides; the inner form needs both dense along k.

cdef struct Matrix:
    char* data
    Py_ssize_t row, column  # strides in bytes

cdef struct Product:
    Py_ssize_t m, n, k
    Matrix out, a, b, c  # `out` is dense along n; `c` is dense or constant along it

cdef extern from *:
    """
    #define PANEL_VECTORS (REGISTERS / 8)
    #define DOT_ROWS (REGISTERS / 8)
    """
    enum:
        PANEL_VECTORS  # 6 rows of these, and one row of `b`, fill the registers
        DOT_ROWS

cdef enum:
    PANEL_ROWS = 6
    PANEL_DEPTH = 256
    DOT_COLUMNS = 4


cdef inline char* element(const Matrix* x, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return x.data + i * x.row + j * x.column


cdef inline void outer_block(vector* kind, const Product* p, Py_ssize_t i, int rows, int width,
                             Py_ssize_t tail) noexcept nogil:
    """Compute `rows` rows of `width` vectors, the last one `tail` bytes long if that is not 0."""
    cdef vector[PANEL_ROWS][PANEL_VECTORS] sums
    cdef vector[PANEL_VECTORS] b_row
    cdef vector factor
    cdef Matrix a = p.a, b = p.b, c = p.c, out = p.out
    cdef const char* x = a.data + i * a.row
    cdef const char* y = b.data
    cdef Py_ssize_t _, part
    cdef int r, v
    for r in range(rows):
        for v in range(width):
            sums[r][v] = zeros(kind)
    for _ in range(p.k):
        for v in range(width):
            b_row[v] = load(kind, y + v * VECTOR_BYTES, tail if v == width - 1 else 0)
        for r in range(rows):
            factor = splat(kind, x + r * a.row)
            for v in range(width):
                sums[r][v] = sums[r][v] + factor * b_row[v]
        x += a.column
        y += b.row
    if c.data and c.column:
        for r in range(rows):
            for v in range(width):
                part = tail if v == width - 1 else 0
                sums[r][v] = sums[r][v] + load(
                    kind, c.data + (i + r) * c.row + v * VECTOR_BYTES, part)
    elif c.data:
        for r in range(rows):
            for v in range(width):
                sums[r][v] = sums[r][v] + splat(kind, c.data + (i + r) * c.row)
    for r in range(rows):
        for v in range(width):
            part = tail if v == width - 1 else 0
            store(out.data + (i + r) * out.row + v * VECTOR_BYTES, sums[r][v], part)


cdef inline void outer_rows(vector* kind, const Product* p, int width,
                            Py_ssize_t tail) noexcept nogil:
    """Walk down a panel. Blocks of 6 and 4 rows keep the multipliers busy; smaller ones do not."""
    cdef Py_ssize_t i = 0, left = p.m
    while left:
        if left >= PANEL_ROWS and left != 8:
            outer_block(kind, p, i, PANEL_ROWS, width, tail)
            i += PANEL_ROWS
        elif left >= 4:
            outer_block(kind, p, i, 4, width, tail)
            i += 4
        elif left == 3 and width == 1:
            outer_block(kind, p, i, 3, width, tail)
            i += 3
        elif left >= 2:
            outer_block(kind, p, i, 2, width, tail)
            i += 2
        else:
            outer_block(kind, p, i, 1, width, tail)
            i += 1
        left = p.m - i


cdef inline void outer_widths(vector* kind, const Product* p, Py_ssize_t tail) noexcept nogil:
    cdef Py_ssize_t width = (p.n + lanes(kind) - 1) // lanes(kind)
    if width == 1:
        outer_rows(kind, p, 1, tail)
    elif width == 2:
        outer_rows(kind, p, 2, tail)
    elif width == 3:
        outer_rows(kind, p, min(3, PANEL_VECTORS), tail)
    else:
        outer_rows(kind, p, PANEL_VECTORS, tail)


cdef void outer_panel(vector* kind, const Product* p) noexcept nogil:
    cdef Py_ssize_t tail = p.n % lanes(kind) * element_size(kind)
    if tail:
        outer_widths(kind, p, tail)
    else:
        outer_widths(kind, p, 0)


cdef void outer_product(vector* kind, const Product* p) noexcept nogil:
    """Cut `b` into panels that stay in cache, packing one only if it is not dense along n."""
    cdef vector[PANEL_DEPTH * PANEL_VECTORS] packed
    cdef Product panel = p[0]
    cdef Py_ssize_t size = element_size(kind), j = 0, k, vectors
    while j < p.n:
        # Five vectors go as 3 + 2, not 4 + 1.
        vectors = (p.n - j + lanes(kind) - 1) // lanes(kind)
        vectors = 3 if vectors == 5 and PANEL_VECTORS == 4 else PANEL_VECTORS
        panel.n = min(vectors * lanes(kind), p.n - j)
        panel.out.data = element(&p.out, 0, j)
        panel.c = p.c
        if p.c.data:
            panel.c.data = element(&p.c, 0, j)
        k = 0
        while k < p.k:
            panel.k = min(PANEL_DEPTH, p.k - k)
            panel.a.data, panel.b.data = element(&p.a, 0, k), element(&p.b, k, j)
            if p.b.column != size and p.n > 1:
                panel.b.row = vectors * VECTOR_BYTES
                copy_matrix(size, panel.k, panel.n, <char*>packed, panel.b.row, size,
                            panel.b.data, p.b.row, p.b.column)
                panel.b.data = <char*>packed
            outer_panel(kind, &panel)
            panel.c = panel.out
            k += panel.k
        j += panel.n


cdef inline void inner_step(vector* sums, char** a, char** b, int rows, Py_ssize_t at,
                            Py_ssize_t tail) noexcept nogil:
    cdef vector[DOT_COLUMNS] b_columns
    cdef vector a_row
    cdef int r, c
    for c in range(DOT_COLUMNS):
        b_columns[c] = load(sums, b[c] + at, tail)
    for r in range(rows):
        a_row = load(sums, a[r] + at, tail)
        for c in range(DOT_COLUMNS):
            sums[r * DOT_COLUMNS + c] = sums[r * DOT_COLUMNS + c] + a_row * b_columns[c]


cdef inline void finish_row(real* out, const real* sums, const char* c, Py_ssize_t c_step,
                            Py_ssize_t n) noexcept nogil:
    cdef real[DOT_COLUMNS] row
    cdef Py_ssize_t j
    for j in range(n):
        row[j] = sums[j] + (<const real*>(c + j * c_step))[0] if c else sums[j]
    for j in range(n):
        out[j] = row[j]


cdef inline void finish_rows(const Product* p, const real* sums, Py_ssize_t i, Py_ssize_t j,
                             int rows) noexcept nogil:
    cdef Matrix out = p.out, c = p.c
    cdef Py_ssize_t r, n = min(p.n - j, DOT_COLUMNS)
    if n == DOT_COLUMNS and c.data and c.column:  # an accumulator: worth straight-line code
        for r in range(rows):
            finish_row(<real*>element(&out, i + r, j), sums + r * DOT_COLUMNS,
                       element(&c, i + r, j), sizeof(real), DOT_COLUMNS)
    else:
        for r in range(rows):
            finish_row(<real*>element(&out, i + r, j), sums + r * DOT_COLUMNS,
                       element(&c, i + r, j) if c.data else NULL, c.column, n)


cdef inline void inner_rows(vector* kind, const Product* p, Py_ssize_t i, int rows) noexcept nogil:
    """Compute some rows as dot products. Columns past the edge repeat the last and are dropped."""
    cdef vector[DOT_ROWS * DOT_COLUMNS] sums
    cdef vector[DOT_ROWS * DOT_COLUMNS] totals
    cdef char* a[DOT_ROWS]
    cdef char* b[DOT_COLUMNS]
    cdef Py_ssize_t step, j = 0, steps = p.k // lanes(kind)
    cdef Py_ssize_t tail = p.k % lanes(kind) * element_size(kind)
    cdef int r, c
    for r in range(rows):
        a[r] = element(&p.a, i + r, 0)
    while j < p.n:
        for c in range(DOT_COLUMNS):
            b[c] = element(&p.b, 0, min(j + c, p.n - 1))
        for r in range(rows * DOT_COLUMNS):
            sums[r] = zeros(kind)
        for step in range(steps):
            inner_step(sums, a, b, rows, step * VECTOR_BYTES, 0)
        if tail:
            inner_step(sums, a, b, rows, steps * VECTOR_BYTES, tail)
        sum_lanes(sums, rows * DOT_COLUMNS)
        for r in range((rows * DOT_COLUMNS + lanes(kind) - 1) // lanes(kind)):
            totals[r] = sums[r]
        if vector is floats:
            finish_rows(p, <float*>totals, i, j, rows)
        else:
            finish_rows(p, <double*>totals, i, j, rows)
        j += DOT_COLUMNS


cdef void inner_product(vector* kind, const Product* p) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(p.m // DOT_ROWS):
        inner_rows(kind, p, i * DOT_ROWS, DOT_ROWS)
    for i in range(p.m // DOT_ROWS * DOT_ROWS, p.m):
        inner_rows(kind, p, i, 1)


cdef inline bint suits_packing(const Product* p, Py_ssize_t lanes) noexcept nogil:
    """Say whether enough rows would share a packed panel, and enough of its lanes be in use."""
    return p.m >= 2 * lanes and 3 * ((lanes - p.n % lanes) % lanes) < p.n


cdef inline bint suits_blas(const Matrix* x, Py_ssize_t rows, Py_ssize_t columns,
                            Py_ssize_t size) noexcept nogil:
    return ((x.column == size and x.row >= columns * size)
            or (x.row == size and x.column >= rows * size))


cdef void blas_product(vector* kind, const Block* block, const Product* p) noexcept nogil:
    """Call the inner loop of np.matmul, which calls NumPy's BLAS."""
    cdef char* data[4]
    cdef Py_ssize_t[4] extents = [1, p.m, p.k, p.n]
    cdef Py_ssize_t[9] strides = [
        0, 0, 0, p.a.row, p.a.column, p.b.row, p.b.column, p.out.row, p.out.column]
    data[0], data[1], data[2] = p.a.data, p.b.data, p.out.data
    block.loop(data, extents, strides, block.loop_data)
    cdef Py_ssize_t i, j, part, size = element_size(kind)
    cdef char* out
    cdef char* addend
    for i in range(p.m if p.c.data else 0):
        for j in range((p.n + lanes(kind) - 1) // lanes(kind)):
            part = min(p.n - j * lanes(kind), lanes(kind)) % lanes(kind) * size
            out, addend = element(&p.out, i, j * lanes(kind)), element(&p.c, i, j * lanes(kind))
            store(out, load(kind, out, part) + (
                load(kind, addend, part) if p.c.column else splat(kind, addend)), part)


cdef inline Product described(const Block* block, char** data, bint fresh,
                              Py_ssize_t size) noexcept nogil:
    cdef Product p
    p.m, p.n, p.k = block.extent[0], block.extent[1], block.extent[2]
    p.out = Matrix(data[0], block.stride[0][0], size)
    p.a = Matrix(data[1], block.stride[1][0], block.stride[1][2])
    p.b = Matrix(data[2], block.stride[2][2], block.stride[2][1])
    p.c = Matrix(NULL, 0, 0)
    if not fresh:
        p.c = p.out
    elif block.operands == 4:
        p.c = Matrix(data[3], block.stride[3][0], block.stride[3][1])
    return p


cdef inline void small_product(vector* kind, const Block* block, char** data,
                               bint fresh) noexcept nogil:
    """Compute a few rows of at most one vector, with `b` and any `c` dense along them."""
    cdef Product p = described(block, data, fresh, element_size(kind))
    cdef Py_ssize_t nbytes = p.n * element_size(kind)
    if not nbytes:
        return
    if p.m == 3:
        outer_block(kind, &p, 0, 3, 1, nbytes)
    elif p.m == 2:
        outer_block(kind, &p, 0, 2, 1, nbytes)
    else:
        outer_rows(kind, &p, 1, nbytes)


cdef inline void product(vector* kind, const Block* block, char** data, bint fresh) noexcept nogil:
    cdef Py_ssize_t size = element_size(kind)
    cdef Product p = described(block, data, fresh, size)
    if p.c.column != 0 and p.c.column != size:
        copy_matrix(size, p.m, p.n, p.out.data, p.out.row, size, p.c.data, p.c.row, p.c.column)
        p.c = p.out
    if (block.loop and p.c.data != p.out.data
            and suits_blas(&p.a, p.m, p.k, size) and suits_blas(&p.b, p.k, p.n, size)):
        blas_product(kind, block, &p)
    elif (p.a.column == size and p.b.row == size and (p.b.column != size or p.n == 1)
            and p.k * 2 >= lanes(kind) and not suits_packing(&p, lanes(kind))):
        inner_product(kind, &p)
    else:
        outer_product(kind, &p)


cdef Py_ssize_t contract_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        product(<floats*>NULL, b, data, fresh)
    else:
        product(<doubles*>NULL, b, data, fresh)
    return 0


cdef Py_ssize_t small_contract_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        small_product(<floats*>NULL, b, data, fresh)
    else:
        small_product(<doubles*>NULL, b, data, fresh)
    return 0
