"""A row's stored bytes, wherever they lie, read in blocks that are checked as they come."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from ccvnn.store import _pages
from ccvnn.store.errors import FormatError
from ccvnn.store.layout import Layout

BLOCK = 2**18  # the bytes that one checksum covers: part of the file format

Bytes = bytes | memoryview


def seed_of(identifier: int, layout: Layout) -> int:
    """Return the seed of a row's checksums, through which they cover its meaning as well."""
    return xxh3_64_intdigest(layout.description, identifier)


checksum = xxh3_64_digest


class Segment(NamedTuple):
    """A run of bytes in a blob or a file. `open` gives an object that seeks, reads and closes."""

    open: Callable[[], Any]
    size: int
    start: int = 0


class Payload:
    """Segments, joined. One at a time is open."""

    def __init__(self, segments: list[Segment], checksums: bytes | None, seed: int) -> None:
        self.size = sum(segment.size for segment in segments)
        if checksums is not None and len(checksums) != 8 * max(1, -(-self.size // BLOCK)):
            raise FormatError(f"its {self.size:,} bytes are not as many as its checksums cover")
        self._segments, self._checksums, self._seed = segments, checksums, seed
        self._at = self._begin = 0  # the current segment, and where it begins
        self._file: Any = None
        self._last = -1, b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def chunks(self, start: int, stop: int) -> Iterator[memoryview]:
        """Yield a range of the bytes, cut at the blocks' edges. Ranges must come in order."""
        for index in range(start // BLOCK, max(1, -(-stop // BLOCK))):
            first = index * BLOCK
            yield memoryview(self._block(index))[max(start - first, 0) : stop - first]

    def read(self, start: int, stop: int) -> Bytes:
        """Return a short range of the bytes."""
        chunks = list(self.chunks(start, stop))
        return chunks[0] if len(chunks) == 1 else b"".join(chunks)

    def whole(self) -> memoryview:
        data = np.empty(self.size, np.uint8)
        self.read_into(data, 0)
        return data.data.toreadonly()

    def read_into(self, out: NDArray[np.uint8], start: int) -> None:
        view, end = out.data, 0
        for chunk in self.chunks(start, start + out.size):
            part = view[end : (end := end + len(chunk))]
            _pages.populate(part)
            part[:] = chunk

    def _block(self, index: int) -> bytes:
        if self._last[0] != index:
            data = self._fetch(index * BLOCK, min((index + 1) * BLOCK, self.size))
            expected = self._checksums and self._checksums[8 * index : 8 * index + 8]
            if expected and checksum(data, self._seed) != expected:
                raise wrong_checksum(index * BLOCK, len(data))
            self._last = index, data
        return self._last[1]

    def _fetch(self, start: int, stop: int) -> bytes:
        pieces = []
        while start < stop:
            segment = self._segments[self._at]
            end = self._begin + segment.size
            if start >= end:
                self._close()
                self._at, self._begin = self._at + 1, end
                continue
            if self._file is None:
                self._file = segment.open()
            self._file.seek(segment.start + start - self._begin)
            pieces.append(piece := self._file.read(min(stop, end) - start))
            if not piece:
                raise FormatError("its data was cut short while it was being read")
            start += len(piece)
        return b"".join(pieces)


def wrong_checksum(start: int, size: int) -> FormatError:
    return FormatError(f"it is damaged: wrong checksum for bytes {start:,} to {start + size:,}")
