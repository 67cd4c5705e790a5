"""Rows whose data is a pointer into a side file or a trailer, as s4nnc writes them."""

import errno
import io
import math
import struct
from pathlib import Path

from ccvnn.store import codecs, connecting
from ccvnn.store.codecs import EXTERNAL
from ccvnn.store.codecs.palettes import Palette
from ccvnn.store.database import Database
from ccvnn.store.errors import FormatError
from ccvnn.store.layout import Layout
from ccvnn.store.payload import Segment

POINTER = struct.Struct("<QQ")  # offset, length
PALETTE_POINTER = struct.Struct("<I4xQQ")  # block length, offset, length


def is_pointer(identifier: int, data: bytes | None, layout: Layout) -> bool:
    """Say whether a row's data is a pointer. `data` is None if it is too long to be one."""
    size = None if data is None else len(data)
    if identifier == codecs.EZM7.identifier and data and size == POINTER.size:
        # s4nnc forgets to set the bit for these.
        deflated = int.from_bytes(data[:4], "little", signed=True)
        return not (deflated > 0 and 4 + deflated + math.prod(layout.carrier_shape) == size)
    # ccv gives the bit no meaning, so somebody's own codec may have it.
    if not identifier & EXTERNAL or codecs.is_known(identifier):
        return False
    return codecs.is_known(identifier & ~EXTERNAL) or size == POINTER.size


def follow(pointer: bytes | None, identifier: int, layout: Layout) -> tuple[bytes, int, int]:
    """Return the head that the payload lacks, and the offset and length of the rest."""
    codec = codecs.for_row(identifier, layout)
    if isinstance(codec, Palette) and pointer and len(pointer) == PALETTE_POINTER.size:
        block, offset, length = PALETTE_POINTER.unpack(pointer)
        block = codec.true_block(block, length, layout.carrier_shape, layout.carrier_dtype)
        return block.to_bytes(4, "little"), offset, length
    if not isinstance(codec, Palette) and pointer and len(pointer) == POINTER.size:
        offset, length = POINTER.unpack(pointer)
        return b"", offset, length
    raise FormatError("its pointer to external data has the wrong size")


def segments(database: Database, name: str, head: bytes, offset: int, length: int) -> list[Segment]:
    if not database.path:
        raise FormatError("its data is in a side file, which a database in memory cannot have")
    start = database.trailer()
    path = database.path if start else _side_file(database.path, name)
    database.check_external(path)
    start, size = (start or 0) + offset, path.stat().st_size
    if start + length > size:
        raise FormatError(
            f"it points to bytes {start:,} to {start + length:,} of {path}, which has only"
            f" {size:,}: that file is cut short, or belongs to another"
        )
    return [
        Segment(lambda: io.BytesIO(head), len(head)),
        Segment(lambda: _ExternalFile(path, database), length, start),
    ]


class _ExternalFile(io.FileIO):
    """A file whose bytes have no checksums, so that only its stamp shows it to be another."""

    def __init__(self, path: Path, database: Database) -> None:
        super().__init__(path)
        self._path, self._database = path, database

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._database.check_external(self._path)
        return data


def _side_file(path: Path, name: str) -> Path:
    candidates = connecting.side_files(path)
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(
        errno.ENOENT,
        f"Tensor {name!r} is in a side file. Fetch {candidates[0].name} from where {path.name}"
        " came from, and put it at",
        str(candidates[0]),
    )
