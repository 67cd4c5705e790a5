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
    cdef vector a_head = upper_half(a), b_head = upper_half(b)
    return (a_head * b_head + c) + (a_head * (b - b_head) + (a - a_head) * b)


cdef inline vector gaussian_tail(vector x, vector x_low, vector a, vector b,
                                 int octave) noexcept nogil:
    """Return 2**octave P(|Z| > x + x_low) for a standard normal Z, given a b = -x**2 / 2.

    That is exp(a b) (1 + p) / (1 + 1.25 x), where p is small, and smooth in x / (x + constant).
    """
    cdef vector w = x / (x + either(x, 3.5, 5)), t = w - full(x, 0.5), p
    if vector is floats:
        p = w * polynomial(
            t, 0.28642076, -1.175688, 1.8637056, -1.7123605, 0.69846296, 0.31241715, -0.43972054,
            -0.054537807, 0.18553291)
    else:
        p = w * polynomial(
            t, 0.23065984427518257, -1.0899273963624296, 2.3361869137001205, -3.625208713878904,
            4.37264835390534, -4.070137773104849, 2.710294902348349, -0.9420173062231915,
            -0.31754298972835376, 0.5862829372426691, -0.17713686321093292, -0.19664075183882296,
            0.16338426645010343, 0.054775009239869846, -0.10412303386931313, -0.014291704629502433,
            0.06433508614971273, 0.0064936880332863755, -0.038834915431016866,
            -0.008343275478286782, 0.017068757230415434, 0.008010514465798783)
    # The errors of the divisor and of its reciprocal are made good in the exponent.
    cdef vector slope = full(x, 1.25), divisor = slope * x + 1, reciprocal = full(x, 1) / divisor
    cdef vector excess = residual(slope, x, 1 - divisor) + slope * x_low, k = octaves(a * b)
    cdef vector error = residual(-reciprocal, divisor, full(x, 1)) - reciprocal * excess
    cdef vector e = expm1_near_zero(residual(a, b, -k * ln2_high(x)) + (error - k * ln2_low(x)))
    return times_two_to(reciprocal + reciprocal * (p + (e + p * e)), k + full(x, octave))


cdef inline vector erf(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), full(x, 6))
    cdef vector far = 1 - gaussian_tail(a * full(x, libm.M_SQRT2), full(x, -0.0), a, -a, 0)
    return if_less(a, full(x, 1), erf_near_zero(x), times_sign(far, x))


cdef inline vector erfc(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), either(x, 10.5, 27.5))
    cdef vector scale = full(x, libm.M_SQRT2), z = residual(a, scale, full(x, 0))
    cdef vector z_low = residual(a, scale, -z) + a * either(x, 2.420323e-08, -9.667293313452913e-17)
    cdef vector tail = gaussian_tail(z, z_low, a, -a, 0)
    return if_less(x, full(x, 0), 2 - tail, tail)


cdef inline vector ndtr(vector x) noexcept nogil:
    cdef vector a = at_most(absolute(x), either(x, 14.5, 38.75))
    cdef vector tail = gaussian_tail(a, full(x, -0.0), a, a * full(x, -0.5), -1)
    return if_less(x, full(x, 0), tail, 1 - tail)
