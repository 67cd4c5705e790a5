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


cdef inline vector gaussian_tail(vector x, bint normal) noexcept nogil:
    """Return erfc(a) for a = |x| >= 1/2, or if `normal`, half of it for a = |x| / sqrt(2).

    erfc(a) = exp(-a**2) (1 + p(t)) / (1 + 2a), where t = (a - 3) / (a + 3).
    """
    x = at_most(absolute(x), either(x, 15, 39) if normal else either(x, 11, 28))
    cdef vector three = full(x, 3 * libm.M_SQRT2 if normal else 3), t = (x - three) / (x + three), p
    if vector is floats:
        p = polynomial(
            t, -0.13562104, -0.047562324, 0.12964262, -0.11927358, 0.06833812, -0.023764009,
            0.0023903684, 0.0018363359, -0.00052757905)
    else:
        p = polynomial(
            t, -0.1356211061245813, -0.04756229435344991, 0.12964515870277868, -0.11927366341536708,
            0.06830802734325156, -0.023770514916975394, 0.002529391829506455, 0.0018886903333011984,
            -0.0007798324088487922, -0.00010515955677153731, 0.00012510018759703456,
            4.948037368974285e-06, -2.0103749419131187e-05, -7.259392101583973e-07,
            3.479971668080027e-06, 3.4300166913167795e-07, -6.273274343959492e-07,
            -1.2005035053292922e-07, 1.0957409527203505e-07, 2.229546041525366e-08,
            -1.4601375419378931e-08)
    p = p * t + either(x, 0.25300807, 0.25300805826972966)

    # The divisor, from half of x's digits so that it is exact, and what that leaves out.
    cdef vector head = bits_and(x, pattern(x, 0xFFFFF000U, 0xFFFFFFFFF8000000ULL))
    cdef vector slope = full(x, 1.4140625 if normal else 2)
    cdef vector divisor = slope * head + 1, excess = slope * (x - head)
    if normal:
        excess = excess + full(x, 0.00015106237309504880) * x
    cdef vector reciprocal = full(x, 1) / (divisor + excess)
    cdef vector residue = (1 - reciprocal * divisor) - reciprocal * excess

    # The square of the head is exact too.
    cdef vector scale = full(x, -0.5 if normal else -1)
    cdef vector high = scale * head * head, low = scale * (x - head) * (x + head)
    cdef vector k = octaves(high + low)
    cdef vector e = expm1_near_zero((high - k * ln2_high(x)) + (low + residue - k * ln2_low(x)))
    return times_two_to(reciprocal + reciprocal * (p + (e + p * e)), k - 1 if normal else k)


cdef inline vector erf(vector x) noexcept nogil:
    cdef vector far = times_sign(1 - gaussian_tail(x, False), x)
    return if_less(absolute(x), full(x, 1), erf_near_zero(x), far)


cdef inline vector erfc(vector x) noexcept nogil:
    cdef vector tail = gaussian_tail(x, False), far = if_less(x, full(x, 0), 2 - tail, tail)
    return if_less(absolute(x), full(x, 0.5), 1 - erf_near_zero(x), far)


cdef inline vector ndtr(vector x) noexcept nogil:
    cdef vector tail = gaussian_tail(x, True), far = if_less(x, full(x, 0), tail, 1 - tail)
    cdef vector half = full(x, 0.5), near = half + half * erf_near_zero(x * full(x, libm.M_SQRT1_2))
    return if_less(absolute(x), full(x, 0.67), near, far)
