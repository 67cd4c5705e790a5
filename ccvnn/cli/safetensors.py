"""safetensors files, a tensor at a time. The format's own library writes only all at once."""

import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ccvnn.cli.source import Source
from ccvnn.store import FormatError, Info, dtypes, streaming

MAX_HEADER = 100_000_000  # the format's limit
METADATA = "__metadata__"
DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
}
CODES = {name: code for code, name in DTYPES.items()}


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, length = file, int.from_bytes(file.read(8), "little")
        self._start, self._size = 8 + length, os.fstat(file.fileno()).st_size
        try:
            if length > min(MAX_HEADER, self._size - 8):
                raise ValueError
            self._entries = {**json.loads(file.read(length))}
        except (ValueError, TypeError, RecursionError):
            raise FormatError(f"{file.name} is not a safetensors file, or is cut short") from None
        self.metadata = self._entries.pop(METADATA, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def info(self, name: str) -> Info:
        match self._entries[name]:
            case {"dtype": str(code), "shape": list(shape), "data_offsets": [int(a), int(b)]} if (
                all(type(number) is int and number >= 0 for number in (*shape, a))
            ):
                if code not in DTYPES:
                    problem = f"its dtype {code!r} is unknown"
                elif b - a != math.prod(shape) * dtypes.named(DTYPES[code]).itemsize:
                    problem = f"its {b - a:,} bytes do not match its shape"
                elif self._start + b > self._size:
                    problem = "the file is cut short"
                else:
                    return Info(tuple(shape), dtypes.named(DTYPES[code]), b - a)
            case _:
                problem = "its entry in the header is malformed"
        raise FormatError(f"tensor {name!r} in {self._file.name}: {problem}")

    def read(self, name: str) -> NDArray[Any]:
        info = self.info(name)
        self._file.seek(self._start + self._entries[name]["data_offsets"][0])
        return np.frombuffer(self._file.read(info.stored_bytes), info.dtype).reshape(info.shape)


def write(path: Path, source: Source, names: Iterable[str]) -> None:
    entries: dict[str, Any] = {}
    if isinstance(source, Reader) and source.metadata:
        entries[METADATA] = source.metadata
    infos, end = {name: source.info(name) for name in source}, 0
    # With the widest elements first, each tensor is aligned for those who map the file.
    for name in sorted(infos, key=lambda name: -np.dtype(infos[name].dtype).itemsize):
        dtype, shape = np.dtype(infos[name].dtype), infos[name].shape
        if name == METADATA or dtype.name not in CODES:
            raise ValueError(f"safetensors cannot hold tensor {name!r}, of dtype {dtype}")
        offsets = [end, end := end + math.prod(shape) * dtype.itemsize]
        entries[name] = {"dtype": CODES[dtype.name], "shape": shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            file.seek(8 + len(header) + entries[name]["data_offsets"][0])
            stored = dtypes.named(DTYPES[entries[name]["dtype"]])
            file.writelines(streaming.drain(source.read(name), stored))
