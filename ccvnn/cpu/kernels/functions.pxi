# The functions that a chain calls: each maps whole vectors, which need not be aligned.

cdef extern from *:
    """
    /* GCC writes one vector's instructions after another's unless it is asked to schedule them. */
    #if defined(__clang__) || !defined(__OPTIMIZE__)
      #define interleaved void
    #else
      #define interleaved __attribute__((optimize("schedule-insns", "sched-pressure"))) void
    #endif
    """
    ctypedef void interleaved


cdef inline vector sign(vector x) noexcept nogil:
    cdef vector zero = full(x, 0)
    return if_less(zero, absolute(x), times_sign(full(x, 1), x), x + zero)


cdef inline void over(vector (*f)(vector) noexcept nogil, vector* out, vector* x,
                      int count) noexcept nogil:
    """Map several vectors abreast, since one alone spends most of its time waiting."""
    cdef vector[4] y
    cdef int i, abreast = REGISTERS // 8
    while count >= abreast:
        for i in range(abreast):
            y[i] = f(load(x, <char*>(x + i), 0))
        for i in range(abreast):
            store(<char*>(out + i), y[i], 0)
        out, x, count = out + abreast, x + abreast, count - abreast
    while count:
        store(<char*>out, f(load(x, <char*>x, 0)), 0)
        out, x, count = out + 1, x + 1, count - 1


cdef inline void redo_large(double (*exact)(double) noexcept nogil, vector* out, vector* x,
                            int count) noexcept nogil:
    """Have libm redo any arguments of a trigonometric function that are too large for ours."""
    cdef vector largest = zeros(x), limit = reduction_limit(largest)
    cdef Py_ssize_t i
    for i in range(count):
        largest = at_least(largest, absolute(load(x, <char*>(x + i), 0)))
    for i in range(count * lanes(x) if is_any(is_less(limit, largest)) else 0):
        if libm.fabs(lane(x, i)) > lane(&limit, 0):
            set_lane(out, i, exact(lane(x, i)))


cdef interleaved sqrt_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](root[vector], out, x, count)


cdef interleaved exp_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](exp[vector], out, x, count)


cdef interleaved expm1_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](expm1[vector], out, x, count)


cdef interleaved log_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](log[vector], out, x, count)


cdef interleaved log1p_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](log1p[vector], out, x, count)


cdef interleaved tanh_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](tanh[vector], out, x, count)


cdef interleaved sigmoid_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](sigmoid[vector], out, x, count)


cdef interleaved softplus_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](softplus[vector], out, x, count)


cdef interleaved erf_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](erf[vector], out, x, count)


cdef interleaved erfc_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](erfc[vector], out, x, count)


cdef interleaved ndtr_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](ndtr[vector], out, x, count)


cdef interleaved sign_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](sign[vector], out, x, count)


cdef interleaved sin_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](sin[vector], out, x, count)
    redo_large(libm.sin, out, x, count)


cdef interleaved cos_vectors(vector* out, vector* x, int count) noexcept nogil:
    over[vector](cos[vector], out, x, count)
    redo_large(libm.cos, out, x, count)


# For float32, and for float64.
functions = {
    "sqrt": (<size_t>sqrt_vectors[floats], <size_t>sqrt_vectors[doubles]),
    "exp": (<size_t>exp_vectors[floats], <size_t>exp_vectors[doubles]),
    "expm1": (<size_t>expm1_vectors[floats], <size_t>expm1_vectors[doubles]),
    "log": (<size_t>log_vectors[floats], <size_t>log_vectors[doubles]),
    "log1p": (<size_t>log1p_vectors[floats], <size_t>log1p_vectors[doubles]),
    "tanh": (<size_t>tanh_vectors[floats], <size_t>tanh_vectors[doubles]),
    "sigmoid": (<size_t>sigmoid_vectors[floats], <size_t>sigmoid_vectors[doubles]),
    "softplus": (<size_t>softplus_vectors[floats], <size_t>softplus_vectors[doubles]),
    "erf": (<size_t>erf_vectors[floats], <size_t>erf_vectors[doubles]),
    "erfc": (<size_t>erfc_vectors[floats], <size_t>erfc_vectors[doubles]),
    "ndtr": (<size_t>ndtr_vectors[floats], <size_t>ndtr_vectors[doubles]),
    "sign": (<size_t>sign_vectors[floats], <size_t>sign_vectors[doubles]),
    "sin": (<size_t>sin_vectors[floats], <size_t>sin_vectors[doubles]),
    "cos": (<size_t>cos_vectors[floats], <size_t>cos_vectors[doubles]),
}
