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
