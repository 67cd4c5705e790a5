"""Moving arrays of any strides and dtype to and from a payload, a block at a time."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccvnn.store.dtypes import DType
from ccvnn.store.payload import BLOCK, Bytes, Payload


def pieces(array: NDArray[Any], most: int) -> Iterator[NDArray[Any]]:
    """Yield views of up to `most` elements that cover an array in C order."""
    if array.size <= most:
        yield array
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    if rows := most // (array.size // len(array)):
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from pieces(row, most)


def as_bytes(array: NDArray[Any], dtype: DType) -> NDArray[np.uint8]:
    """Return an array's elements in C order, without a copy if they lie so already."""
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def drain(array: NDArray[Any], dtype: DType) -> Iterator[Bytes]:
    """Yield an array's elements as bytes."""
    for piece in pieces(array, 4 * BLOCK // dtype.itemsize):
        yield as_bytes(piece, dtype).data


def fill(out: NDArray[Any], payload: Payload, dtype: DType, start: int = 0) -> None:
    """Fill an array with the elements at an offset in a payload."""
    if out.flags.c_contiguous and out.dtype == dtype:
        payload.read_into(as_bytes(out, dtype), start)
        return
    for piece in pieces(out, BLOCK // dtype.itemsize):
        data = payload.read(start, start := start + piece.size * dtype.itemsize)
        piece[...] = np.frombuffer(data, dtype).reshape(piece.shape)


def fill_rows(out: NDArray[Any], payload: Payload, dtype: DType, rows: range) -> None:
    """Fill an array with chosen rows of the first axis."""
    if rows.step < 0:
        out, rows = out[::-1], rows[::-1]
    row_bytes = math.prod(out.shape[1:]) * dtype.itemsize
    batch = len(rows) if rows.step == 1 else max(1, BLOCK // (row_bytes * rows.step))
    for first in range(0, len(rows), batch):
        part, start = out[first : first + batch], rows[first] * row_bytes
        if rows.step == 1 or len(part) == 1:
            fill(part, payload, dtype, start)
        else:
            span = payload.read(start, start + ((len(part) - 1) * rows.step + 1) * row_bytes)
            part[...] = np.frombuffer(span, dtype).reshape(-1, *out.shape[1:])[:: rows.step]


def in_blocks(chunks: Iterable[Bytes]) -> Iterator[Bytes]:
    """Cut bytes afresh, into whole blocks and a last that may be short."""
    held: Bytes = b""
    for each in chunks:
        chunk = memoryview(each)
        if held:
            held, chunk = b"".join([held, chunk[: BLOCK - len(held)]]), chunk[BLOCK - len(held) :]
            if len(held) < BLOCK:
                continue
            yield held
        whole = len(chunk) - len(chunk) % BLOCK
        yield from (chunk[start : start + BLOCK] for start in range(0, whole, BLOCK))
        held = chunk[whole:]
    if held:
        yield held
