"""A tensor file as a mapping from names to arrays."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ccvnn.store import codecs, dtypes, external, reading, schema, writing
from ccvnn.store.database import Database, Source
from ccvnn.store.errors import FormatError
from ccvnn.store.reading import Info


class Store(MutableMapping[str, NDArray[Any]]):
    """The tensors in a file, as a mapping from names to arrays, in the order of writing.

    Each change is atomic, and on disk when it returns; `transaction` groups changes. Arrays that
    are read are the caller's own, so changing one does not change the file. As a context manager,
    a store closes at the end of the block.

    Parameters
    ----------
    source : path or sqlite3.Connection
        A connection stays the caller's: it is never closed, and writes made inside the caller's
        transaction become part of it.
    mode : {"r", "a"}
        "r" reads, and changes nothing on disk. "a" also creates and updates. No file is created
        under the suffix of another format, such as .npz.
    timeout : float
        Seconds that opening, or one transaction, may wait in all for other readers and writers,
        before raising `TimeoutError`.

    Examples
    --------
    >>> import sqlite3
    >>> connection = sqlite3.connect(":memory:")
    >>> store = Store(connection, "a")
    >>> store["grid"] = np.arange(6.0).reshape(3, 2)
    >>> store.info("grid").shape
    (3, 2)
    >>> store.read("grid", "float32", rows=slice(1, None))
    array([[2., 3.],
           [4., 5.]], dtype=float32)
    >>> connection.close()
    """

    def __init__(self, source: Source, mode: str = "r", *, timeout: float = 600.0) -> None:
        if mode not in ("r", "a"):
            raise ValueError(f"mode is {mode!r}; it must be 'r' to read, or 'a' to write as well")
        if timeout is None or not timeout >= 0:
            raise ValueError(f"timeout is {timeout!r}; it must be a number of seconds, or math.inf")
        self._database = Database(source, mode == "a", timeout)

    def read(
        self,
        name: str,
        dtype: DTypeLike | None = None,
        out: NDArray[Any] | None = None,
        *,
        rows: slice | None = None,
    ) -> NDArray[Any]:
        """Return a tensor, verified if it has checksums.

        Parameters
        ----------
        name : str
        dtype : dtype, optional
            Convert as `astype` does, a block at a time.
        out : ndarray, optional
            An array of the result's shape to fill and return. It may have any strides, and
            a wider dtype, or any float's for a float row. If the row proves to be damaged, part
            of it may have been filled.
        rows : slice, optional
            Read this part of the first axis. The rest of a plain row is not touched.
        """
        wanted = None if dtype is None else np.dtype(dtype)
        if wanted is not None:
            dtypes.name_of(wanted)
        if not isinstance(rows, slice | None):
            raise TypeError(f"rows must be a slice, not {type(rows).__name__}")
        if out is not None:
            if not isinstance(out, np.ndarray):
                raise TypeError(f"out must be an array, not {type(out).__name__}")
            dtypes.name_of(out.dtype)
            if not out.flags.writeable:
                raise ValueError("out is read-only")
            if wanted is not None and wanted != out.dtype:
                raise TypeError(f"dtype is {wanted}, but out is {out.dtype}")
        with self._database.transaction(write=False), reading.find(self._database, name) as row:
            if wanted is None and out is None and rows is None:
                return row.array()
            values = row.read(wanted, None if out is None else out.view(np.ndarray), rows)
            return values if out is None else out

    def info(self, name: str) -> Info:
        """Return a tensor's shape, dtype, codec and size, without reading its data."""
        with self._database.transaction(write=False), self._header(name) as row:
            return row.info()

    def read_encoded(self, name: str) -> memoryview:
        """Return a tensor's bytes as its codec left them, even if that codec is missing."""
        with (
            self._database.transaction(write=False),
            self._header(name) as row,
            row.payload() as payload,
        ):
            return payload.whole()

    def write(
        self,
        name: str,
        array: ArrayLike,
        codec: str | None = None,
        *,
        format: str = "NHWC",
        device: int | None = None,
    ) -> None:
        """Add or replace a tensor.

        Parameters
        ----------
        name : str
            Any text without NUL.
        array : array_like
            Numbers or booleans, of any dtype, shape and strides.
        codec : str, optional
            Such as "zip" or "q6p", or several to try in turn: "q8p+ezm7". An array that none of
            them takes, or makes smaller, is stored plain.
        format : {"NHWC", "NCHW", "CHWN"}
        device : int, optional
            Labels for ccv, which change no data. Its own checkpoints have device 0.
        """
        self._write({name: array}, codec, writing.labels(format, device))

    def _write(
        self, tensors: Mapping[str, ArrayLike], codec: str | None, labels: tuple[int, int]
    ) -> None:
        chain = codecs.chain(codec)
        with self._database.transaction(write=True):
            self._database.create_tables()
            for name, array in tensors.items():
                writing.put(self._database, name, writing.encode(name, array, chain), labels)

    def copy_from(self, source: "Store", name: str) -> None:
        """Copy a row from another store as it is, even if its codec is missing."""
        if source._database.is_same_file(self._database):
            raise ValueError(f"tensor {name!r} cannot be copied onto itself")
        with source._database.transaction(write=False), self._database.transaction(write=True):
            self._database.create_tables()
            writing.copy(self._database, source._header(name))

    def _copy_models_from(self, source: "Store") -> None:
        """Copy the descriptions of models, within a transaction on both stores."""
        if "ccvnn_models" in source.other_tables():
            self._database.run(schema.MODELS)
            for row in source._database.run("SELECT name, description FROM main.ccvnn_models"):
                self._database.run("REPLACE INTO main.ccvnn_models VALUES (?, ?)", *row)

    def check(self) -> None:
        """Raise `FormatError` if the database's own structure is damaged. Reading checks rows."""
        with self._database.transaction(write=False):
            (verdict,), *_ = self._database.run("PRAGMA main.integrity_check(1)")
        if verdict != "ok":
            raise FormatError(f"{self._database.label} is damaged: {verdict.splitlines()[-1]}")

    def other_tables(self) -> list[str]:
        """Return the names of the database's tables that are not about tensors."""
        with self._database.transaction(write=False):
            return self._database.other_tables()

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Keep all the changes made in a block, or none if it raises. Blocks nest.

        Nobody else changes the file during the block, so its reads agree with each other, in
        mode "r" as well.
        """
        with self._database.transaction(self._database.writable):
            yield self

    def close(self) -> None:
        """Let go of the file."""
        self._database.close()

    def _header(self, name: str) -> reading.Row:
        return reading.find(self._database, name, inline=external.PALETTE_POINTER.size)

    def _query(self, sql: str, *values: object) -> list[Any]:
        with self._database.transaction(write=False):
            present = "tensors" in self._database.present
            return [x for (x,) in self._database.run(sql, *values)] if present else []

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.read(name)

    def __setitem__(self, name: str, array: ArrayLike) -> None:
        self.write(name, array)

    def __delitem__(self, name: str) -> None:
        with self._database.transaction(write=True):
            if name not in self:
                raise KeyError(name)
            writing.delete_parts(self._database, name)
            self._database.run("DELETE FROM main.tensors WHERE name = ?", name)

    def __contains__(self, name: object) -> bool:
        query = "SELECT 1 FROM main.tensors WHERE name = ?"
        return reading.is_name(name) and bool(self._query(query, name))

    def __iter__(self) -> Iterator[str]:
        # The plus makes SQLite sort the index of names, and not walk through the data.
        names = self._query("SELECT CAST(name AS TEXT) FROM main.tensors ORDER BY +rowid")
        if None in names:
            raise FormatError(f"{self._database.label} has a row with no name")
        return iter(names)

    def __len__(self) -> int:
        return sum(self._query("SELECT count(*) FROM main.tensors"))

    def update(self, other: Any = (), /, **more: ArrayLike) -> None:
        """Add or replace tensors, all or nothing."""
        with self._database.transaction(write=True):
            for tensors in (other if isinstance(other, Mapping) else dict(other), more):
                self._write(tensors, None, writing.labels("NHWC", None))

    def clear(self) -> None:
        """Delete every tensor, all or nothing."""
        with self._database.transaction(write=True):
            for name in self:
                del self[name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Store({self._database.label!r}, {'a' if self._database.writable else 'r'!r})"

    __eq__ = object.__eq__  # and not Mapping's, which would read every tensor
    __hash__ = object.__hash__


def save(path: Source, tensors: Mapping[str, ArrayLike], codec: str | None = None) -> None:
    """Add or replace tensors in a file, all or nothing. Its other tensors stay.

    Parameters
    ----------
    path : path or sqlite3.Connection
        The file is created if need be.
    tensors : mapping from str to array_like
        Numbers or booleans, of any dtype, shape and strides.
    codec : str, optional
        See `Store.write`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f"{folder}/run.ckpt", {"counts": np.arange(3, dtype="int16")})
    ...     load(f"{folder}/run.ckpt")
    {'counts': array([0, 1, 2], dtype=int16)}
    """
    if not isinstance(tensors, Mapping):
        raise TypeError(f"save takes a dict from names to arrays, not {type(tensors).__name__}")
    codecs.chain(codec)
    with Store(path, "a") as store:
        store._write(tensors, codec, writing.labels("NHWC", None))


def load(path: Source) -> dict[str, NDArray[Any]]:
    """Return every tensor in a file, as they all stood at one moment."""
    tensors = {}
    with Store(path) as store, store.transaction():
        for row in reading.every_row(store._database):
            with row:
                tensors[row.name] = row.array()
    return tensors
