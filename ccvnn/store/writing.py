"""Putting rows into a database. The caller holds a transaction."""

import itertools
import operator
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ccvnn.foreign import to_numpy
from ccvnn.store import layout, schema, streaming
from ccvnn.store.codecs import Codec
from ccvnn.store.codecs.palettes import Palettized
from ccvnn.store.database import Database
from ccvnn.store.errors import translate
from ccvnn.store.layout import Layout
from ccvnn.store.payload import BLOCK, Bytes, checksum, seed_of
from ccvnn.store.reading import Row, is_name

_PUT_ROW = "REPLACE INTO main.tensors (name, type, format, datatype, dim, data) VALUES (?,?,?,?,?,"
_PUT_PART = "INSERT INTO main.tensor_splits (name, part, data) VALUES (?, ?, zeroblob(?))"
_PUT_ENTRY = """REPLACE INTO main.ccvnn_tensors (name, version, dtype, shape, checksums)
VALUES (?, ?, ?, ?, ?)"""
_ROOM = 1024  # what ccv leaves, under SQLite's limit, for the other columns of a split row


class Content(NamedTuple):
    """What goes into a row. The chunks come to `size` bytes."""

    layout: Layout
    identifier: int
    size: int
    chunks: Iterable[Bytes]


def labels(format: str, device: int | None) -> tuple[int, int]:
    """Return the low words of the `type` and `format` columns."""
    if format not in layout.FORMATS:
        raise ValueError(f"format is {format!r}; it must be one of {', '.join(layout.FORMATS)}")
    number = layout.ANY_DEVICE if device is None else operator.index(device)
    if not 0 <= number <= layout.ANY_DEVICE:
        raise ValueError(f"device is {device}; it must be from 0 to {layout.ANY_DEVICE - 1}")
    return number << 8 | layout.CPU, layout.FORMATS[format]


def encode(name: str, value: ArrayLike, codecs: Sequence[Codec]) -> Content:
    """Encode an array with the first codec that takes it and saves space, or with none."""
    try:
        if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
            raise TypeError("its mask would be lost; store its .data and its .mask separately")
        array = to_numpy(value)
        form = layout.choose(array.dtype, array.shape)
    except (TypeError, ValueError) as error:
        raise type(error)(f"tensor {name!r}: {error}") from None
    size = form.carrier_bytes
    if codecs and array.nbytes == size and (content := _compress(array, form, codecs)):
        return content
    if array.nbytes == size <= BLOCK:
        return Content(
            form, 0, size, [array.astype(form.stored_dtype, order="C", copy=False).tobytes()]
        )
    padding = [bytes(size - array.nbytes)]
    return Content(
        form, 0, size, itertools.chain(streaming.drain(array, form.stored_dtype), padding)
    )


def _compress(array: NDArray[Any], form: Layout, codecs: Sequence[Codec]) -> Content | None:
    carrier = np.require(
        streaming.as_bytes(array, form.stored_dtype).view(form.carrier_dtype), None, "A"
    )
    carrier = carrier.reshape(form.carrier_shape)
    carrier.flags.writeable = False
    for codec in codecs:
        if (encoded := codec.encode(carrier)) is None:
            continue
        data = np.frombuffer(encoded, np.uint8).data
        if len(data) <= carrier.nbytes + 4:  # as much as s4nnc allows
            if isinstance(codec, Palettized):
                form = form.palettized(codec.bits, codec.block)
            return Content(form, codec.identifier, len(data), [data])
    return None


def copy(database: Database, row: Row) -> None:
    """Copy a row from another database without decoding it. External data comes inside."""
    with row, row.payload() as payload:
        is_plain = not row.codec and row.info().readable
        size = row.plain_size(payload.size) if is_plain else payload.size
        form = layout.parse(row.layout.datatype, row.layout.dim.ljust(48, b"\0"), *row.layout.noted)
        put(
            database,
            row.name,
            Content(form, row.identifier, size, payload.chunks(0, size)),
            row.labels,
        )


def put(database: Database, name: str, content: Content, labels: tuple[int, int]) -> None:
    """Add or replace a row, its parts and its entry."""
    _check_name(database, name)
    form, identifier, size, chunks = content
    kind = ((identifier << 32 | labels[0]) + 2**63) % 2**64 - 2**63  # SQLite's integers are signed
    seed = seed_of(identifier, form)
    limit = database.connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
    delete_parts(database, name)
    if size <= BLOCK and size + 4 * len(name) + _ROOM < limit:
        data = b"".join(chunks)
        database.run(f"{_PUT_ROW}?)", name, kind, labels[1], form.datatype, form.dim, data)
        checksums = checksum(data, seed)
    else:
        blobs = _reserve(database, (name, kind, labels[1], form.datatype, form.dim), size, limit)
        sums: list[bytes] = []

        def summed() -> Iterator[Bytes]:
            for block in streaming.in_blocks(chunks):
                sums.append(checksum(block, seed))
                yield block

        _pour(database, summed(), blobs)
        checksums = b"".join(sums) or checksum(b"", seed)
    database.run(_PUT_ENTRY, name, schema.VERSION, *form.noted, checksums)
    _check_name_kept(database, name)


def delete_parts(database: Database, name: str) -> None:
    if "tensor_splits" in database.present:
        database.run("DELETE FROM main.tensor_splits WHERE name = ?", name)


def _check_name(database: Database, name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a str, not {type(name).__name__} {name!r}")
    if not is_name(name):
        raise ValueError(f"a tensor's name must be Unicode text without NUL, unlike {name!r}")


def _check_name_kept(database: Database, name: str) -> None:
    """Files from before June 2020 turn "007" into 7, which may be another tensor's name."""
    if name.lstrip()[:1] in "0123456789+-.":
        query = "SELECT CAST(name AS TEXT) FROM main.tensors WHERE name = ?"
        if (kept := database.run(query, name)[0][0]) != name:
            raise ValueError(
                f"{database.label} has ccv's old layout, which would turn the name {name!r} into"
                f" {kept!r}. `ccvnn convert` makes a copy in the current layout."
            )


def _reserve(
    database: Database, columns: tuple[str, int, int, int, bytes], size: int, limit: int
) -> list[tuple[str, int]]:
    """Insert a row of zeros, split if SQLite refuses it whole. Return its tables and rowids."""
    name, kind, form, datatype, dim = columns

    def insert(table: str, sql: str, *values: object) -> tuple[str, int]:
        database.run(sql, *values)
        return table, database.run("SELECT last_insert_rowid()")[0][0]

    put_row = f"{_PUT_ROW}zeroblob(?))"
    if size <= limit:
        try:
            return [insert("tensors", put_row, *columns, size)]
        except ValueError as error:
            if not isinstance(error.__cause__, sqlite3.DataError):
                raise
    chunk = limit - _ROOM if limit > 2 * _ROOM else limit // 2
    chunk = min(chunk, limit - len(name.encode()) - 100)  # ccv would fail with so long a name
    if chunk <= 0:
        raise ValueError(f"a name of {len(name):,} characters leaves no room for the tensor")
    database.run(schema.SPLITS)
    database.present.add("tensor_splits")
    chunk = min(chunk, size - 1)
    blobs = [insert("tensors", put_row, name, kind, form | layout.SPLIT, datatype, dim, chunk)]
    for part, start in enumerate(range(chunk, size, chunk)):
        blobs.append(insert("tensor_splits", _PUT_PART, name, part, min(chunk, size - start)))
    return blobs


def _pour(database: Database, blocks: Iterator[Bytes], blobs: list[tuple[str, int]]) -> None:
    rest = memoryview(b"")
    try:
        for table, rowid in blobs:
            with database.connection.blobopen(table, "data", rowid) as blob:
                while room := len(blob) - blob.tell():
                    rest = rest or memoryview(next(blocks))
                    blob.write(rest[:room])
                    rest = rest[room:]
    except sqlite3.Error as error:
        raise translate(error, database.label) from error
