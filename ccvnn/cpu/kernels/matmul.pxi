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
    THIN_COLUMNS = 4
    STREAMED_ELEMENTS = 32768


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


cdef void streamed_product(vector* kind, const Product* p) noexcept nogil:
    """Multiply a vector by a matrix a few rows at a time, so as to read it as it lies in memory."""
    cdef Product rows = p[0]
    cdef Py_ssize_t k = 0
    while k < p.k:
        rows.k, rows.a.data, rows.b.data = min(8, p.k - k), element(&p.a, 0, k), element(&p.b, k, 0)
        outer_product(kind, &rows)
        rows.c = p.out
        k += rows.k


cdef inline void inner_step(vector* sums, char** a, char** b, int rows, int columns, Py_ssize_t at,
                            Py_ssize_t tail) noexcept nogil:
    cdef vector[DOT_COLUMNS] b_columns
    cdef vector a_row
    cdef int r, c
    for c in range(columns):
        b_columns[c] = load(sums, b[c] + at, tail)
    for r in range(rows):
        a_row = load(sums, a[r] + at, tail)
        for c in range(columns):
            sums[r * columns + c] = sums[r * columns + c] + a_row * b_columns[c]


cdef inline void finish_row(real* out, const real* sums, const char* c, Py_ssize_t c_step,
                            Py_ssize_t n) noexcept nogil:
    cdef real[DOT_COLUMNS] row
    cdef Py_ssize_t j
    for j in range(n):
        row[j] = sums[j] + (<const real*>(c + j * c_step))[0] if c else sums[j]
    for j in range(n):
        out[j] = row[j]


cdef inline void finish_rows(const Product* p, const real* sums, Py_ssize_t i, Py_ssize_t j,
                             int rows, int columns) noexcept nogil:
    cdef Matrix out = p.out, c = p.c
    cdef Py_ssize_t r, n = min(p.n - j, columns)
    if n == columns and c.data and c.column:  # these two are worth straight-line code
        for r in range(rows):
            finish_row(<real*>element(&out, i + r, j), sums + r * columns,
                       element(&c, i + r, j), sizeof(real), columns)
    elif n == columns and not c.data:
        for r in range(rows):
            finish_row(<real*>element(&out, i + r, j), sums + r * columns, NULL, 0, columns)
    else:
        for r in range(rows):
            finish_row(<real*>element(&out, i + r, j), sums + r * columns,
                       element(&c, i + r, j) if c.data else NULL, c.column, n)


cdef inline void inner_block(vector* kind, const Product* p, Py_ssize_t i, Py_ssize_t j, int rows,
                             int columns) noexcept nogil:
    """Compute a block of dot products. Columns past the edge repeat the last and are dropped."""
    cdef vector[DOT_ROWS * DOT_COLUMNS] sums
    cdef vector[DOT_ROWS * DOT_COLUMNS] totals
    cdef char* a[DOT_ROWS]
    cdef char* b[DOT_COLUMNS]
    cdef Py_ssize_t step, steps = p.k // lanes(kind), tail = p.k % lanes(kind) * element_size(kind)
    cdef int r, c
    for r in range(rows):
        a[r] = element(&p.a, i + r, 0)
    for c in range(columns):
        b[c] = element(&p.b, 0, min(j + c, p.n - 1))
    for r in range(rows * columns):
        sums[r] = zeros(kind)
    for step in range(steps):
        inner_step(sums, a, b, rows, columns, step * VECTOR_BYTES, 0)
    if tail:
        inner_step(sums, a, b, rows, columns, steps * VECTOR_BYTES, tail)
    sum_lanes(sums, rows * columns)
    for r in range((rows * columns + lanes(kind) - 1) // lanes(kind)):
        totals[r] = sums[r]
    if vector is floats:
        finish_rows(p, <float*>totals, i, j, rows, columns)
    else:
        finish_rows(p, <double*>totals, i, j, rows, columns)


cdef inline void inner_rows(vector* kind, const Product* p, Py_ssize_t i, int rows) noexcept nogil:
    cdef Py_ssize_t j = 0
    while j + 2 < p.n:
        inner_block(kind, p, i, j, rows, DOT_COLUMNS)
        j += DOT_COLUMNS
    if j + 2 == p.n:
        inner_block(kind, p, i, j, rows, 2)
    elif j < p.n:
        inner_block(kind, p, i, j, rows, 1)


cdef void inner_product(vector* kind, const Product* given) noexcept nogil:
    cdef Product p = given[0]  # a copy, which the results cannot overwrite
    cdef Py_ssize_t i
    for i in range(p.m // DOT_ROWS):
        inner_rows(kind, &p, i * DOT_ROWS, DOT_ROWS)
    for i in range(p.m // DOT_ROWS * DOT_ROWS, p.m):
        inner_rows(kind, &p, i, 1)


cdef void thin_product(vector* kind, const Product* p) noexcept nogil:
    """Compute a result of a few columns as its transpose, for an `a` that is dense along m."""
    cdef vector[THIN_COLUMNS][PANEL_VECTORS] turned
    cdef Py_ssize_t size = element_size(kind), pitch = PANEL_VECTORS * VECTOR_BYTES, i = 0, j, r
    cdef Matrix out = p.out, c = p.c
    cdef Product t = Product(p.n, 0, p.k, Matrix(<char*>turned, pitch, size),
                             Matrix(p.b.data, p.b.column, p.b.row), Matrix(NULL, p.a.column, size),
                             Matrix(NULL, 0, 0))
    cdef char* x
    while i < p.m:
        t.n, t.b.data = min(PANEL_VECTORS * lanes(kind), p.m - i), element(&p.a, i, 0)
        outer_product(kind, &t)
        for j in range(p.n):
            for r in range(t.n):
                x = <char*>turned[j] + r * size
                if vector is floats:
                    finish_row(<float*>element(&out, i + r, j), <float*>x,
                               element(&c, i + r, j) if c.data else NULL, 0, 1)
                else:
                    finish_row(<double*>element(&out, i + r, j), <double*>x,
                               element(&c, i + r, j) if c.data else NULL, 0, 1)
        i += t.n


cdef inline bint suits_dots(const Product* p, Py_ssize_t lanes) noexcept nogil:
    """Compare the cycles of the two forms, counting the packing that the outer one would need."""
    cdef double steps = (p.k + lanes - 1) // lanes, vectors = (p.n + lanes - 1) // lanes
    cdef double by_dots = p.m * p.n * (0.6 * steps + 2.5) + 6 * p.m
    return by_dots < p.k * vectors * (max(0.5 * p.m + 0.2 * p.m / vectors, 2) + 0.4 * lanes)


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
            and suits_dots(&p, lanes(kind))):
        inner_product(kind, &p)
    elif p.a.row == size and p.n <= min(THIN_COLUMNS, lanes(kind) // 2) and min(p.m, p.k) >= 6:
        thin_product(kind, &p)
    elif p.m == 1 and p.b.column == size and p.k * p.n > STREAMED_ELEMENTS:
        streamed_product(kind, &p)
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
