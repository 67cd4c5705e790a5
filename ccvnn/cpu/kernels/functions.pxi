# The functions that a chain calls: each maps whole vectors, by a loop that the compiler vectorises.

cdef inline real sign(real x) noexcept nogil:
    return <real>1 if x > 0 else <real>-1 if x < 0 else x + <real>0


cdef inline void over(real (*f)(real) noexcept nogil, real* out, const real* x,
                      int vectors) noexcept nogil:
    cdef Py_ssize_t i, n = VECTOR_BYTES // sizeof(real)
    for i in range(vectors * n):
        out[i] = f(x[i])


cdef inline void redo_large(double (*exact)(double) noexcept nogil, real* out, const real* x,
                            int vectors) noexcept nogil:
    """Have libm redo any arguments of a trigonometric function that are too large for ours."""
    cdef Py_ssize_t i, n = VECTOR_BYTES // sizeof(real)
    cdef int large = False
    for i in range(vectors * n):
        large |= past_reduction(x[i])
    for i in range(vectors * n if large else 0):
        if past_reduction(x[i]):
            out[i] = <real>exact(x[i])


cdef void sqrt_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](sqrt[real], out, x, vectors)


cdef void exp_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](exp[real], out, x, vectors)


cdef void log_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](log[real], out, x, vectors)


cdef void log1p_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](log1p[real], out, x, vectors)


cdef void tanh_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](tanh[real], out, x, vectors)


cdef void sigmoid_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](sigmoid[real], out, x, vectors)


cdef void softplus_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](softplus[real], out, x, vectors)


cdef void erf_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](erf[real], out, x, vectors)


cdef void erfc_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](erfc[real], out, x, vectors)


cdef void ndtr_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](ndtr[real], out, x, vectors)


cdef void sign_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](sign[real], out, x, vectors)


cdef void sin_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](sin[real], out, x, vectors)
    redo_large(libm.sin, out, x, vectors)


cdef void cos_vectors(real* out, const real* x, int vectors) noexcept nogil:
    over[real](cos[real], out, x, vectors)
    redo_large(libm.cos, out, x, vectors)


# For float32, and for float64.
functions = {
    "sqrt": (<size_t>sqrt_vectors[float], <size_t>sqrt_vectors[double]),
    "exp": (<size_t>exp_vectors[float], <size_t>exp_vectors[double]),
    "log": (<size_t>log_vectors[float], <size_t>log_vectors[double]),
    "log1p": (<size_t>log1p_vectors[float], <size_t>log1p_vectors[double]),
    "tanh": (<size_t>tanh_vectors[float], <size_t>tanh_vectors[double]),
    "sigmoid": (<size_t>sigmoid_vectors[float], <size_t>sigmoid_vectors[double]),
    "softplus": (<size_t>softplus_vectors[float], <size_t>softplus_vectors[double]),
    "erf": (<size_t>erf_vectors[float], <size_t>erf_vectors[double]),
    "erfc": (<size_t>erfc_vectors[float], <size_t>erfc_vectors[double]),
    "ndtr": (<size_t>ndtr_vectors[float], <size_t>ndtr_vectors[double]),
    "sign": (<size_t>sign_vectors[float], <size_t>sign_vectors[double]),
    "sin": (<size_t>sin_vectors[float], <size_t>sin_vectors[double]),
    "cos": (<size_t>cos_vectors[float], <size_t>cos_vectors[double]),
}
