"""safetensors files, a tensor at a time. The format's own library writes only all at once."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from ccvnn.exchange.source import Source
from ccvnn.store import FormatError, Info, dtypes, streaming

MAX_HEADER = 100_000_000  # the format's limit
CACHE_LINE = 64
METADATA = "__metadata__"
DTYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "C64": "complex64",
}
CODES = {name: code for code, name in DTYPES.items()}


class Reader:
    """The tensors of a file, whose bytes `fetch(start, length)` gives."""

    def __init__(self, fetch: Callable[[int, int], Any], size: int, label: str) -> None:
        self.label, length = label, int.from_bytes(fetch(0, 8), "little")
        self._fetch, self._start, self._size = fetch, 8 + length, size
        try:
            if length > min(MAX_HEADER, size - 8):
                raise ValueError
            self._entries = {**json.loads(bytes(fetch(8, length)))}
        except (ValueError, TypeError, RecursionError):
            raise FormatError(f"{label} is not a safetensors file, or is cut short") from None
        self.metadata = self._entries.pop(METADATA, None)

    @classmethod
    def of_file(cls, file: BinaryIO) -> Self:
        """Read each tensor when it is asked for."""

        def fetch(start: int, length: int) -> bytes:
            file.seek(start)
            return file.read(length)

        return cls(fetch, os.fstat(file.fileno()).st_size, os.fsdecode(file.name))

    @classmethod
    def of_buffer(cls, buffer: Any, label: str) -> Self:
        """Give read-only views of a buffer, which keep it alive."""
        view = memoryview(buffer).cast("B").toreadonly()
        return cls(lambda start, length: view[start : start + length], len(view), label)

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
        raise FormatError(f"tensor {name!r} in {self.label}: {problem}")

    def read(self, name: str) -> NDArray[Any]:
        info = self.info(name)
        data = self._fetch(self._start + self._entries[name]["data_offsets"][0], info.stored_bytes)
        try:
            return np.frombuffer(data, info.dtype).reshape(info.shape)
        except ValueError as error:  # a shape that NumPy cannot hold
            raise FormatError(f"tensor {name!r} in {self.label}: {error}") from None


def write(path: Path, source: Source, names: Iterable[str], metadata: Any = None) -> None:
    """Write all of a source's tensors, reading them in the order of `names`."""
    entries: dict[str, Any] = {METADATA: metadata} if metadata else {}
    infos, end = {name: source.info(name) for name in source}, 0

    def alignment(name: str) -> int:
        info = infos[name]
        return math.gcd(math.prod(info.shape) * np.dtype(info.dtype).itemsize, CACHE_LINE)

    # The format allows no gaps. With the roundest sizes first, each tensor is aligned all the same.
    for name in sorted(infos, key=alignment, reverse=True):
        dtype, shape = np.dtype(infos[name].dtype), infos[name].shape
        if name == METADATA or dtype.name not in CODES:
            raise ValueError(f"safetensors cannot hold tensor {name!r}, of dtype {dtype}")
        offsets = [end, end := end + math.prod(shape) * dtype.itemsize]
        entries[name] = {"dtype": CODES[dtype.name], "shape": shape, "data_offsets": offsets}
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % CACHE_LINE)
    if len(header) > MAX_HEADER:
        raise ValueError(f"a safetensors header cannot be longer than {MAX_HEADER:,} bytes")
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            file.seek(8 + len(header) + entries[name]["data_offsets"][0])
            stored = dtypes.named(DTYPES[entries[name]["dtype"]])
            array = source.read(name)
            if array.flags.c_contiguous and array.dtype == stored:
                # One write leaves large pages in the cache, which are quicker to map.
                file.write(streaming.as_bytes(array, stored).data)
            else:
                file.writelines(streaming.drain(array, stored))
            del array
