# Functions that need more than working precision on the way: power and the error functions.
# They follow the conventions of maths.pxi.


cdef inline vector long_log(vector x, vector* rest) noexcept nogil:
    """Return log(x), and in `rest` what rounding it has left out."""
    cdef vector k, p, m = mantissa(x, &k)
    cdef vector f = m - 1, d = m + 1, reciprocal = full(x, 1) / d, s = f * reciprocal
    cdef vector s_low = (fused(-s, d, f) - s * (m - (d - 1))) * reciprocal
    cdef vector z = s * s, cube = z * s, cube_low = fused(z, s, -cube) + fused(s, s, -z) * s
    if vector is floats:
        p = polynomial(z, 0.40000153, 0.28547028, 0.23421203)
    else:
        p = polynomial(
            z, 0.4000000000000229, 0.2857142857008285, 0.22222222523019408, 0.1818178408693532,
            0.15386770639774616, 0.13256499033119035, 0.13199363878011516)

    # log(m) = 2s + cube * (2/3 + z p). Explicit fusing stops the compiler from choosing its own.
    cdef vector thirds = full(x, 2.0 / 3.0), factor = fused(z, p, thirds)
    cdef vector factor_low = fused(z, p, thirds - factor) + either(
        x, -1.9868214925130207e-08, 3.700743415417188e-17)
    cdef vector series = fused(cube, factor, s + s)
    cdef vector low = fused(cube, factor, (s + s) - series) + (
        cube * factor_low + cube_low * factor + (s_low + s_low) * (z + 1 + z * z))
    cdef vector whole = k * ln2_high(x), high = whole + series
    low = ((whole - high) + series) + (low + k * ln2_low(x))
    rest[0] = low - ((high + low) - high)
    return high + low


cdef inline vector exp_of_product(vector y, vector high, vector low) noexcept nogil:
    """Return exp(y * (high + low))."""
    cdef vector limit = exp_limit(y), zero = full(y, 0), product = fused(y, high, zero)
    low = if_less(absolute(product), limit, fused(y, low, fused(y, high, -product)), zero)
    product = at_least(at_most(product, limit), -limit)
    cdef vector k = octaves(product)
    return times_two_to(expm1_near_zero(beyond_octaves(product, k) + low) + 1, k)


cdef inline vector power_sign(vector x, vector y) noexcept nogil:
    """Return x**y / |x|**y."""
    cdef vector one = full(x, 1), sign = times_sign(one, bits_left(shifted(y, 0), 31, 63))
    return if_less(x, full(x, 0), select(is_equal(rounded(y), y), sign, full(x, libm.NAN)), one)


cdef inline vector is_plain_power(vector x, vector y) noexcept nogil:
    """Say where the above will do: not at zeros, infinities, NaN and huge exponents."""
    cdef vector a = absolute(x), is_modest = is_less(absolute(y), full(y, 2.0 ** 21))
    return bits_and(is_modest, bits_and(is_less(full(x, 0), a), is_less(a, full(x, libm.INFINITY))))


cdef inline vector erf_near_zero(vector x) noexcept nogil:
    """Return erf(x) for |x| <= 1."""
    cdef vector z = x * x, p
    if vector is floats:
        p = polynomial(
            z, -0.37612626, 0.112836, -0.026854442, 0.0051895324, -0.0008020817, 7.8890385e-05)
    else:
        p = polynomial(
            z, -0.3761263890318355, 0.11283791670945251, -0.026866170643275792,
            0.005223977607420333, -0.0008548325989561954, 0.0001205529531686396,
            -1.4924744600305055e-05, 1.6447516972481052e-06, -1.6209170995090285e-07,
            1.3722956847442386e-08, -7.801155675588689e-10)
    return x + x * (z * p + full(x, 0.12837916709551256))


cdef inline vector residual(vector a, vector b, vector c) noexcept nogil:
    """Return a * b + c, which nearly cancel, without the error of a rounded product."""
    if HAS_FMA:
        return fused(a, b, c)
    cdef vector half = pattern(a, 0xFFFFF000U, 0xFFFFFFFFF8000000ULL)
    cdef vector a_head = bits_and(a, half), b_head = bits_and(b, half)
    return (a_head * b_head + c) + (a_head * (b - b_head) + (a - a_head) * b)


cdef inline vector gaussian_tail(vector x, vector x_low, vector a, vector b,
                                 int octave) noexcept nogil:
    """Return 2**octave P(|Z| > x + x_low) for a standard normal Z, given a b = -x**2 / 2.

    That is exp(a b) (1 + p) / (1 + x), where p is small, and is smooth in w = x / (x + constant).
    """
    cdef vector w = x / (x + either(x, 3.5, 5)), t = w - full(x, 0.5), p
    if vector is floats:
        p = w * polynomial(
            t, -0.08578727, -0.6101262, 1.2328516, -1.2481573, 0.5594162, 0.20884332, -0.34135813,
            -0.027918529, 0.14761826)
    else:
        p = w * polynomial(
            t, -0.1539366805998489, -0.4245448934723729, 1.3455756817601696, -2.371076087193683,
            3.0524854245421595, -2.9642395538055095, 2.044852764751846, -0.7504411927680733,
            -0.215415706548144, 0.4467887709940813, -0.1467364973193728, -0.14568350449844694,
            0.1292212813907515, 0.0384675516992137, -0.08143902748406379, -0.008762598956913094,
            0.050157456359308475, 0.0036522088655815974, -0.030274886301419373,
            -0.0057007602265743244, 0.013304318315942325, 0.005927620292475036)
    # The relative error of the reciprocal is made good in the exponent.
    cdef vector reciprocal = full(x, 1) / (x + 1), k = octaves(a * b)
    cdef vector error = residual(-reciprocal, x, 1 - reciprocal) + x_low * -reciprocal
    cdef vector e = expm1_near_zero(residual(a, b, -k * ln2_high(x)) + (error - k * ln2_low(x)))
    return times_two_to(reciprocal + reciprocal * (p + (e + p * e)), k + full(x, octave))


cdef inline vector erf(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), full(x, 6))
    cdef vector far = 1 - gaussian_tail(a * full(x, libm.M_SQRT2), full(x, 0), a, -a, 0)
    return if_less(a, full(x, 1), erf_near_zero(x), times_sign(far, x))


cdef inline vector erfc(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), either(x, 10.5, 27.5))
    cdef vector scale = full(x, libm.M_SQRT2), z = residual(a, scale, full(x, 0))
    cdef vector z_low = residual(a, scale, -z) + a * either(x, 2.420323e-08, -9.667293313452913e-17)
    cdef vector tail = gaussian_tail(z, z_low, a, -a, 0)
    return if_less(x, full(x, 0), 2 - tail, tail)


cdef inline vector ndtr(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), either(x, 14.5, 38.75))
    cdef vector tail = gaussian_tail(a, full(x, 0), a, a * full(x, -0.5), -1)
    return if_less(x, full(x, 0), tail, 1 - tail)
