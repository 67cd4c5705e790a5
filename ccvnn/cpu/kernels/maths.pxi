# Branch-free elementary functions, written so that a loop over them vectorises.
#
# Each reduces its argument and evaluates a polynomial. The coefficients minimise the largest
# relative error over the reduced range (Lawson's iteration, in 60 digits), which leaves under
# 0.1 ULP; the rest is rounding. tests/test_maths.py holds every function to 2.5 ULP.

cdef extern from "<math.h>" nogil:
    const float INFINITY, NAN
    float fabsf(float x)
    float fmaf(float x, float y, float z)
    float sqrtf(float x)
    bint is_unordered "__builtin_isunordered"(...)


cdef inline uint32_t float_bits(float x) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &x, 4)
    return bits


cdef inline uint64_t double_bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, 8)
    return bits


cdef inline float as_float(uint32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, 4)
    return x


cdef inline double as_double(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, 8)
    return x


cdef inline real absolute(real x) noexcept nogil:
    if real is float:
        return fabsf(x)
    else:
        return libm.fabs(x)


cdef inline real sqrt(real x) noexcept nogil:
    if real is float:
        return sqrtf(x)
    else:
        return libm.sqrt(x)


cdef inline real times_sign(real x, real sign) noexcept nogil:
    if real is float:
        return as_float(float_bits(x) ^ (float_bits(sign) & 0x80000000U))
    else:
        return as_double(double_bits(x) ^ (double_bits(sign) & 0x8000000000000000ULL))


cdef inline real shifted(real x) noexcept nogil:
    """Round `x` to an integer by adding a number so large that the integer fills the low bits."""
    return x + <real>(12582912.0 if sizeof(real) == 4 else 6755399441055744.0)


cdef inline real unshifted(real t) noexcept nogil:
    return t - shifted(<real>0)


cdef inline real two_to(real t) noexcept nogil:
    """Return 2 to the power of a shifted integer."""
    if real is float:
        return as_float((float_bits(t) + 127U) << 23)
    else:
        return as_double((double_bits(t) + 1023U) << 52)


cdef inline real ln2_high(real _) noexcept nogil:
    """Return so few bits of log(2) that a product with any exponent is exact."""
    return <real>(0.693115234375 if sizeof(real) == 4 else 0.6931471806019545)


cdef inline real ln2_low(real _) noexcept nogil:
    return <real>(3.194618329871446e-05 if sizeof(real) == 4 else -4.2009150726810846e-11)


cdef inline real exp_fraction(real x, real low, real k) noexcept nogil:
    """Return exp(x + low) / 2**k - 1, for `k` the integer nearest to x / log(2)."""
    cdef real r = (x - k * ln2_high(x)) + (low - k * ln2_low(x))
    cdef real p, c
    if real is float:
        p = 0.0013814413
        for c in (0.0083687855, 0.041668396, 0.1666652, 0.49999994):
            p = p * r + c
    else:
        p = 2.500013957647324e-08
        for c in (2.7630391992093274e-07, 2.7557586852913373e-06, 2.480149272246406e-05,
                  0.0001984126950521654, 0.0013888888943964842, 0.008333333333495481,
                  0.04166666666652901, 0.1666666666666641, 0.5000000000000011):
            p = p * r + c
    return r + r * r * p


cdef inline real times_two_to(real x, real k) noexcept nogil:
    """Scale in two halves, which reaches the subnormals and infinity with one rounding."""
    cdef real half = shifted(k * <real>0.5)
    return x * two_to(half) * two_to(shifted(k - unshifted(half)))


cdef inline real exp_plus(real x, real low) noexcept nogil:
    """Return exp(x + low), where `low` is tiny."""
    cdef real limit = 110 if sizeof(real) == 4 else 760
    x = limit if limit < x else x
    x = -limit if -limit > x else x
    cdef real k = unshifted(shifted(x * <real>libm.M_LOG2E))
    return times_two_to(<real>1 + exp_fraction(x, low, k), k)


cdef inline real exp(real x) noexcept nogil:
    return exp_plus(x, <real>-0.0)  # adding -0 is no operation, so it compiles to none


cdef inline real tanh(real x) noexcept nogil:
    cdef real a = absolute(x), z = x * x, p, c
    if real is float:
        p = -0.005716843
        for c in (0.02065039, -0.05374343, 0.13331491, -0.33333284):
            p = p * z + c
    else:
        p = -1.6107087143932732e-05
        for c in (7.721818379515892e-05, -0.00022863230722810566, 0.0005863519880740279,
                  -0.0014549703121754045, 0.0035919915358664936, -0.008863221314499093,
                  0.021869487601557894, -0.05396825393246198, 0.13333333333264863,
                  -0.33333333333332876):
            p = p * z + c
    cdef real near = a + a * z * p

    cdef real twice = <real>40 if <real>40 < a + a else a + a
    cdef real t = shifted(twice * <real>libm.M_LOG2E), scale = two_to(t)
    cdef real far = <real>1 - <real>2 / (
        exp_fraction(twice, <real>-0.0, unshifted(t)) * scale + (scale + <real>1))
    return times_sign(near if a < <real>0.625 else far, x)


cdef inline real sigmoid(real x) noexcept nogil:
    cdef real e = exp(-absolute(x))
    return (e if x < 0 else <real>1) / (<real>1 + e)


cdef inline real mantissa(real x, real* exponent) noexcept nogil:
    """Write a positive `x` as m * 2**exponent, and return m, from sqrt(1/2) to sqrt(2)."""
    cdef real tiny = 1.1754944e-38 if sizeof(real) == 4 else 2.2250738585072014e-308
    cdef real scaled = x * <real>(2.0 ** 60) if x < tiny else x
    cdef real k, m
    cdef uint32_t bits32
    cdef uint64_t bits64
    if real is float:
        bits32 = float_bits(scaled) + (0x3F800000U - 0x3F3504F3U)
        k = unshifted(as_float(float_bits(shifted(<real>-127)) + (bits32 >> 23)))
        m = as_float((bits32 & 0x7FFFFFU) + 0x3F3504F3U)
    else:
        bits64 = double_bits(scaled) + (0x3FF0000000000000ULL - 0x3FE6A09E667F3BCDULL)
        k = unshifted(as_double(double_bits(shifted(<real>-1023)) + (bits64 >> 52)))
        m = as_double((bits64 & 0xFFFFFFFFFFFFFULL) + 0x3FE6A09E667F3BCDULL)
    exponent[0] = k - <real>60 if x < tiny else k
    return m


cdef inline real log_plus(real x, real extra) noexcept nogil:
    """Return log(x) + extra, where `extra` is small enough to be added before the last rounding."""
    cdef real k, p, c, m = mantissa(x, &k)
    # log(m) = 2 atanh(s), arranged so that the exact term f carries most of the value.
    cdef real f = m - <real>1, s = f / (m + <real>1), z = s * s, h = <real>0.5 * f * f
    if real is float:
        p = 0.29874507
        for c in (0.39977446, 0.66666776):
            p = p * z + c
    else:
        p = 0.1479910030523016
        for c in (0.15313752064167185, 0.1818357532374451, 0.22222198375080088,
                  0.2857142874417929, 0.3999999999940729, 0.6666666666666735):
            p = p * z + c
    cdef real y = k * ln2_high(x) + (f - (h - (s * (h + z * p) + (k * ln2_low(x) + extra))))

    y = y if x < <real>INFINITY else x
    y = <real>NAN if x < 0 else y
    return <real>-INFINITY if x == 0 else y


cdef inline real log(real x) noexcept nogil:
    return log_plus(x, <real>-0.0)


cdef inline real log1p(real x) noexcept nogil:
    cdef real u = <real>1 + x
    cdef real y = log_plus(u, (x - (u - <real>1)) / u)  # makes good the rounding of u
    return x if x == 0 else y


cdef inline real softplus(real x) noexcept nogil:
    return (x if x > 0 else <real>0) + log1p(exp(-absolute(x)))


cdef inline bint past_reduction(real x) noexcept nogil:
    """Say whether `x` is too large for `sine_turned` to take multiples of pi/2 from exactly."""
    return absolute(x) > <real>(65536 if sizeof(real) == 4 else 1e6)


cdef inline real sine_turned(real a, bint turn) noexcept nogil:
    """Return sin(a), or with `turn` cos(a), for a >= 0."""
    cdef real t = shifted(a * <real>libm.M_2_PI), q = unshifted(t)
    cdef real r, head, middle, s, c, coefficient
    if real is double:
        # Pieces of 33 bits, so that the products are exact; the one rounding is made good.
        head, middle = a - q * 1.5707963267341256, q * 6.077100506303966e-11
        r = head - middle
        r += ((head - r) - middle) - q * 2.0222662487959506e-21
    elif HAS_FMA:
        r = fmaf(q, -1.5707963705062866, a)
        r = fmaf(q, 1.7151245100058819e-15, fmaf(q, 4.371138828673793e-08, r))
    else:
        r = <float>((<double>a - q * 1.5707963267341256) - q * 6.077100506506192e-11)

    cdef real z = r * r
    if real is float:
        s, c = -0.00019510814, 2.443116e-05
        for coefficient in (0.008332131, -0.16666654):
            s = s * z + coefficient
        for coefficient in (-0.0013887306, 0.041666646, -0.5):
            c = c * z + coefficient
    else:
        s, c = 1.589357797951802e-10, -1.1357440096057776e-11
        for coefficient in (-2.5050703924136303e-08, 2.7557313355166304e-06,
                            -0.00019841269828867235, 0.00833333333332128, -0.16666666666666627):
            s = s * z + coefficient
        for coefficient in (2.08756816984821e-09, -2.7557314055103467e-07, 2.4801587288486375e-05,
                            -0.0013888888888872587, 0.04166666666666659, -0.5):
            c = c * z + coefficient
    s, c = r + r * z * s, <real>1 + z * c

    # The quadrant's low bit picks the polynomial and its next bit the sign. Bit masks, because
    # SSE2 cannot compare 64-bit integers.
    cdef uint32_t quadrant32, odd32
    cdef uint64_t quadrant64, odd64
    if real is float:
        quadrant32 = float_bits(t) + turn
        odd32 = -(quadrant32 & 1U)
        s = as_float(float_bits(c) & odd32 | float_bits(s) & ~odd32)
        return times_sign(s, as_float(quadrant32 << 30))
    else:
        quadrant64 = double_bits(t) + turn
        odd64 = -(quadrant64 & 1U)
        s = as_double(double_bits(c) & odd64 | double_bits(s) & ~odd64)
        return times_sign(s, as_double(quadrant64 << 62))


cdef inline real sin(real x) noexcept nogil:
    return times_sign(sine_turned(absolute(x), False), x)


cdef inline real cos(real x) noexcept nogil:
    return sine_turned(absolute(x), True)
