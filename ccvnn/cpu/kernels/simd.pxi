# Vector types as wide as the instruction set that this module is built for.

cdef extern from *:
    """
    #if defined(__AVX2__)
      #include <immintrin.h>
    #elif defined(__SSE2__)
      #include <emmintrin.h>
    #endif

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

    #define WIDEST 8

    #if defined(__FMA__) || defined(__aarch64__)
      #define HAS_FMA 1
    #else
      #define HAS_FMA 0
    #endif

    typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));

    /* Through memcpy, GCC would take a vector for a long integer, and keep it in memory. */
    typedef float unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
    #define read_whole(v, p) (*(v) = (__typeof__(*(v)))*(const unaligned*)(p))
    #define write_whole(p, v) (*(unaligned*)(p) = (floats)*(v))
    #define clear(v) (*(v) = (__typeof__(*(v))){0})

    #if defined(__clang__)
      #define SHUFFLE(index, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
    #else
      #define SHUFFLE(index, a, b, ...) \
          __builtin_shuffle(a, b, (index __attribute__((vector_size(VECTOR_BYTES)))){__VA_ARGS__})
    #endif
    #define float_pairs(a, b, odd) SHUFFLE(int, a, b, FLOAT_PAIRS(odd))
    #define double_pairs(a, b, odd) SHUFFLE(long long, a, b, DOUBLE_PAIRS(odd))

    static inline doubles widened(floats x, int upper) {
    #if defined(__AVX512F__)
        return _mm512_cvtps_pd(upper ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
    #elif defined(__AVX2__)
        return _mm256_cvtps_pd(upper ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
    #else
        return (doubles){x[2 * upper], x[2 * upper + 1]};
    #endif
    }

    /* Move the first `bytes` of a vector, touching no memory past them. */
    #if defined(__AVX512F__)
      #define LEADING(bytes) (__mmask16)((1u << ((bytes) >> 2)) - 1)
      #define read_part(v, p, bytes) \
          (*(v) = (__typeof__(*(v)))_mm512_maskz_loadu_ps(LEADING(bytes), p))
      #define write_part(p, v, bytes) _mm512_mask_storeu_ps(p, LEADING(bytes), (__m512)*(v))
    #elif defined(__AVX2__)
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

    /* A comparison gives a mask: a vector of the same type, whose lanes are all ones or zeros. */
    typedef int words __attribute__((vector_size(VECTOR_BYTES)));
    typedef long long long_words __attribute__((vector_size(VECTOR_BYTES)));
    #define repeat_bits(v, p) (*(v) = sizeof((*(v))[0]) == 4 \
        ? (__typeof__(*(v)))((words){0} + *(const int*)(p)) \
        : (__typeof__(*(v)))((long_words){0} + *(const long long*)(p)))
    #define LESS_THAN(a, b) (__typeof__(a))((a) < (b))
    #define AT_MOST(a, b) (__typeof__(a))((a) <= (b))
    #define EQUAL_TO(a, b) (__typeof__(a))((a) == (b))
    #define INVERSE(m) (__typeof__(m))~(words)(m)
    #define BLEND(m, a, b) (__typeof__(a))(((words)(m) & (words)(a)) | (~(words)(m) & (words)(b)))

    /* Convert between a mask and the first `n` of its lanes as bytes. */
    #if defined(__AVX512F__)
      #define FIRST(n) (__mmask16)((1u << (n)) - 1)
      #define SET_BYTES(p, n) \
          _mm_test_epi8_mask(_mm_maskz_loadu_epi8(FIRST(n), p), _mm_set1_epi8(-1))
      #define SET_LANES(v) (sizeof((*(v))[0]) == 4 ? _mm512_movepi32_mask((__m512i)*(v)) \
                                                   : _mm512_movepi64_mask((__m512i)*(v)))
      #define read_flags(v, p, n) (*(v) = (__typeof__(*(v)))(sizeof((*(v))[0]) == 4 \
          ? _mm512_movm_epi32(SET_BYTES(p, n)) : _mm512_movm_epi64(SET_BYTES(p, n))))
      #define write_flags(p, v, n) \
          _mm_mask_storeu_epi8(p, FIRST(n), _mm_maskz_set1_epi8(SET_LANES(v), 1))
    #elif defined(__AVX2__)
      __attribute__((always_inline))
      static inline __m128i some_bytes(const char* p, int n) {
          unsigned long long word = 0;
          if (n == 8) memcpy(&word, p, 8);
          else if (n == 4) memcpy(&word, p, 4);
          else for (int i = 0; i < n; i++) word |= (unsigned long long)(unsigned char)p[i] << 8 * i;
          return _mm_cvtsi64_si128(word);
      }
      __attribute__((always_inline))
      static inline void bits_to_bytes(char* p, unsigned long long bits, int n) {
          bits = ((bits * 0x0101010101010101 & 0x8040201008040201) + 0x7F7F7F7F7F7F7F7F) >> 7;
          bits &= 0x0101010101010101;
          if (n == 8) memcpy(p, &bits, 8);
          else if (n == 4) memcpy(p, &bits, 4);
          else for (int i = 0; i < n; i++) p[i] = bits >> 8 * i;
      }
      #define read_flags(v, p, n) (*(v) = (__typeof__(*(v)))(sizeof((*(v))[0]) == 4 \
          ? _mm256_cmpgt_epi32(_mm256_cvtepu8_epi32(some_bytes(p, n)), _mm256_setzero_si256()) \
          : _mm256_cmpgt_epi64(_mm256_cvtepu8_epi64(some_bytes(p, n)), _mm256_setzero_si256())))
      #define write_flags(p, v, n) bits_to_bytes(p, sizeof((*(v))[0]) == 4 \
          ? _mm256_movemask_ps((__m256)*(v)) : _mm256_movemask_pd((__m256d)*(v)), n)
    #else
      #define WORDS_PER_LANE(v) (int)(sizeof((*(v))[0]) / 4)
      #define read_flags(v, p, n) do { int m[4] = {0}; \
          for (int i = 0; i < (n) * WORDS_PER_LANE(v); i++) m[i] = -!!(p)[i / WORDS_PER_LANE(v)]; \
          memcpy(v, m, VECTOR_BYTES); } while (0)
      #define write_flags(p, v, n) \
          for (int i = 0; i < (n); i++) (p)[i] = ((words)*(v))[i * WORDS_PER_LANE(v)] & 1
    #endif
    """
    enum:
        VECTOR_BYTES
        REGISTERS
        WIDEST  # a chain's accumulator, in vectors
        HAS_FMA

    # Cython takes these for numbers, which lets it write arithmetic on them.
    ctypedef float floats
    ctypedef double doubles

    floats float_pairs(floats a, floats b, bint odd) nogil
    doubles double_pairs(doubles a, doubles b, bint odd) nogil
    doubles widened(floats x, bint upper) nogil  # one half of the lanes
    void read_whole(void* v, const char* p) nogil
    void write_whole(char* p, void* v) nogil
    void clear(void* v) nogil
    void read_part(void* v, const char* p, Py_ssize_t nbytes) nogil
    void write_part(char* p, void* v, Py_ssize_t nbytes) nogil
    floats LESS_THAN(...) nogil
    floats AT_MOST(...) nogil
    floats EQUAL_TO(...) nogil
    floats INVERSE(...) nogil
    floats BLEND(...) nogil
    void repeat_bits(void* v, const char* p) nogil
    void read_flags(void* v, const char* p, Py_ssize_t n) nogil
    void write_flags(char* p, void* v, Py_ssize_t n) nogil

cdef enum Fold:
    SUM
    GREATEST
    LEAST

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
    clear(&v)
    return v


cdef inline vector splat(vector* kind, const char* p) noexcept nogil:
    """Return the element at `p` in every lane. It may be an integer, so its bits are kept."""
    cdef vector v
    repeat_bits(&v, p)
    return v


cdef inline vector load(vector* kind, const char* p, Py_ssize_t nbytes) noexcept nogil:
    """Read a vector; if `nbytes` is not 0, read only that many bytes and pad with zeros."""
    cdef vector v
    if nbytes:
        read_part(&v, p, nbytes)
    else:
        read_whole(&v, p)
    return v


cdef inline void store(char* p, vector v, Py_ssize_t nbytes) noexcept nogil:
    if nbytes:
        write_part(p, &v, nbytes)
    else:
        write_whole(p, &v)


cdef inline vector is_less(vector a, vector b) noexcept nogil:
    return LESS_THAN(a, b)


cdef inline vector is_at_most(vector a, vector b) noexcept nogil:
    return AT_MOST(a, b)


cdef inline vector is_equal(vector a, vector b) noexcept nogil:
    return EQUAL_TO(a, b)


cdef inline vector inverse(vector mask) noexcept nogil:
    return INVERSE(mask)


cdef inline vector select(vector mask, vector a, vector b) noexcept nogil:
    return BLEND(mask, a, b)


cdef inline vector larger(vector x, vector y) noexcept nogil:
    """Return the maximum, which is NaN if either is."""
    return if_number(x, at_least(y, x))


cdef inline vector smaller(vector x, vector y) noexcept nogil:
    return if_number(x, at_most(y, x))


cdef inline vector load_flags(vector* kind, const char* p, Py_ssize_t n) noexcept nogil:
    cdef vector v
    read_flags(&v, p, n)
    return v


cdef inline void store_flags(char* p, vector v, Py_ssize_t n) noexcept nogil:
    write_flags(p, &v, n)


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


cdef inline vector folded(Fold how, vector x, vector y) noexcept nogil:
    return x + y if how == SUM else larger(x, y) if how == GREATEST else smaller(x, y)


cdef inline void fold_lanes(Fold how, vector* v, int count) noexcept nogil:
    """Replace `count` vectors, a power of two, by the folds of their lanes, packed in order."""
    cdef int i, level
    cdef vector a, b
    for level in range(4):
        if 1 << level < lanes(v):
            for i in range(max(count >> (level + 1), 1)):
                a = v[2 * i]
                b = v[2 * i + 1] if count >> level > 1 else a
                v[i] = folded(how, evens(a, b), odds(a, b))


cdef inline void sum_lanes(vector* v, int count) noexcept nogil:
    fold_lanes(SUM, v, count)
