"""NumPy's .npz archives, a tensor at a time. Nothing is ever unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ccvnn.exchange.source import Source
from ccvnn.store import FormatError, Info

_FAULTS = zipfile.BadZipFile, zlib.error, TokenError, EOFError, RuntimeError, ValueError


class Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._archive.open(self._members[name]) as file:
                yield file
        except _FAULTS as error:
            raise FormatError(f"tensor {name!r} in {self._archive.filename}: {error}") from None

    def info(self, name: str) -> Info:
        member = self._members[name]
        with self._open(name) as file:
            is_first = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = header(file)
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            if math.prod(shape) * dtype.itemsize > member.file_size:
                raise ValueError(f"its data is too short for {dtype} {shape}")
        codec = "zip" if member.compress_type else None
        return Info(shape, dtype, member.compress_size, codec, checksummed=True)

    def read(self, name: str) -> NDArray[Any]:
        self.info(name)
        with self._open(name) as file:
            return npy.read_array(file, allow_pickle=False)


def write(path: Path, source: Source, names: Iterable[str], compress: bool) -> list[str]:
    """Write an archive, and return the names of the tensors that had to become float32."""
    widened = []
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    ) as out:
        for name in names:
            if "\0" in name or len(name.encode()) > 65_000:
                raise ValueError(f"an .npz archive cannot hold the name {name[:80]!r}")
            array = source.read(name)
            if array.dtype.type.__module__ == "ml_dtypes":  # .npy has no way to name these
                array = array.astype(np.float32, casting="safe")
                widened.append(name)
            with out.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)
            del array
    return widened
