# Functions that need more than working precision on the way: power and the error functions.
# They follow the conventions of maths.pxi.


cdef inline real fused(real x, real y, real z) noexcept nogil:
    """Return x * y + z with one rounding. Only for builds that have the instruction."""
    if real is float:
        return fmaf(x, y, z)
    else:
        return libm.fma(x, y, z)


cdef inline real power(real x, real y) noexcept nogil:
    """Return exp(y log x), carrying the logarithm and the product as sums of two numbers."""
    cdef real k, p, c, m = mantissa(absolute(x), &k)
    cdef real f = m - <real>1, d = m + <real>1, inverse = <real>1 / d, s = f * inverse
    cdef real s_low = (fused(-s, d, f) - s * (m - (d - <real>1))) * inverse
    cdef real z = s * s, cube = z * s, cube_low = fused(z, s, -cube) + fused(s, s, -z) * s
    if real is float:
        p = 0.23421203
        for c in (0.28547028, 0.40000153):
            p = p * z + c
    else:
        p = 0.13199363878011516
        for c in (0.13256499033119035, 0.15386770639774616, 0.1818178408693532,
                  0.22222222523019408, 0.2857142857008285, 0.4000000000000229):
            p = p * z + c

    # log(m) = 2s + cube * (2/3 + z p). Explicit fusing stops the compiler from choosing its own.
    cdef real third = <real>(2.0 / 3.0)
    cdef real factor = fused(z, p, third)
    cdef real factor_low = fused(z, p, third - factor) + <real>(
        -1.9868214925130207e-08 if sizeof(real) == 4 else 3.700743415417188e-17)
    cdef real series = fused(cube, factor, s + s)
    cdef real low = fused(cube, factor, (s + s) - series) + (
        cube * factor_low + cube_low * factor + (s_low + s_low) * (<real>1 + z + z * z))
    cdef real whole = k * ln2_high(x), high = whole + series
    low = ((whole - high) + series) + (low + k * ln2_low(x))
    cdef real logarithm = high + low
    low -= logarithm - high

    cdef real product = fused(y, logarithm, <real>0)
    low = fused(y, low, fused(y, logarithm, -product))
    cdef real result = exp_plus(product, low if absolute(product) < <real>1000 else <real>0)

    cdef bint is_integer = unshifted(shifted(y)) == y
    cdef bint is_even = unshifted(shifted(y * <real>0.5)) == y * <real>0.5
    return result if x > 0 else <real>NAN if not is_integer else result if is_even else -result


cdef inline bint past_power(real x, real y) noexcept nogil:
    """Say whether `power` leaves these to libm: zeros, infinities, NaN and huge exponents."""
    return not ((x != 0) & (absolute(x) < <real>INFINITY) & (absolute(y) < <real>(2.0 ** 21)))


cdef inline real erf_near_zero(real x) noexcept nogil:
    """Return erf(x) for |x| <= 1."""
    cdef real z = x * x, p, c
    if real is float:
        p = 7.8890385e-05
        for c in (-0.0008020817, 0.0051895324, -0.026854442, 0.112836, -0.37612626, 0.12837917):
            p = p * z + c
    else:
        p = -7.801155675588689e-10
        for c in (1.3722956847442386e-08, -1.6209170995090285e-07, 1.6447516972481052e-06,
                  -1.4924744600305055e-05, 0.0001205529531686396, -0.0008548325989561954,
                  0.005223977607420333, -0.026866170643275792, 0.11283791670945251,
                  -0.3761263890318355, 0.12837916709551256):
            p = p * z + c
    return x + x * p


cdef inline real gaussian_tail(real x, bint normal) noexcept nogil:
    """Return erfc(a) for a = |x| >= 1/2, or if `normal`, half of it for a = |x| / sqrt(2).

    erfc(a) = exp(-a**2) (1 + p(t)) / (1 + 2a), where t = (a - 3) / (a + 3).
    """
    cdef real limit = (15 if normal else 11) if sizeof(real) == 4 else (39 if normal else 28)
    x = absolute(x)
    x = limit if limit < x else x
    cdef real a = x * <real>libm.M_SQRT1_2 if normal else x, scale = -0.5 if normal else -1
    cdef real t = (a - <real>3) / (a + <real>3), p, c, head
    if real is float:
        head = as_float(float_bits(x) & 0xFFFFF000U)
        p = -0.00052757905
        for c in (0.0018363359, 0.0023903684, -0.023764009, 0.06833812, -0.11927358, 0.12964262,
                  -0.047562324, -0.13562104, 0.25300807):
            p = p * t + c
    else:
        head = as_double(double_bits(x) & 0xFFFFFFFFF8000000ULL)
        p = -1.4601375419378931e-08
        for c in (2.229546041525366e-08, 1.0957409527203505e-07, -1.2005035053292922e-07,
                  -6.273274343959492e-07, 3.4300166913167795e-07, 3.479971668080027e-06,
                  -7.259392101583973e-07, -2.0103749419131187e-05, 4.948037368974285e-06):
            p = p * t + c  # in two loops, since a longer one would not be unrolled
        for c in (0.00012510018759703456, -0.00010515955677153731, -0.0007798324088487922,
                  0.0018886903333011984, 0.002529391829506455, -0.023770514916975394,
                  0.06830802734325156, -0.11927366341536708, 0.12964515870277868,
                  -0.04756229435344991, -0.1356211061245813, 0.25300805826972966):
            p = p * t + c

    # The divisor, from half of x's digits so that it is exact, and what that leaves out.
    cdef real slope = 1.4140625 if normal else 2
    cdef real rest = <real>0.00015106237309504880 if normal else <real>0
    cdef real divisor = <real>1 + slope * head, excess = slope * (x - head) + rest * x
    cdef real inverse = <real>1 / (divisor + excess)
    cdef real residue = (<real>1 - inverse * divisor) - inverse * excess

    # The square of the head is exact too.
    cdef real high = scale * head * head, low = scale * (x - head) * (x + head)
    cdef real k = unshifted(shifted((high + low) * <real>libm.M_LOG2E))
    cdef real e = exp_fraction(high, low + residue, k)
    return times_two_to(inverse + inverse * (p + (e + p * e)), k - <real>1 if normal else k)


cdef inline real erf(real x) noexcept nogil:
    cdef real near = erf_near_zero(x), far = times_sign(<real>1 - gaussian_tail(x, False), x)
    return near if absolute(x) < <real>1 else far


cdef inline real erfc(real x) noexcept nogil:
    cdef real near = <real>1 - erf_near_zero(x), tail = gaussian_tail(x, False)
    return near if absolute(x) < <real>0.5 else <real>2 - tail if x < 0 else tail


cdef inline real ndtr(real x) noexcept nogil:
    cdef real near = <real>0.5 + <real>0.5 * erf_near_zero(x * <real>libm.M_SQRT1_2)
    cdef real tail = gaussian_tail(x, True)
    return near if absolute(x) < <real>0.67 else tail if x < 0 else <real>1 - tail
