"""A decoder for fpzip 1.3 streams that never reads outside them.

A range coder carries, for each value, how far it lies from a prediction made of its neighbours.
"""

from cython cimport floating
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    TOTAL = 65536  # what the symbols' weights add up to
    MAX_SYMBOLS = 129
    BUCKETS = 128  # in the table that begins the search for a symbol
    BUCKET = 512  # TOTAL / BUCKETS


cdef struct Coder:
    const uint8_t* next
    const uint8_t* end
    uint32_t low, range, code
    bint failed  # once set, the numbers read mean nothing, though they stay in range


cdef inline void shift_in(Coder* c) noexcept nogil:
    c.code <<= 8
    c.low <<= 8
    if c.next < c.end:
        c.code |= c.next[0]
        c.next += 1
    else:
        c.failed = True


cdef inline uint32_t locate(Coder* c, int bits) noexcept nogil:
    """Cut the range into 2**bits steps, and return the one in which the code lies."""
    cdef uint32_t step
    c.range >>= bits
    if c.range:
        step = (c.code - c.low) // c.range
        if not step >> bits:
            return step
    c.failed = True
    return 0


cdef inline void narrow(Coder* c, uint32_t first, uint32_t steps) noexcept nogil:
    c.low += c.range * first
    c.range *= steps
    while not (c.low ^ (c.low + c.range)) >> 24 and not c.failed:
        shift_in(c)
        c.range <<= 8
    if not c.range >> 16:
        shift_in(c)
        shift_in(c)
        c.range = 0 - c.low


cdef inline uint64_t plain(Coder* c, int bits) noexcept nogil:
    """Read a number in which every value is as likely, 16 bits at a time."""
    cdef uint64_t value = 0
    cdef uint32_t piece
    cdef int done = 0
    while True:
        piece = locate(c, min(bits - done, 16))
        narrow(c, piece, 1)
        value |= <uint64_t>piece << done
        done += 16
        if done >= bits:
            return value


cdef struct Model:
    int symbols, period, step, extra, left
    uint32_t weight[MAX_SYMBOLS]
    uint32_t below[MAX_SYMBOLS + 1]
    uint8_t first[BUCKETS]


cdef void rebuild(Model* m) noexcept nogil:
    """Code by the present weights from now on, and halve them to make room for what comes."""
    cdef int s, bucket = 0, room = TOTAL
    m.period = min(2 * m.period, 1024)
    m.below[0] = 0
    for s in range(m.symbols):
        m.below[s + 1] = m.below[s] + m.weight[s]
        m.weight[s] = m.weight[s] >> 1 | 1
        room -= m.weight[s]
        while <uint32_t>bucket * BUCKET < m.below[s + 1]:
            m.first[bucket] = s
            bucket += 1
    m.step = room // m.period
    m.extra = room % m.period
    m.left = m.period - m.extra


cdef void reset(Model* m, int symbols) noexcept nogil:
    cdef int s
    m.symbols = symbols
    m.period = symbols >> 4 | 2
    for s in range(symbols):
        m.weight[s] = TOTAL // symbols + (s < TOTAL % symbols)
    rebuild(m)


cdef inline int symbol(Coder* c, Model* m) noexcept nogil:
    cdef uint32_t step = locate(c, 16)
    cdef int s = m.first[step // BUCKET]
    while m.below[s + 1] <= step:  # the last is TOTAL, which no step reaches
        s += 1
    narrow(c, m.below[s], m.below[s + 1] - m.below[s])
    if not m.left:
        if m.extra:
            m.left, m.extra = m.extra, 0
            m.step += 1
        else:
            rebuild(m)
    m.left -= 1
    m.weight[s] += m.step
    return s


cdef inline floating correct(Coder* c, Model* m, int precision, floating guess) noexcept nogil:
    """Read a value. Distances are between keys: integers that sort as the floats do."""
    cdef int dropped = 8 * sizeof(floating) - precision
    cdef uint64_t sign = <uint64_t>1 << (precision - 1), mask = sign | (sign - 1), key = 0, distance
    cdef int s = symbol(c, m) - precision, width = abs(s) - 1
    memcpy(&key, &guess, sizeof(floating))
    key >>= dropped
    key ^= mask if key & sign else sign
    if s:
        distance = (<uint64_t>1 << width) + plain(c, width)
        key = (key + distance if s > 0 else key - distance) & mask
    key ^= sign if key & sign else mask
    key <<= dropped
    memcpy(&guess, &key, sizeof(floating))
    return guess


cdef void decode_field(Coder* c, int precision, floating* v,
                       Py_ssize_t nz, Py_ssize_t ny, Py_ssize_t nx) noexcept nogil:
    cdef Model model
    cdef Py_ssize_t x, y, z, row = nx, plane = nx * ny
    cdef floating guess, zero = 0
    reset(&model, 2 * precision + 1)
    for z in range(nz):
        for y in range(ny):
            for x in range(nx):
                # The encoder rounds in this order.
                guess = (v - 1)[0] if x else zero
                guess -= v[-row - plane] if y and z else zero
                guess += v[-row] if y else zero
                guess -= v[-1 - plane] if x and z else zero
                guess += v[-plane] if z else zero
                guess -= v[-1 - row] if x and y else zero
                guess += v[-1 - row - plane] if x and y and z else zero
                v[0] = correct(c, &model, precision, guess)
                v += 1
                if c.failed:
                    return


cdef class Stream:
    """A stream whose header has been read."""

    cdef const uint8_t[::1] data
    cdef Coder coder
    cdef int precision
    cdef readonly int itemsize
    cdef readonly tuple shape

    def __init__(self, const uint8_t[::1] data not None):
        cdef Coder* c = &self.coder
        if data.shape[0] < 4:
            raise ValueError("it is cut short")
        self.data = data
        c[0] = Coder(&data[0], &data[0] + data.shape[0], 0, 0xFFFFFFFFU, 0, False)
        for _ in range(4):
            shift_in(c)
        if [plain(c, bits) for bits in (8, 8, 8, 8, 16, 8)] != [*b"fpz\0", 0x110, 1]:
            raise ValueError("it does not begin as a stream of fpzip 1.3 in fast mode does")
        self.itemsize = 8 if plain(c, 1) else 4
        self.precision = plain(c, 7) or 8 * self.itemsize
        self.shape = tuple(reversed([plain(c, 32) for _ in range(4)]))
        if c.failed or not 8 < self.precision <= 8 * self.itemsize:
            raise ValueError("its header is cut short or damaged")

    def decode(self, floating[:, :, :, ::1] out not None):
        """Fill an array that has the header's shape and type."""
        cdef Py_ssize_t field
        assert sizeof(floating) == self.itemsize
        with nogil:
            for field in range(out.shape[0]):
                if not self.coder.failed:
                    decode_field(&self.coder, self.precision, &out[field, 0, 0, 0],
                                 out.shape[1], out.shape[2], out.shape[3])
        if self.coder.failed:
            raise ValueError("it is cut short or damaged")
