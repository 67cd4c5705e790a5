# Branch-free elementary functions of vectors.
#
# Each reduces its argument and evaluates a polynomial. The coefficients minimise the largest
# relative error over the reduced range (Lawson's iteration, in 50 digits or more), which leaves
# little but rounding. tests/test_maths.py holds every function to 2.5 ULP.

cdef extern from *:
    """
    /* c[0] + c[1] x + ..., with the terms in pairs, which halves the wait for the result. */
    #define polynomial(x, ...) ({ \
        const __typeof__((x)[0]) c[] = {__VA_ARGS__}; \
        const int n = sizeof c / sizeof c[0]; \
        __typeof__(x) square = x * x, sum = n % 2 ? c[n - 1] - (__typeof__(x)){0} \
                                                  : c[n - 1] * x + c[n - 2]; \
        for (int i = (n - 3) / 2; i >= 0 && n > 2; i--) \
            sum = sum * square + (c[2 * i + 1] * x + c[2 * i]); \
        sum; })
    """
    floats polynomial(...) nogil


cdef inline vector ln2_high(vector like) noexcept nogil:
    """Return so few bits of log(2) that a product with any exponent is exact."""
    return either(like, 0.693115234375, 0.6931471803691238)


cdef inline vector ln2_low(vector like) noexcept nogil:
    return either(like, 3.194618329871446e-05, 1.9082149292705877e-10)


cdef inline vector octaves(vector x) noexcept nogil:
    """Return the integer nearest to x / log(2)."""
    return rounded(x * full(x, libm.M_LOG2E))


cdef inline vector beyond_octaves(vector x, vector k) noexcept nogil:
    return (x - k * ln2_high(x)) - k * ln2_low(x)


cdef inline vector expm1_near_zero(vector r) noexcept nogil:
    """Return exp(r) - 1 for |r| <= log(2) / 2."""
    if vector is floats:
        return r + r * r * polynomial(
            r, 0.49999997, 0.16666543, 0.041667502, 0.008366539, 0.0013864558)
    else:
        return r + r * r * polynomial(
            r, 0.5000000000000006, 0.16666666666666605, 0.041666666666573766, 0.008333333333379005,
            0.0013888888932322716, 0.00019841269742944866, 2.480150451155615e-05,
            2.7557385393359268e-06, 2.7626302960494023e-07, 2.5060982857488387e-08)


cdef inline vector exp_limit(vector like) noexcept nogil:
    """Return a number whose exponential overflows, as that of its negative vanishes."""
    return either(like, 110, 760)


cdef inline vector exp_in_range(vector x) noexcept nogil:
    cdef vector k = octaves(x)
    return times_two_to(expm1_near_zero(beyond_octaves(x, k)) + 1, k)


cdef inline vector exp(vector x) noexcept nogil:
    return exp_in_range(at_least(at_most(x, exp_limit(x)), -exp_limit(x)))


cdef inline vector decay(vector x) noexcept nogil:
    """Return exp(-|x|)."""
    return exp_in_range(at_least(-absolute(x), -exp_limit(x)))


cdef inline vector expm1(vector x) noexcept nogil:
    cdef vector a = at_least(at_most(x, exp_limit(x)), full(x, -40)), k = octaves(a)
    cdef vector unit = as_exponent(shifted(-at_most(k, full(x, 60)), bias(x)))
    cdef vector y = times_two_to(expm1_near_zero(beyond_octaves(a, k)) + (1 - unit), k)
    return times_sign(absolute(y), x)


cdef inline vector sigmoid(vector x) noexcept nogil:
    cdef vector e = decay(x)
    return if_less(x, full(x, 0), e, full(x, 1)) / (e + 1)


cdef inline vector tanh(vector x) noexcept nogil:
    """With |x| = k log(2) / 2 + r, join tanh(r) = r / (1 + c) to (2**k - 1) / (2**k + 1).

    The one division gives only the distance from a guess, which hides most of its error.
    """
    cdef vector a = at_most(absolute(x), full(x, 20)), guess = at_most(a, full(x, 1))
    cdef vector t = shifted(a * full(x, 2 * libm.M_LOG2E), bias(x))
    cdef vector k = unshifted(t, bias(x))
    cdef vector r = a - k * full(x, libm.M_LN2 / 2) if HAS_FMA else beyond_octaves(a, k / 2)
    cdef vector z = r * r, c
    if vector is floats:
        c = z * polynomial(z, 0.3333325, -0.02213374)
    else:
        c = z * polynomial(
            z, 0.33333333333333204, -0.022222222221609658, 0.0021164020224775657,
            -0.00021163392932974876, 2.1186952987864935e-05)
    guess = guess if HAS_FMA else upper_half(guess)
    cdef vector below = as_exponent(t) - 1, above = as_exponent(t) + 1
    cdef vector even = below - guess * above, odd = above - guess * below
    cdef vector distance = (even * c + (odd * r + even)) / (above * c + (below * r + above))
    return times_sign(guess + distance, x)


cdef inline vector log_of_parts(vector f, vector k, vector extra) noexcept nogil:
    """Return log((1 + f) * 2**k) + extra, for 1 + f a `mantissa` and a tiny `extra`."""
    # log(1 + f) = 2 atanh(s), arranged so that the exact term f carries most of the value.
    cdef vector s = f / (f + 2), z = s * s, p
    if vector is floats:
        p = polynomial(z, 0.66666776, 0.39977446, 0.29874507)
    else:
        p = polynomial(
            z, 0.6666666666666735, 0.3999999999940729, 0.2857142874417929, 0.22222198375080088,
            0.1818357532374451, 0.15313752064167185, 0.1479910030523016)
    return k * ln2_high(f) + (f + (s * (z * p - f) + (k * ln2_low(f) + extra)))


cdef inline vector log(vector x) noexcept nogil:
    cdef vector k, m = mantissa(x, &k)
    return log_of_parts(m - 1, k, full(x, -0.0))  # adding -0 compiles to nothing


cdef inline vector log1p(vector x) noexcept nogil:
    cdef vector u = x + 1, k, m = mantissa(u, &k)
    cdef vector lost = at_most(full(x, 1), (x - (u - 1)) / u)  # in rounding u; never NaN
    return times_sign(absolute(log_of_parts(m - 1, k, lost)), x)


cdef inline vector softplus(vector x) noexcept nogil:
    cdef vector e = decay(x), edge = full(x, libm.M_SQRT2 - 1), zero = full(x, 0)
    cdef vector f = if_less(e, edge, e, (e - 1) * full(x, 0.5))
    return at_least(x, zero) + log_of_parts(f, if_less(e, edge, zero, full(x, 1)), -zero)


cdef inline vector logaddexp(vector x, vector y) noexcept nogil:
    cdef vector gap = select(is_equal(x, y), full(x, 0), x - y)  # infinities too
    return at_least(x, y) + softplus(-absolute(gap))


cdef inline vector hypot(vector x, vector y) noexcept nogil:
    cdef vector long_side = larger(absolute(x), absolute(y)), one = full(x, 1)
    cdef vector short_side = at_most(absolute(x), absolute(y)), infinity = full(x, libm.INFINITY)
    # A power of two that keeps the squares in range.
    cdef vector edge = either(x, 2.0 ** 45, 2.0 ** 450), far = either(x, 2.0 ** 90, 2.0 ** 600)
    cdef vector scale = if_less(long_side, one / edge, far, one)
    scale = if_less(edge, long_side, one / far, scale)
    cdef vector a = long_side * scale, b = short_side * scale
    cdef vector length = select(is_equal(absolute(x), infinity), infinity, root(a * a + b * b))
    return select(is_equal(absolute(y), infinity), infinity, length / scale)


cdef inline vector reduction_limit(vector like) noexcept nogil:
    """Return the largest argument that `beyond_quadrants` can take."""
    return either(like, 65536, 1e6)


cdef inline vector beyond_quadrants(vector a, vector q) noexcept nogil:
    """Return a - q pi / 2."""
    cdef vector r, head, middle
    cdef double exact
    cdef int i
    if HAS_FMA:
        r = fused(q, either(a, -1.5707963705062866, -1.5707963267948966), a)
        r = fused(q, either(a, 4.371138828673793e-08, -6.123233995736766e-17), r)
        return fused(q, either(a, 1.7151245100058819e-15, 1.4973849048591698e-33), r)
    # Pieces of 33 bits, so that the products are exact in float64.
    if vector is floats:
        for i in range(lanes(&a)):
            exact = lane(&a, i) - lane(&q, i) * 1.5707963267341256
            set_lane(&r, i, exact - lane(&q, i) * 6.077100506506192e-11)
        return r
    else:
        head, middle = a - q * full(a, 1.5707963267341256), q * full(a, 6.077100506303966e-11)
        r = head - middle
        return r + (((head - r) - middle) - q * full(a, 2.0222662487959506e-21))


cdef inline vector sine_turned(vector a, int turns) noexcept nogil:
    """Return sin(a + turns * pi / 2), for a >= 0."""
    cdef vector quadrant = shifted(a * full(a, libm.M_2_PI), turns)
    cdef vector r = beyond_quadrants(a, unshifted(quadrant, turns)), z = r * r, s, c
    if vector is floats:
        s = polynomial(z, -0.16666654, 0.008332131, -0.00019510814)
        c = polynomial(z, 0.041666646, -0.0013887306, 2.443116e-05)
    else:
        s = polynomial(
            z, -0.16666666666666627, 0.00833333333332128, -0.00019841269828867235,
            2.7557313355166304e-06, -2.5050703924136303e-08, 1.589357797951802e-10)
        c = polynomial(
            z, 0.04166666666666659, -0.0013888888888872587, 2.4801587288486375e-05,
            -2.7557314055103467e-07, 2.08756816984821e-09, -1.1357440096057776e-11)
    # The quadrant's low bit picks the polynomial, and its next bit the sign.
    cdef vector is_odd = bits_minus(full(a, 0), bits_and(quadrant, pattern(a, 1, 1)))
    cdef vector y = select(is_odd, z * (z * c - full(a, 0.5)) + 1, r * z * s + r)
    return times_sign(y, bits_left(quadrant, 30, 62))


cdef inline vector sin(vector x) noexcept nogil:
    return times_sign(sine_turned(absolute(x), 0), x)


cdef inline vector cos(vector x) noexcept nogil:
    return sine_turned(absolute(x), 1)
