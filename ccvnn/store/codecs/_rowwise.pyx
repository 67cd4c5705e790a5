"""The loops of i8x and its packed kin. The callers have checked every size."""

from libc.math cimport fabs, frexp, ldexp, trunc
from libc.stdint cimport int8_t, int32_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

cdef float LEAST_NORMAL = 2.0**-14  # in float16


cdef inline int32_t bits_of(float x) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &x, 4)
    return bits


cdef inline uint16_t cut_to_half(float x) noexcept nogil:
    """Narrow as ccv does: towards zero, but to infinity from 65536. Free of branches."""
    cdef int32_t bits = bits_of(x), size = bits & 0x7FFFFFFF
    cdef float magnitude
    memcpy(&magnitude, &size, 4)
    # Adding 2**-14 gives every subnormal the same exponent. Ours are multiples of 2**-24, so the
    # sum is exact.
    cdef int32_t subnormal = bits_of(magnitude + LEAST_NORMAL) - (1 << 23)
    cdef int32_t half = ((subnormal if size < 113 << 23 else size) - (112 << 23)) >> 13
    half = min(half, <int32_t>0x7C00) | (size > 0x7F800000) << 9
    return <uint16_t>(half | (bits >> 16 & 0x8000))


def scale_to_16_bits(const int8_t[:, ::1] integers, const float[::1] scales, bint half,
                     uint16_t[:, ::1] out):
    """Multiply each row by its scale, and cut the products to float16, or else to bfloat16."""
    cdef Py_ssize_t row, i, width = out.shape[1]
    cdef const int8_t* q
    cdef uint16_t* y
    cdef float scale
    cdef int32_t bits
    with nogil:
        for row in range(out.shape[0]):
            q, y, scale = &integers[row, 0], &out[row, 0], scales[row]
            if half and LEAST_NORMAL <= fabs(scale) < 512:
                # The usual row, with no subnormal or infinite product. Scaled down, a product
                # has float16's exponent already.
                scale *= <float>ldexp(1, -112)
                for i in range(width):
                    bits = bits_of(q[i] * scale)
                    y[i] = <uint16_t>(bits >> 13 & 0x7FFF | bits >> 16 & 0x8000)
            elif half:
                for i in range(width):
                    y[i] = cut_to_half(q[i] * scale)
            else:
                for i in range(width):
                    y[i] = <uint16_t>(bits_of(q[i] * scale) >> 16)


cdef inline int field(const uint8_t* data, Py_ssize_t bit, int width) noexcept nogil:
    """Read up to 8 bits. The byte after the last group is there: the scales follow."""
    cdef uint16_t pair
    memcpy(&pair, data + (bit >> 3), 2)
    return pair >> (bit & 7) & ((1 << width) - 1)


def unpack(const uint8_t[::1] data, int size, int v_bits, int m_bits, int c_bits,
           int a, int b, int d, bint is_signed, int8_t[:, ::1] out):
    """Turn groups into integers. See `rowwise.Packed`."""
    cdef const uint8_t* packed = &data[0]
    cdef Py_ssize_t row, start, i, bit = 0, tail, width = out.shape[1]
    cdef int v_flip = a if is_signed else 0, c_flip = d if is_signed else 0, factor, offset, q
    cdef uint32_t seen = 0
    cdef int8_t* y
    with nogil:
        for row in range(out.shape[0]):
            start, y = 0, &out[row, 0]
            while start < width:
                tail = bit + size * v_bits
                factor = field(packed, tail, m_bits) + 1
                offset = b * ((field(packed, tail + m_bits, c_bits) ^ c_flip) - d)
                for i in range(min(size, width - start)):
                    q = ((field(packed, bit + i * v_bits, v_bits) ^ v_flip) - a) * factor + offset
                    y[start + i] = <int8_t>q
                    seen |= <uint32_t>(q + 128)
                bit = tail + m_bits + c_bits
                start += size
    if seen > 255:
        raise ValueError("a group gives a number that does not fit in a byte")


cdef struct Format:
    int digits
    double least, greatest


cdef inline double narrow(double scale, Format kind) noexcept nogil:
    """Cut a scale to the element type, keeping it above 0 and 127 times it finite."""
    cdef int exponent
    scale = max(min(scale, kind.greatest / 127.0000001), kind.least)
    frexp(scale, &exponent)
    cdef double unit = max(ldexp(1, exponent - kind.digits), kind.least)
    return trunc(scale / unit) * unit


cdef inline double nearest(double steps) noexcept nogil:
    """Round half to even, within 127. Adding 1.5 * 2**52 pushes the fraction out."""
    return (max(min(steps, 127.0), -127.0) + 6755399441055744.0) - 6755399441055744.0


cdef double fit(const double* x, Py_ssize_t count, Format kind) noexcept nogil:
    """Return the best scale met while rounding and refitting in turn."""
    cdef double peak = 0, scale, refit, best, steps, q, error, least_error = 0, qx, qq
    cdef Py_ssize_t i
    cdef int attempt
    for i in range(count):
        peak = max(peak, fabs(x[i]))
    if not peak:
        return 0
    best = scale = narrow(peak / 127, kind)
    for attempt in range(8):
        error = qx = qq = 0
        for i in range(count):  # in steps of the scale, whose squares cannot overflow
            steps = x[i] / scale
            q = nearest(steps)
            error += (steps - q) * (steps - q)
            qx += q * steps
            qq += q * q
        error *= (scale / peak) * (scale / peak)
        if not attempt or error < least_error:
            best, least_error = scale, error
        refit = narrow(scale * (qx / qq), kind)
        if refit == scale:
            break
        scale = refit
    return best


def quantize(const double[:, ::1] values, int digits, double least, double greatest,
             int8_t[:, ::1] integers, double[::1] scales):
    """Fit a scale to each row of finite values. The middle arguments describe the scales' type."""
    cdef Format kind = Format(digits, least, greatest)
    cdef Py_ssize_t row, i
    cdef double scale
    with nogil:
        for row in range(values.shape[0]):
            scale = scales[row] = fit(&values[row, 0], values.shape[1], kind)
            for i in range(values.shape[1]):
                integers[row, i] = <int8_t>nearest(values[row, i] / scale) if scale else 0
