# Vector types as wide as the instruction set that this module is built for.

cdef extern from *:
    """
    #if defined(__AVX512F__)
      #define VECTOR_BYTES 64
      #define FLOAT_PAIRS(o) o, o+2, o+4, o+6, o+8, o+10, o+12, o+14, \
                             o+16, o+18, o+20, o+22, o+24, o+26, o+28, o+30
      #define DOUBLE_PAIRS(o) o, o+2, o+4, o+6, o+8, o+10, o+12, o+14
    #elif defined(__AVX2__)
      #define VECTOR_BYTES 32
      #define FLOAT_PAIRS(o) o, o+2, o+4, o+6, o+8, o+10, o+12, o+14
      #define DOUBLE_PAIRS(o) o, o+2, o+4, o+6
    #else
      #define VECTOR_BYTES 16
      #define FLOAT_PAIRS(o) o, o+2, o+4, o+6
      #define DOUBLE_PAIRS(o) o, o+2
    #endif

    #if defined(__AVX512F__) || defined(__aarch64__)
      #define REGISTERS 32
    #else
      #define REGISTERS 16
    #endif

    #if defined(__FMA__) || defined(__aarch64__)
      #define HAS_FMA 1
    #else
      #define HAS_FMA 0
    #endif

    typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

    #if defined(__clang__)
      #define SHUFFLE(index, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
      #define SHUFFLE(index, a, b, ...) \
          __builtin_shuffle(a, b, (index __attribute__((vector_size(VECTOR_BYTES)))){__VA_ARGS__})
    #endif
    #define float_pairs(a, b, odd) SHUFFLE(int, a, b, FLOAT_PAIRS(odd))
    #define double_pairs(a, b, odd) SHUFFLE(long long, a, b, DOUBLE_PAIRS(odd))

    /* Move the first `bytes` of a vector, touching no memory past them. */
    #if defined(__AVX512F__)
      #include <immintrin.h>
      #define LEADING(bytes) (__mmask16)((1u << ((bytes) >> 2)) - 1)
      #define read_part(v, p, bytes) \
          (*(v) = (__typeof__(*(v)))_mm512_maskz_loadu_ps(LEADING(bytes), p))
      #define write_part(p, v, bytes) _mm512_mask_storeu_ps(p, LEADING(bytes), (__m512)*(v))
    #elif defined(__AVX2__)
      #include <immintrin.h>
      #define LEADING(bytes) _mm256_cmpgt_epi32( \
          _mm256_set1_epi32(bytes), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
      #define read_part(v, p, bytes) \
          (*(v) = (__typeof__(*(v)))_mm256_maskload_ps((const float*)(p), LEADING(bytes)))
      #define write_part(p, v, bytes) _mm256_maskstore_ps((float*)(p), LEADING(bytes), (__m256)*(v))
    #else
      #define read_part(v, p, bytes) (*(v) = (__typeof__(*(v)))(floats){ \
          ((const float*)(p))[0], (bytes) > 4 ? ((const float*)(p))[1] : 0, \
          (bytes) > 8 ? ((const float*)(p))[2] : 0, (bytes) > 12 ? ((const float*)(p))[3] : 0})
      #define write_part(p, v, bytes) memcpy(p, v, bytes)
    #endif
    """
    enum:
        VECTOR_BYTES
        REGISTERS
        HAS_FMA

    # Cython takes these for numbers, which lets it write arithmetic on them.
    ctypedef float floats
    ctypedef double doubles

    floats float_pairs(floats a, floats b, bint odd) nogil
    doubles double_pairs(doubles a, doubles b, bint odd) nogil
    void read_part(void* v, const char* p, Py_ssize_t nbytes) nogil
    void write_part(char* p, void* v, Py_ssize_t nbytes) nogil

ctypedef fused real:
    float
    double

# A function that works on raw memory takes a null `vector* kind` to learn its element type.
ctypedef fused vector:
    floats
    doubles


cdef inline Py_ssize_t element_size(vector* kind) noexcept nogil:
    return 4 if vector is floats else 8


cdef inline Py_ssize_t lanes(vector* kind) noexcept nogil:
    return VECTOR_BYTES // element_size(kind)


cdef inline vector zeros(vector* kind) noexcept nogil:
    cdef vector v
    memset(&v, 0, VECTOR_BYTES)
    return v


cdef inline vector splat(vector* kind, const char* p) noexcept nogil:
    """Return the element at `p` in every lane. Subtracting 0 keeps the sign of a zero."""
    if vector is floats:
        return (<const float*>p)[0] - zeros(kind)
    else:
        return (<const double*>p)[0] - zeros(kind)


cdef inline vector load(vector* kind, const char* p, Py_ssize_t nbytes) noexcept nogil:
    """Read a vector; if `nbytes` is not 0, read only that many bytes and pad with zeros."""
    cdef vector v
    if nbytes:
        read_part(&v, p, nbytes)
    else:
        memcpy(&v, p, VECTOR_BYTES)
    return v


cdef inline void store(char* p, vector v, Py_ssize_t nbytes) noexcept nogil:
    if nbytes:
        write_part(p, &v, nbytes)
    else:
        memcpy(p, &v, VECTOR_BYTES)


cdef inline vector evens(vector a, vector b) noexcept nogil:
    """Return the even lanes of `a`, then those of `b`."""
    if vector is floats:
        return float_pairs(a, b, 0)
    else:
        return double_pairs(a, b, 0)


cdef inline vector odds(vector a, vector b) noexcept nogil:
    if vector is floats:
        return float_pairs(a, b, 1)
    else:
        return double_pairs(a, b, 1)


cdef inline void sum_lanes(vector* v, int count) noexcept nogil:
    """Replace `count` vectors, a power of two, by the sums of their lanes, packed in order."""
    cdef int i, level
    cdef vector a, b
    for level in range(4):
        if 1 << level < lanes(v):
            for i in range(max(count >> (level + 1), 1)):
                a = v[2 * i]
                b = v[2 * i + 1] if count >> level > 1 else a
                v[i] = evens(a, b) + odds(a, b)
