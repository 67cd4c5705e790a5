# What the maths needs of vectors beyond arithmetic: their bits, and a few instructions by name.

cdef extern from *:
    """
    typedef unsigned bits32 __attribute__((vector_size(VECTOR_BYTES)));
    typedef unsigned long long bits64 __attribute__((vector_size(VECTOR_BYTES)));
    #define BY_LANE(v, single, wide) \
        (sizeof((v)[0]) == 4 ? (__typeof__(v))(single) : (__typeof__(v))(wide))
    #define BITS(a, op, b) \
        BY_LANE(a, (bits32)(a) op (bits32)(b), (bits64)(a) op (bits64)(b))
    #define BITS_AND(a, b) BITS(a, &, b)
    #define BITS_XOR(a, b) BITS(a, ^, b)
    #define BITS_MINUS(a, b) BITS(a, -, b)
    #define BITS_LEFT(a, n) BY_LANE(a, (bits32)(a) << (n), (bits64)(a) << (n))
    #define BITS_RIGHT(a, n) BY_LANE(a, (bits32)(a) >> (n), (bits64)(a) >> (n))

    #if defined(__AVX512F__)
      #define X86(name) _mm512_##name
    #elif defined(__AVX2__)
      #define X86(name) _mm256_##name
    #elif defined(__SSE2__)
      #define X86(name) _mm_##name
    #endif
    #define INSTRUCTION(name, v) _Generic(v, floats: X86(name##_ps), doubles: X86(name##_pd))
    #define EACH_LANE(v, single, wide) ({ __typeof__(v) lane; \
        for (unsigned i = 0; i < sizeof lane / sizeof lane[0]; i++) \
            lane[i] = sizeof lane[0] == 4 ? single : wide; \
        lane; })

    #if defined(X86)
      #define AT_MOST_OF(x, limit) INSTRUCTION(min, x)(limit, x)
      #define AT_LEAST_OF(x, limit) INSTRUCTION(max, x)(limit, x)
      #define ROOT(x) INSTRUCTION(sqrt, x)(x)
    #else
      #define AT_MOST_OF(x, limit) IF_LESS(limit, x, limit, x)
      #define AT_LEAST_OF(x, limit) IF_LESS(x, limit, limit, x)
      #define ROOT(x) EACH_LANE(x, sqrtf(x[i]), sqrt(x[i]))
    #endif

    #if defined(__AVX512F__)
      #define ANY_LANE(mask) (_mm512_movepi32_mask((__m512i)(mask)) != 0)
    #elif defined(X86)
      #define ANY_LANE(mask) (X86(movemask_ps)((floats)(mask)) != 0)
    #else
      #define ANY_LANE(mask) ((((bits64)(mask))[0] | ((bits64)(mask))[1]) != 0)
    #endif

    #if defined(__FMA__)
      #define FUSED(x, y, z) INSTRUCTION(fmadd, x)(x, y, z)
    #else
      #define FUSED(x, y, z) EACH_LANE(x, fmaf(x[i], y[i], z[i]), fma(x[i], y[i], z[i]))
    #endif

    #if defined(__AVX512F__)
      #define HAS_EXPONENTS 1
      #define SCALED(x, k) INSTRUCTION(scalef, x)(x, k)
      #define EXPONENT(x) INSTRUCTION(getexp, x)(x)
      #define SIGNIFICAND(x) BY_LANE(x, /* from 1 to 2, or NaN below zero */ \
          _mm512_getmant_ps((floats)(x), 0, 3), _mm512_getmant_pd((doubles)(x), 0, 3))
      #define PICK(type, name, a, test, b, x, y) _mm512_mask_blend_##name( \
          _mm512_cmp_##name##_mask((type)(a), (type)(b), test), (type)(y), (type)(x))
      #define IF(a, test, b, x, y) \
          BY_LANE(x, PICK(floats, ps, a, test, b, x, y), PICK(doubles, pd, a, test, b, x, y))
      #define IF_LESS(a, b, x, y) IF(a, _CMP_LT_OQ, b, x, y)
      #define IF_NUMBER(x, y) IF(x, _CMP_ORD_Q, x, y, x)
    #else
      #define HAS_EXPONENTS 0
      #define SCALED(x, k) x
      #define EXPONENT(x) x
      #define SIGNIFICAND(x) x
      #define IF_LESS(a, b, x, y) BLEND(LESS_THAN(a, b), x, y)
      #define IF_NUMBER(x, y) BLEND(EQUAL_TO(x, x), y, x)
    #endif
    """
    enum:
        HAS_EXPONENTS  # whether the next three are instructions; if not, they are never reached

    floats SCALED(...) nogil
    floats EXPONENT(...) nogil
    floats SIGNIFICAND(...) nogil
    floats BITS_AND(...) nogil
    floats BITS_XOR(...) nogil
    floats BITS_MINUS(...) nogil
    floats BITS_LEFT(...) nogil
    floats BITS_RIGHT(...) nogil
    floats AT_MOST_OF(...) nogil
    floats AT_LEAST_OF(...) nogil
    floats IF_LESS(...) nogil
    floats IF_NUMBER(...) nogil
    bint ANY_LANE(...) nogil
    floats ROOT(...) nogil
    floats FUSED(...) nogil


cdef inline vector either(vector like, float single, double wide) noexcept nogil:
    """Return in every lane the number that suits the precision of `like`."""
    return splat(&like, <char*>&single if vector is floats else <char*>&wide)


cdef inline vector full(vector like, double value) noexcept nogil:
    return either(like, <float>value, value)


cdef inline vector pattern(vector like, uint32_t single, uint64_t wide) noexcept nogil:
    return splat(&like, <char*>&single if vector is floats else <char*>&wide)


cdef inline double lane(vector* v, Py_ssize_t i) noexcept nogil:
    return (<float*>v)[i] if vector is floats else (<double*>v)[i]


cdef inline void set_lane(vector* v, Py_ssize_t i, double value) noexcept nogil:
    if vector is floats:
        (<float*>v)[i] = value
    else:
        (<double*>v)[i] = value


cdef inline vector bits_and(vector a, vector b) noexcept nogil:
    return BITS_AND(a, b)


cdef inline vector bits_xor(vector a, vector b) noexcept nogil:
    return BITS_XOR(a, b)


cdef inline vector bits_minus(vector a, vector b) noexcept nogil:
    """Subtract lanes as unsigned integers."""
    return BITS_MINUS(a, b)


cdef inline vector bits_left(vector a, int single, int wide) noexcept nogil:
    return BITS_LEFT(a, single if vector is floats else wide)


cdef inline vector bits_right(vector a, int single, int wide) noexcept nogil:
    return BITS_RIGHT(a, single if vector is floats else wide)


cdef inline vector times_sign(vector x, vector sign) noexcept nogil:
    return bits_xor(x, bits_and(sign, full(x, -0.0)))


cdef inline vector absolute(vector x) noexcept nogil:
    return bits_and(x, inverse(full(x, -0.0)))


cdef inline vector upper_half(vector x) noexcept nogil:
    """Keep half of the digits, so that the product of two such numbers is exact."""
    return bits_and(x, pattern(x, 0xFFFFF000U, 0xFFFFFFFFF8000000ULL))


cdef inline vector at_most(vector x, vector limit) noexcept nogil:
    """Return the minimum, or `x` if either is NaN."""
    return AT_MOST_OF(x, limit)


cdef inline vector at_least(vector x, vector limit) noexcept nogil:
    return AT_LEAST_OF(x, limit)


cdef inline vector if_less(vector a, vector b, vector x, vector y) noexcept nogil:
    """Return `x` where a < b, and `y` elsewhere."""
    return IF_LESS(a, b, x, y)


cdef inline vector if_number(vector x, vector y) noexcept nogil:
    """Return `y`, but NaN where `x` is."""
    return IF_NUMBER(x, y)


cdef inline bint is_any(vector mask) noexcept nogil:
    return ANY_LANE(mask)


cdef inline vector root(vector x) noexcept nogil:
    return ROOT(x)


cdef inline vector fused(vector x, vector y, vector z) noexcept nogil:
    """Return x * y + z with one rounding. Only for builds that have the instruction."""
    return FUSED(x, y, z)


cdef inline vector shifted(vector x, int plus) noexcept nogil:
    """Round `x` by adding a number so large that the integer, and `plus`, fill the low bits."""
    return x + either(x, 12582912 + plus, 6755399441055744.0 + plus)


cdef inline vector unshifted(vector t, int plus) noexcept nogil:
    return t - either(t, 12582912 + plus, 6755399441055744.0 + plus)


cdef inline vector rounded(vector x) noexcept nogil:
    return unshifted(shifted(x, 0), 0)


cdef inline int bias(vector like) noexcept nogil:
    return 127 if vector is floats else 1023


cdef inline vector as_exponent(vector t) noexcept nogil:
    """Return 2**k, given k shifted with the bias added."""
    return bits_left(t, 23, 52)


cdef inline vector times_two_to(vector x, vector k) noexcept nogil:
    """Return x * 2**k with one rounding. Two halves reach the subnormals and infinity."""
    if HAS_EXPONENTS:
        return SCALED(x, k)
    cdef vector t = shifted(k, 2 * bias(x)), half = bits_right(t, 1, 1)
    return x * as_exponent(half) * as_exponent(bits_minus(t, half))


cdef inline vector mantissa(vector x, vector* k) noexcept nogil:
    """Write `x` as m * 2**k, and return m, from sqrt(1/2) to sqrt(2).

    Where log(x) is infinite, so is k. Where it is NaN, so is m or k.
    """
    cdef vector m, edge = full(x, libm.M_SQRT2), zero = zeros(k)
    if HAS_EXPONENTS:
        m = SIGNIFICAND(x)
        k[0] = EXPONENT(x)
        k[0] = if_less(edge, m, k[0] + 1, k[0])
        return if_less(edge, m, m * full(x, 0.5), m)
    cdef vector is_tiny = is_less(x, either(x, 2.0 ** -126, 2.0 ** -1022))
    cdef vector normal = x * select(is_tiny, full(x, 2.0 ** 60), full(x, 1))
    cdef vector offset = bits_minus(full(x, libm.M_SQRT1_2), full(x, 1))
    cdef vector biased = bits_right(bits_minus(normal, offset), 23, 52)
    k[0] = unshifted(bits_xor(biased, shifted(zero, 0)), bias(x)) - bits_and(is_tiny, full(x, 60))
    k[0] = if_less(x, full(x, libm.INFINITY), k[0], x)
    k[0] = if_less(zero, absolute(x), k[0], x - full(x, libm.INFINITY))
    m = bits_minus(normal, bits_minus(as_exponent(biased), full(x, 1)))
    return select(is_less(x, zero), inverse(zero), m)
