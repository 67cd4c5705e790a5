"""A tensor file as a mapping from names to arrays."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

DTYPES = {0x1000: "u1", 0x2000: "i4", 0x4000: "f4", 0x8000: "i8", 0x10000: "f8", 0x20000: "f2"}
CODES = {np.dtype(dtype): code for code, dtype in DTYPES.items()}


class Store(MutableMapping[str, NDArray[Any]]):
    """The tensors in a file. Mode "r" reads, and "a" also creates and updates."""

    def __init__(self, path: str | os.PathLike[str], mode: str = "r") -> None:
        uri = f"{Path(path).absolute().as_uri()}?mode={'rwc' if mode == 'a' else 'ro'}"
        self._db = sqlite3.connect(uri, uri=True, isolation_level=None)
        if mode == "a":
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS tensors (name TEXT, type INTEGER, format INTEGER,"
                " datatype INTEGER, dim BLOB, data BLOB, PRIMARY KEY (name))"
            )

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Make the writes in a block happen all together or not at all."""
        with self._db:
            self._db.execute("BEGIN")
            yield self

    def write(self, name: str, array: ArrayLike, *, device: int | None = None) -> None:
        """Add or replace a tensor. `device` is a label: ccv's checkpoints have 0."""
        x = np.asarray(array)
        dim = np.array(x.shape + (0,) * (12 - x.ndim), "<i4").tobytes()
        where = (0xFFF if device is None else device) << 8 | 1
        row = name, where, 2, CODES[x.dtype], dim, x.tobytes()
        self._db.execute("REPLACE INTO tensors VALUES (?, ?, ?, ?, ?, ?)", row)

    def __getitem__(self, name: str) -> NDArray[Any]:
        query = "SELECT datatype, dim, data FROM tensors WHERE name = ?"
        for code, dim, data in self._db.execute(query, (name,)):
            shape = np.trim_zeros(np.frombuffer(dim, "<i4"))
            return np.frombuffer(data, DTYPES[code]).reshape(shape).copy()
        raise KeyError(name)

    def __setitem__(self, name: str, array: ArrayLike) -> None:
        self.write(name, array)

    def __delitem__(self, name: str) -> None:
        if not self._db.execute("DELETE FROM tensors WHERE name = ?", (name,)).rowcount:
            raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter([name for (name,) in self._db.execute("SELECT name FROM tensors")])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._db.close()


def save(path: str | os.PathLike[str], tensors: Mapping[str, ArrayLike]) -> None:
    """Add or replace tensors in a file, all or nothing."""
    with Store(path, "a") as store, store.transaction():
        store.update({name: np.asarray(array) for name, array in tensors.items()})


def load(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Return every tensor in a file."""
    with Store(path) as store:
        return dict(store)
