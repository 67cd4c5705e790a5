"""Getting at a bundle's bytes.

A file is read, never mapped. Whoever wrote into a mapped file, as `cp` does, would change the
weights after they were checked, or end the process with SIGBUS.
"""

import os
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ccvnn.exchange.bundles.container import Contents, Manifest, in_pieces
from ccvnn.exchange.safetensors import Reader
from ccvnn.store import FormatError
from ccvnn.store.identify import kind_of_file
from ccvnn.store.stamps import changed_while_read, open_unchanging

HUGE_PAGE = 2 << 20
PIECE = 2 * HUGE_PAGE  # bytes that a thread reads at once
HEAD = 512  # bytes that tell what a file is


def contents_of(source: Any, *, check: bool) -> Contents:
    """Return what is in a file, or in a buffer, which is borrowed."""
    if isinstance(source, str | os.PathLike):
        with open_unchanging(source) as file:
            manifest = manifest_of(file)  # first, since another kind of file may be huge
            data = _read(file)
        return Contents(manifest, Reader.of_buffer(data, manifest.label), check=check)
    try:
        reader = Reader.of_buffer(source, "the buffer")
    except TypeError:
        kind = type(source).__name__
        raise TypeError(f"a bundle opens a path or a contiguous buffer, not a {kind}") from None
    except FormatError:
        raise _refusal("the buffer", bytes(memoryview(source).cast("B")[:HEAD])) from None
    return Contents(Manifest(reader), reader, check=check)


def manifest_of(file: BinaryIO) -> Manifest:
    """Return what a file says of itself, without reading its weights."""
    try:
        reader = Reader.of_file(file)
    except FormatError:
        raise _refusal(file.name, os.pread(file.fileno(), HEAD, 0)) from None
    return Manifest(reader)


def _refusal(label: str, head: bytes) -> FormatError:
    other = kind_of_file(head)
    if other and not other.startswith(("a bundle", "a safetensors")):
        return FormatError(f"{label} is not a bundle: it is {other}")
    return FormatError(f"{label} is not a bundle, or is damaged or cut short")


def _read(file: BinaryIO) -> NDArray[np.uint8]:
    """Return a file's bytes. Large ones start on a huge page, so that threads share no page."""
    size = os.fstat(file.fileno()).st_size
    alignment = HUGE_PAGE if size >= PIECE else 64
    memory = np.empty(size + alignment, np.uint8)
    data = memory[-memory.ctypes.data % alignment :][:size]

    def read_piece(start: int) -> None:
        stop = min(start + PIECE, size)
        while start < stop:
            count = os.preadv(file.fileno(), [data[start:stop].data], start)
            if not count:
                raise changed_while_read(file.name)
            start += count

    in_pieces(read_piece, range(0, size, PIECE), size)
    return data
