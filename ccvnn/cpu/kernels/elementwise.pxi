# The element-wise kernels: a scalar function each, handed to one of the loops.

cdef inline real negative(real x) noexcept nogil:
    return -x


cdef inline real square(real x) noexcept nogil:
    return x * x


cdef inline real relu(real x) noexcept nogil:
    return <real>0 if x <= 0 else x


cdef inline real add(real x, real y) noexcept nogil:
    return x + y


cdef inline real subtract(real x, real y) noexcept nogil:
    return x - y


cdef inline real multiply(real x, real y) noexcept nogil:
    return x * y


cdef inline real divide(real x, real y) noexcept nogil:
    return x / y


cdef inline real maximum(real x, real y) noexcept nogil:
    return x if (x > y) | (x != x) else y


cdef inline real minimum(real x, real y) noexcept nogil:
    return x if (x < y) | (x != x) else y


cdef inline uint8_t less(real x, real y) noexcept nogil:
    return x < y


cdef inline uint8_t less_equal(real x, real y) noexcept nogil:
    return x <= y


cdef inline uint8_t equal(real x, real y) noexcept nogil:
    return x == y


cdef inline uint8_t not_equal(real x, real y) noexcept nogil:
    return x != y


cdef inline real clip(real x, real low, real high) noexcept nogil:
    x = low if low > x else x
    x = high if high < x else x
    return x - (<real>NAN if is_unordered(low, high) else <real>0)


cdef inline real identity(real x) noexcept nogil:
    return x


cdef inline real cube(real x) noexcept nogil:
    return x * x * x


cdef inline real reciprocal(real x) noexcept nogil:
    return <real>1 / x


cdef inline real sign(real x) noexcept nogil:
    return <real>1 if x > 0 else <real>-1 if x < 0 else x + <real>0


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
    if HAS_FMA:
        map2[real, real](power[real], b, data)
    for row in range(b.extent[0]):
        out = <real*>row_of(b, data, 0, row)
        x, y = <real*>row_of(b, data, 1, row), <real*>row_of(b, data, 2, row)
        special = not HAS_FMA
        for i in range(n if x_moves else 1):
            special |= past_power(x[i], <real>1)
        for i in range(n if y_moves else 1):
            special |= past_power(<real>1, y[i])
        for i in range(n if special else 0):
            if not HAS_FMA or past_power(x[i * x_moves], y[i * y_moves]):
                out[i] = <real>libm.pow(x[i * x_moves], y[i * y_moves])


cdef inline real product_plus(real x, real y, real z) noexcept nogil:
    return x * y + z


cdef inline real product_minus(real x, real y, real z) noexcept nogil:
    return x * y - z


cdef inline real minus_product(real x, real y, real z) noexcept nogil:
    return z - x * y


cdef inline word where(uint8_t condition, word x, word y) noexcept nogil:
    return x if condition else y


cdef Py_ssize_t negative_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(negative[float], negative[double], b, data)


cdef Py_ssize_t absolute_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(absolute[float], absolute[double], b, data)


cdef Py_ssize_t square_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(square[float], square[double], b, data)


cdef Py_ssize_t relu_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(relu[float], relu[double], b, data)


cdef Py_ssize_t sqrt_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(sqrt[float], sqrt[double], b, data)


cdef Py_ssize_t exp_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(exp[float], exp[double], b, data)


cdef Py_ssize_t log_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(log[float], log[double], b, data)


cdef Py_ssize_t tanh_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(tanh[float], tanh[double], b, data)


cdef Py_ssize_t sigmoid_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(sigmoid[float], sigmoid[double], b, data)


cdef Py_ssize_t log1p_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(log1p[float], log1p[double], b, data)


cdef Py_ssize_t softplus_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(softplus[float], softplus[double], b, data)


cdef Py_ssize_t erf_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(erf[float], erf[double], b, data)


cdef Py_ssize_t erfc_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(erfc[float], erfc[double], b, data)


cdef Py_ssize_t ndtr_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(ndtr[float], ndtr[double], b, data)


cdef Py_ssize_t reciprocal_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(reciprocal[float], reciprocal[double], b, data)


cdef Py_ssize_t sign_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return unary(sign[float], sign[double], b, data)


cdef Py_ssize_t sin_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return periodic(sin[float], sin[double], libm.sin, b, data)


cdef Py_ssize_t cos_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return periodic(cos[float], cos[double], libm.cos, b, data)


cdef Py_ssize_t add_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(add[float], add[double], b, data)


cdef Py_ssize_t subtract_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(subtract[float], subtract[double], b, data)


cdef Py_ssize_t multiply_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(multiply[float], multiply[double], b, data)


cdef Py_ssize_t divide_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(divide[float], divide[double], b, data)


cdef Py_ssize_t maximum_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(maximum[float], maximum[double], b, data)


cdef Py_ssize_t minimum_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return binary(minimum[float], minimum[double], b, data)


cdef Py_ssize_t less_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return comparison(less[float], less[double], b, data)


cdef Py_ssize_t less_equal_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return comparison(less_equal[float], less_equal[double], b, data)


cdef Py_ssize_t equal_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return comparison(equal[float], equal[double], b, data)


cdef Py_ssize_t not_equal_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return comparison(not_equal[float], not_equal[double], b, data)


cdef Py_ssize_t power_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 4:
        map_power(b, <float**>data)
    else:
        map_power(b, <double**>data)
    return 0


cdef Py_ssize_t clip_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return ternary(clip[float], clip[double], b, data)


cdef Py_ssize_t product_plus_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return ternary(product_plus[float], product_plus[double], b, data)


cdef Py_ssize_t product_minus_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return ternary(product_minus[float], product_minus[double], b, data)


cdef Py_ssize_t minus_product_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    return ternary(minus_product[float], minus_product[double], b, data)


cdef Py_ssize_t where_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    if b.itemsize[0] == 1:
        map3[uint8_t, uint8_t](where[uint8_t], b, <uint8_t**>data, NULL)
    elif b.itemsize[0] == 2:
        map3[uint16_t, uint8_t](where[uint16_t], b, <uint16_t**>data, NULL)
    elif b.itemsize[0] == 4:
        map3[uint32_t, uint8_t](where[uint32_t], b, <uint32_t**>data, NULL)
    else:
        map3[uint64_t, uint8_t](where[uint64_t], b, <uint64_t**>data, NULL)
    return 0
