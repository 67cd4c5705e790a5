"""zip and ezm7, which rest on bare DEFLATE streams."""

import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.store.codecs.base import Codec, Encoded, Shape, need_bytes, need_dtype
from ccvnn.store.dtypes import DType

MAX_EXPANSION = 1032  # DEFLATE spends at least two bits on a run of 258 bytes
STEP = 2**18


class Zip(Codec):
    """Lossless: the elements' bytes, deflated."""

    name, identifier = "zip", 0x217

    def encode(self, array: NDArray[Any]) -> Encoded:
        return _deflate(_steps(array.reshape(-1).view(np.uint8)))

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        return _inflate(data, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


class Ezm7(Codec):
    """Lossy, for float16: the exponents deflated, then each sign with seven bits of mantissa."""

    name, identifier = "ezm7", 0x511

    def encode(self, array: NDArray[Any]) -> Encoded | None:
        if array.dtype != np.float16:
            return None
        steps = _steps(array.reshape(-1).view(np.uint16))
        exponents = _deflate((bits >> 10 & 31).astype(np.uint8) for bits in steps)
        if len(exponents) >= 2**31:
            return None
        return b"".join([len(exponents).to_bytes(4, "little"), exponents, *map(_round, steps)])

    def decode(self, data: memoryview, shape: Shape, dtype: DType) -> NDArray[Any]:
        need_dtype(dtype, ("float16",))
        count, end = math.prod(shape), 4 + int.from_bytes(data[:4], "little")
        need_bytes(data, end + count)
        exponents = _inflate(data[4:end], count)
        if exponents.max() > 31:
            raise ValueError("an exponent has more than five bits")
        out, others = np.empty(count, np.uint16), np.frombuffer(data, np.uint8, count, end)
        for bits, exponent, other in zip(
            _steps(out), _steps(exponents), _steps(others), strict=True
        ):
            # Widening as a signed number copies the sign into bit 15.
            np.left_shift(other.view(np.int8), 3, out=bits.view(np.int16), dtype=np.int16)
            bits &= 0x83F8
            bits |= np.left_shift(exponent, 10, dtype=np.uint16)
        return out.view(dtype).reshape(shape)


def _round(bits: NDArray[np.uint16]) -> bytes:
    """Drop three bits, rounding half to even, but never into the exponent or from NaN to inf."""
    mantissa = bits & 1023
    kept = np.clip((mantissa + 3 + (mantissa >> 3 & 1)) >> 3, bits & 0x7FFF > 0x7C00, 127)
    return (bits >> 15 << 7 | kept).astype(np.uint8).tobytes()


def _steps(flat: NDArray[Any]) -> list[NDArray[Any]]:
    return [flat[start : start + STEP] for start in range(0, flat.size, STEP)]


def _deflate(chunks: Iterable[NDArray[np.uint8]]) -> bytearray:
    stream, out = zlib.compressobj(wbits=-15, memLevel=9), bytearray()
    for chunk in chunks:
        out += stream.compress(chunk.data)
    out += stream.flush()
    return out


def _inflate(data: memoryview, size: int) -> NDArray[np.uint8]:
    """Expand a stream to exactly `size` bytes."""
    need_bytes(data, size // MAX_EXPANSION)
    out, stream, end = np.empty(size, np.uint8), zlib.decompressobj(wbits=-15), 0
    try:
        for start in range(0, len(data), STEP):
            rest: Encoded = data[start : start + STEP]
            while not stream.eof and (piece := stream.decompress(rest, 4 * STEP)):
                if end + len(piece) > size:
                    raise ValueError(f"it expands past its declared {size:,} bytes")
                out.data[end : (end := end + len(piece))] = piece
                rest = stream.unconsumed_tail
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if end < size or not stream.eof:
        raise ValueError(f"it is cut short, after {end:,} of {size:,} bytes")
    return out
