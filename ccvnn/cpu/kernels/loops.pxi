# Element-wise loops. Along the inner loop the result is dense, and each input is dense or
# repeats one value; `staged_kernel` brings other layouts to that. A result overlaps no
# input, except that a sum's may be exactly one of them.
#
# Everything here is inlined into the kernel that names the function, once for each pattern of
# repeated inputs, so every loop that the C compiler sees has constant steps.

ctypedef fused number:
    float
    double
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused outcome:  # of two inputs: the same as they, or a comparison
    float
    double
    uint8_t

ctypedef fused first:  # the first of three inputs: the same as the others, or a condition
    float
    double
    uint8_t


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


cdef inline void sweep2(outcome (*f)(real, real) noexcept nogil, const Block* b, real** data,
                        bint x_moves, bint y_moves) noexcept nogil:
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef outcome* out
    cdef const real* x
    cdef const real* y
    cdef real x0, y0
    for row in range(b.extent[0]):
        out = <outcome*>row_of(b, data, 0, row)
        x, y = <real*>row_of(b, data, 1, row), <real*>row_of(b, data, 2, row)
        x0, y0 = x[0], y[0]
        for i in range(n):
            out[i] = f(x[i] if x_moves else x0, y[i] if y_moves else y0)


cdef inline void map2(outcome (*f)(real, real) noexcept nogil, const Block* b,
                      real** data) noexcept nogil:
    if not b.stride[1][1]:
        sweep2[outcome, real](f, b, data, False, True)
    elif not b.stride[2][1]:
        sweep2[outcome, real](f, b, data, True, False)
    else:
        sweep2[outcome, real](f, b, data, True, True)


cdef inline void sweep3(number (*f)(first, number, number) noexcept nogil, const Block* b,
                        number** data, first* kind, int moving) noexcept nogil:
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef number* out
    cdef const first* x
    cdef const number* y
    cdef const number* z
    cdef first x0
    cdef number y0, z0
    for row in range(b.extent[0]):
        out, x = <number*>row_of(b, data, 0, row), <first*>row_of(b, data, 1, row)
        y, z = <number*>row_of(b, data, 2, row), <number*>row_of(b, data, 3, row)
        x0, y0, z0 = x[0], y[0], z[0]
        for i in range(n):
            out[i] = f(x[i] if moving & 4 else x0, y[i] if moving & 2 else y0,
                       z[i] if moving & 1 else z0)


cdef inline void map3(number (*f)(first, number, number) noexcept nogil, const Block* b,
                      number** data, first* kind) noexcept nogil:
    cdef int moving = 4 * (b.stride[1][1] != 0) + 2 * (b.stride[2][1] != 0) + (b.stride[3][1] != 0)
    if moving == 7:
        sweep3[number, first](f, b, data, kind, 7)
    elif moving == 6:
        sweep3[number, first](f, b, data, kind, 6)
    elif moving == 5:
        sweep3[number, first](f, b, data, kind, 5)
    elif moving == 4:
        sweep3[number, first](f, b, data, kind, 4)
    elif moving == 3:
        sweep3[number, first](f, b, data, kind, 3)
    elif moving == 2:
        sweep3[number, first](f, b, data, kind, 2)
    else:
        sweep3[number, first](f, b, data, kind, 1)


cdef inline void map_periodic(real (*fast)(real) noexcept nogil,
                              double (*exact)(double) noexcept nogil,
                              const Block* b, real** data) noexcept nogil:
    """Map a trigonometric function, then have libm redo any arguments too large for ours."""
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef int large
    cdef real* out
    cdef const real* x
    for row in range(b.extent[0]):
        out, x = <real*>row_of(b, data, 0, row), <real*>row_of(b, data, 1, row)
        large = False
        for i in range(n):
            large |= past_reduction(x[i])
            out[i] = fast(x[i])
        for i in range(n if large else 0):
            if past_reduction(x[i]):
                out[i] = <real>exact(x[i])


cdef inline Py_ssize_t unary(float (*single)(float) noexcept nogil,
                             double (*wide)(double) noexcept nogil,
                             const Block* b, char** data) noexcept nogil:
    if b.itemsize[0] == 4:
        map1[float](single, b, <float**>data)
    else:
        map1[double](wide, b, <double**>data)
    return 0


cdef inline Py_ssize_t periodic(float (*single)(float) noexcept nogil,
                                double (*wide)(double) noexcept nogil,
                                double (*exact)(double) noexcept nogil,
                                const Block* b, char** data) noexcept nogil:
    if b.itemsize[0] == 4:
        map_periodic[float](single, exact, b, <float**>data)
    else:
        map_periodic[double](wide, exact, b, <double**>data)
    return 0


cdef inline Py_ssize_t binary(float (*single)(float, float) noexcept nogil,
                              double (*wide)(double, double) noexcept nogil,
                              const Block* b, char** data) noexcept nogil:
    if b.itemsize[0] == 4:
        map2[float, float](single, b, <float**>data)
    else:
        map2[double, double](wide, b, <double**>data)
    return 0


cdef inline Py_ssize_t comparison(uint8_t (*single)(float, float) noexcept nogil,
                                  uint8_t (*wide)(double, double) noexcept nogil,
                                  const Block* b, char** data) noexcept nogil:
    if b.itemsize[1] == 4:
        map2[uint8_t, float](single, b, <float**>data)
    else:
        map2[uint8_t, double](wide, b, <double**>data)
    return 0


cdef inline Py_ssize_t ternary(float (*single)(float, float, float) noexcept nogil,
                               double (*wide)(double, double, double) noexcept nogil,
                               const Block* b, char** data) noexcept nogil:
    if b.itemsize[0] == 4:
        map3[float, float](single, b, <float**>data, NULL)
    else:
        map3[double, double](wide, b, <double**>data, NULL)
    return 0
