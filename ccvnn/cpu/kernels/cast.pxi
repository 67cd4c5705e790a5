# Conversions between dtypes, other than to bool, which is a comparison.

cdef struct half:
    uint16_t bits

cdef struct flag:
    uint8_t byte  # any but 0 is true

ctypedef fused source:
    flag
    half
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused target:
    half
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline float as_float(uint32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, 4)
    return x


cdef inline uint64_t double_bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline float from_half(uint16_t h) noexcept nogil:
    cdef uint32_t bits = <uint32_t>(h & 0x7FFF) << 13
    cdef float x = as_float(bits) * <float>(2.0 ** 112)  # moves the exponent, subnormals too
    x = as_float(bits | 0x7F800000U) if bits >= 0x7C00U << 13 else x
    return -x if h & 0x8000 else x


cdef inline uint16_t to_half(double x) noexcept nogil:
    """Round to nearest, ties to even."""
    cdef double a = libm.fabs(x)
    cdef uint64_t bits = double_bits(a)
    cdef uint64_t h = (bits - (1008ULL << 52) + (1ULL << 41) - 1 + (bits >> 42 & 1)) >> 42
    h = double_bits(a + 2.0 ** 28) if a < 2.0 ** -14 else h  # the sum's last place is 2**-24
    h = 0x7C00 if a >= 65520 else h
    h = 0x7E00 if a != a else h
    return <uint16_t>(h | double_bits(x) >> 48 & 0x8000)


cdef void convert(const Block* b, target** data, source* kind) noexcept nogil:
    cdef Py_ssize_t row, i, n = b.extent[1]
    cdef target* out
    cdef const source* x
    for row in range(b.extent[0]):
        out, x = <target*>row_of(b, data, 0, row), <source*>row_of(b, data, 1, row)
        for i in range(n):
            if source is flag and target is half:
                out[i].bits = to_half(x[i].byte != 0)
            elif source is flag:
                out[i] = x[i].byte != 0
            elif source is half and target is half:
                out[i] = x[i]
            elif source is half:
                out[i] = <target>from_half(x[i].bits)
            elif target is half:
                out[i].bits = to_half(<double>x[i])
            elif (source is float or source is double) and sizeof(target) < 4:
                out[i] = <target><int32_t>x[i]  # wraps as NumPy does, where Clang would saturate
            else:
                out[i] = <target>x[i]


cdef inline void convert_to(const Block* b, target** data) noexcept nogil:
    cdef char kind = b.kind[1]
    cdef int size = b.itemsize[1]
    if kind == b"b":
        convert(b, data, <flag*>NULL)
    elif kind == b"f" and size == 2:
        convert(b, data, <half*>NULL)
    elif kind == b"f" and size == 4:
        convert(b, data, <float*>NULL)
    elif kind == b"f" and size == 8:
        convert(b, data, <double*>NULL)
    elif kind == b"i" and size == 1:
        convert(b, data, <int8_t*>NULL)
    elif kind == b"i" and size == 2:
        convert(b, data, <int16_t*>NULL)
    elif kind == b"i" and size == 4:
        convert(b, data, <int32_t*>NULL)
    elif kind == b"i" and size == 8:
        convert(b, data, <int64_t*>NULL)
    elif size == 1:
        convert(b, data, <uint8_t*>NULL)
    elif size == 2:
        convert(b, data, <uint16_t*>NULL)
    elif size == 4:
        convert(b, data, <uint32_t*>NULL)
    else:
        convert(b, data, <uint64_t*>NULL)


cdef Py_ssize_t cast_kernel(const Block* b, char** data, bint fresh) noexcept nogil:
    cdef char kind = b.kind[0]
    cdef int size = b.itemsize[0]
    if kind == b"f" and size == 2:
        convert_to(b, <half**>data)
    elif kind == b"f" and size == 4:
        convert_to(b, <float**>data)
    elif kind == b"f" and size == 8:
        convert_to(b, <double**>data)
    elif kind == b"i" and size == 1:
        convert_to(b, <int8_t**>data)
    elif kind == b"i" and size == 2:
        convert_to(b, <int16_t**>data)
    elif kind == b"i" and size == 4:
        convert_to(b, <int32_t**>data)
    elif kind == b"i" and size == 8:
        convert_to(b, <int64_t**>data)
    elif size == 1:
        convert_to(b, <uint8_t**>data)
    elif size == 2:
        convert_to(b, <uint16_t**>data)
    elif size == 4:
        convert_to(b, <uint32_t**>data)
    else:
        convert_to(b, <uint64_t**>data)
    return 0
