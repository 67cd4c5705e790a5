"""Rows as a file has them: each checked, then turned into an array."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ccvnn.store import codecs, external, layout, schema, streaming
from ccvnn.store.database import Database
from ccvnn.store.dtypes import DType
from ccvnn.store.errors import FormatError, UnsupportedError, translate
from ccvnn.store.payload import BLOCK, Payload, Segment, checksum, seed_of, wrong_checksum

# Data no longer than a given size comes with its row. The rest is not touched.
_SIZE = "CASE typeof(data) WHEN 'blob' THEN length(data) END"
_ROW = f"""SELECT t.rowid, CAST(t.name AS TEXT), type, format, datatype, dim,
{_SIZE}, CASE WHEN {_SIZE} <= ? THEN data END"""
_SELECT = {
    False: f"{_ROW}, NULL, NULL, NULL, NULL, NULL FROM main.tensors AS t",
    True: f"""{_ROW}, e.name NOT NULL, version, dtype, shape, checksums FROM main.tensors AS t
    LEFT JOIN main.ccvnn_tensors AS e ON e.name = CAST(t.name AS TEXT)""",
}
_PARTS = f"SELECT part, rowid, {_SIZE} FROM main.tensor_splits WHERE name = ? ORDER BY part"


@dataclass(frozen=True)
class Info:
    """What is known of a tensor without reading its data.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype or None
        None if the file names a type that is unknown here.
    stored_bytes : int
        The size of the data as it is kept, in the file or outside it.
    codec : str or None
        None for a plain row.
    readable : bool
        False if the codec or the dtype is missing. Such a row can still be copied.
    checksummed : bool
        Whether reading verifies the data.
    external : bool
        Whether the data lies in a side file or a trailer.
    format : str or None
    device : int or None
        ccv's labels, as `Store.write` takes them.
    """

    shape: tuple[int, ...]
    dtype: DType | None
    stored_bytes: int
    codec: str | None = None
    readable: bool = True
    checksummed: bool = False
    external: bool = False
    format: str | None = "NHWC"
    device: int | None = None


def find(database: Database, name: str, inline: int = BLOCK) -> "Row":
    if "tensors" in database.present and is_name(name):
        for record in _select(database, inline, "WHERE t.name = ?", name):
            return Row(database, record)
    raise KeyError(name)


def every_row(database: Database) -> Iterator["Row"]:
    first = -(2**63)
    while "tensors" in database.present:
        batch = _select(database, BLOCK, "WHERE t.rowid >= ? ORDER BY t.rowid LIMIT 16", first)
        yield from (Row(database, record) for record in batch)
        if len(batch) < 16 or batch[-1][0] == 2**63 - 1:
            return
        if batch[-1][0] < first:
            raise FormatError(f"{database.label} is damaged: its rows are out of order")
        first = batch[-1][0] + 1


def is_name(name: object) -> bool:
    """Say whether a row could have this name: any Unicode text without NUL."""
    with suppress(UnicodeEncodeError):
        return isinstance(name, str) and b"\0" not in name.encode()
    return False


def _select(database: Database, inline: int, clause: str, key: object) -> list[Any]:
    return database.run(f"{_SELECT[database.present >= schema.GUARDED]} {clause}", inline, key)


class Row:
    """One row, for the length of a transaction. As a context, it puts its name on errors."""

    def __init__(self, database: Database, record: tuple[Any, ...]) -> None:
        self._database = database
        self._rowid, self.name, kind, form, datatype, dim, self._size, self._data = record[:8]
        has_entry, version, dtype, shape, self._checksums = record[8:]
        with self:
            if not (type(kind) is type(form) is type(self._size) is int and self.name is not None):
                raise FormatError("its name, type, format or data is missing or of the wrong kind")
            if has_entry and version != schema.VERSION:
                raise UnsupportedError(
                    f"it is in format version {version!r}, and this release reads version"
                    f" {schema.VERSION}: upgrade ccvnn"
                )
            if has_entry and not isinstance(self._checksums, bytes):
                raise FormatError("its checksums are missing")
            self.layout = layout.parse(datatype, dim, dtype, shape)
        self.labels = kind & 0xFFFFFFFF, form & 0xFFFFFFFF
        self._is_split = bool(form & layout.SPLIT)
        self.identifier = kind >> 32 & 0xFFFFFFFF
        self._is_external = bool(self.identifier) and external.is_pointer(
            self.identifier, None if self._is_split else self._data, self.layout
        )
        if self._is_external:
            self.identifier &= ~codecs.EXTERNAL
        self.codec = codecs.for_row(self.identifier, self.layout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, sqlite3.Error):
            error = translate(error, self._database.label)
            if not isinstance(error, FormatError):
                raise error
        if isinstance(error, FormatError):
            raise type(error)(f"tensor {self.name!r} in {self._database.label}: {error}") from None

    def info(self) -> Info:
        dtype = None
        with suppress(UnsupportedError):
            dtype = self.layout.dtype
        if self._is_external:
            size = external.follow(self._data, self.identifier, self.layout)[2]
        else:
            size = sum(segment.size for segment in self._segments())
        device = self.labels[0] >> 8 & layout.ANY_DEVICE
        return Info(
            self.layout.shape,
            dtype,
            size,
            codec=self.codec.name if self.codec else None,
            readable=dtype is not None and not isinstance(self.codec, codecs.Missing),
            checksummed=self._checksums is not None,
            external=self._is_external,
            format=next((k for k, code in layout.FORMATS.items() if code == self.labels[1]), None),
            device=None if device == layout.ANY_DEVICE else device,
        )

    def payload(self) -> Payload:
        return Payload(self._segments(), self._checksums, seed_of(self.identifier, self.layout))

    def _segments(self) -> list[Segment]:
        database = self._database
        if self._is_external:
            pointer = external.follow(self._data, self.identifier, self.layout)
            return external.segments(database, self.name, *pointer)
        blob = partial(database.connection.blobopen, readonly=True)
        if self._data is None:
            segments = [Segment(partial(blob, "tensors", "data", self._rowid), self._size)]
        else:
            segments = [Segment(partial(io.BytesIO, self._data), self._size)]
        if self._is_split:
            parts = database.run(_PARTS, self.name) if "tensor_splits" in database.present else []
            for expected, (part, rowid, size) in enumerate(parts or [(None, None, None)]):
                if part != expected or size is None:
                    raise FormatError(f"it is split, and part {expected} is missing")
                segments.append(Segment(partial(blob, "tensor_splits", "data", rowid), size))
        return segments

    def plain_size(self, size: int) -> int:
        """Return how much of a plain row's data counts. Old files pad it."""
        if size < (needed := self.layout.carrier_bytes):
            raise FormatError(
                f"its data is too short: {size:,} bytes, where {self.layout.carrier_dtype}"
                f" {self.layout.carrier_shape} needs {needed:,}"
            )
        return needed

    def array(self) -> NDArray[Any]:
        """Return the whole tensor."""
        if self.codec or self._is_external or self._is_split or self._data is None:
            return self.read(None, None, None)
        # A small plain row is at hand already, and a file may have very many.
        data, form = self._data, self.layout
        self.plain_size(len(data))
        if self._checksums not in (None, checksum(data, seed_of(0, form))):
            raise wrong_checksum(0, len(data))
        return self._view(data).astype(form.dtype)

    def read(
        self, dtype: DType | None, out: NDArray[Any] | None, rows: slice | None
    ) -> NDArray[Any]:
        form = self.layout
        if isinstance(self.codec, codecs.Missing):
            raise self.codec.refusal()
        shape, chosen = form.shape, None
        if rows is not None:
            if not shape:
                raise IndexError(f"tensor {self.name!r} has no axes, and so no rows to choose")
            chosen = range(shape[0])[rows]
        with self.payload() as payload:
            if not self.codec:
                self.plain_size(payload.size)
            is_empty = not form.nbytes
            shape = shape if chosen is None else (len(chosen), *shape[1:])
            if out is not None:
                self._check_out(out, shape, cast=dtype is not None)
            dtype = form.dtype if dtype is None else dtype
            if self.codec:
                whole = self._view(streaming.as_bytes(self._decode(payload), form.carrier_dtype))
                values = whole if rows is None else whole[rows]
                if out is None:
                    return values.astype(dtype, copy=rows is not None or not whole.flags.writeable)
                out[...] = values
                return out
            out = np.empty(shape, dtype) if out is None else out
            if is_empty:
                payload.read(0, 0)  # the first checksum vouches for the shape
            elif chosen is None:
                streaming.fill(out, payload, form.stored_dtype)
            elif chosen:
                streaming.fill_rows(out, payload, form.stored_dtype, chosen)
            return out

    def _view(self, data: Any) -> NDArray[Any]:
        form = self.layout
        count = form.nbytes // form.dtype.itemsize
        return np.frombuffer(data, form.stored_dtype, count).reshape(form.shape)

    def _decode(self, payload: Payload) -> NDArray[Any]:
        assert self.codec
        shape, dtype = self.layout.carrier_shape, self.layout.carrier_dtype
        try:
            values = self.codec.decode(payload.whole(), shape, dtype)
        except FormatError:
            raise
        except ValueError as error:
            raise FormatError(f"bad {self.codec.name} data: {error}") from error
        if (values.shape, values.dtype) != (shape, dtype):
            raise FormatError(
                f"codec {self.codec.name} gave {values.dtype} {values.shape}, not {dtype} {shape}"
            )
        return values

    def _check_out(self, out: NDArray[Any], shape: tuple[int, ...], cast: bool) -> None:
        dtype = self.layout.dtype
        if out.shape != shape:
            raise ValueError(f"tensor {self.name!r} gives shape {shape}, but out has {out.shape}")
        # Types from ml_dtypes have no kind of their own, but most widen safely to float32.
        like = np.float32 if dtype.kind == "V" and not np.can_cast(dtype, np.int8) else dtype
        rule: Any = "safe" if out.dtype.kind in "iu" else "same_kind"  # integers would wrap
        if not (cast or dtype == out.dtype or np.can_cast(like, out.dtype, rule)):
            raise TypeError(
                f"tensor {self.name!r} is {dtype}, which out's {out.dtype} cannot hold."
                " Pass that dtype as well, to convert all the same."
            )
