"""Blocks of a palette and packed indices. Eight indices of `bits` bits fill `bits` bytes.

The callers have checked that the bytes are as many as the elements need.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef extern from *:
    uint64_t swap_bytes "__builtin_bswap64" (uint64_t) noexcept nogil

ctypedef fused element:
    uint16_t
    uint32_t
    uint64_t


cdef inline void look_up(const uint8_t* packed, int bits, const element* palette,
                         element* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i = 0, k, left = (count * bits + 7) // 8
    cdef uint64_t word, mask = (1 << bits) - 1
    if bits == 8:
        for k in range(count):
            out[k] = palette[packed[k]]
        return
    while left >= 8:
        memcpy(&word, packed, 8)
        word = swap_bytes(word)
        for k in range(8):
            out[i + k] = palette[word >> (64 - bits * (k + 1)) & mask]
        i += 8
        packed += bits
        left -= bits
    word = 0
    memcpy(&word, packed, left)
    word = swap_bytes(word)
    for k in range(i, count):
        out[k] = palette[word >> (64 - bits)]
        word <<= bits


def unpack(const uint8_t[::1] data, int bits, Py_ssize_t block, element[::1] out):
    """Decode every block."""
    cdef element palette[256]
    cdef const uint8_t* at = &data[0]
    cdef Py_ssize_t start = 0, count
    assert 4 <= bits <= 8 and block > 0
    with nogil:
        while start < out.shape[0]:
            count = min(block, out.shape[0] - start)
            memcpy(palette, at, sizeof(element) << bits)
            at += sizeof(element) << bits
            # With a literal for `bits` the shifts are constants, which doubles the speed.
            if bits == 4:
                look_up(at, 4, palette, &out[start], count)
            elif bits == 5:
                look_up(at, 5, palette, &out[start], count)
            elif bits == 6:
                look_up(at, 6, palette, &out[start], count)
            elif bits == 7:
                look_up(at, 7, palette, &out[start], count)
            else:
                look_up(at, 8, palette, &out[start], count)
            at += (count * bits + 7) // 8
            start += count


def pack(const uint8_t[:, ::1] palettes, const uint8_t[::1] indices, int bits, Py_ssize_t block,
         uint8_t[::1] out):
    """Write each palette, and after it the indices of its block."""
    cdef uint8_t* at = &out[0]
    cdef Py_ssize_t b, i
    cdef uint32_t held = 0
    cdef int filled
    with nogil:
        for b in range(palettes.shape[0]):
            memcpy(at, &palettes[b, 0], palettes.shape[1])
            at += palettes.shape[1]
            filled = 0
            for i in range(b * block, min((b + 1) * block, indices.shape[0])):
                held = held << bits | indices[i]
                filled += bits
                if filled >= 8:
                    filled -= 8
                    at[0] = <uint8_t>(held >> filled)
                    at += 1
            if filled:
                at[0] = <uint8_t>(held << (8 - filled))
                at += 1
