"""How a manifest and a pool of weights lie in a safetensors file, and their checksums."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from ccvnn.cpu import threads
from ccvnn.exchange import safetensors
from ccvnn.exchange.bundles.fields import DTYPES
from ccvnn.graph import Spec
from ccvnn.store import FormatError, Info, UnsupportedError
from ccvnn.trace import Variable

THREADED_BYTES = 16 << 20  # reading or hashing less would not repay starting threads
VERSION = "1"
VERSION_KEY, NAME_KEY, ID_KEY, MANIFEST_KEY = (
    f"ccvnn.{key}" for key in ("version", "name", "id", "manifest")
)


def in_pieces(function: Callable[[Any], object], pieces: Sequence[Any], total_bytes: int) -> None:
    """Call a function on each piece of some data, on threads if there is much of it."""
    if total_bytes < THREADED_BYTES:
        list(map(function, pieces))
    else:
        threads.for_each(function, pieces)


def checksum(data: Any) -> str:
    """Return the hash of some bytes, or of a C-contiguous array's."""
    return xxhash.xxh3_128_hexdigest(data)


def is_bundle(reader: safetensors.Reader) -> bool:
    """Say whether a safetensors file claims to be a bundle."""
    return isinstance(reader.metadata, dict) and VERSION_KEY in reader.metadata


def _record(array: NDArray[Any] | Spec, digest: Any) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": list(array.shape), "checksum": digest}


class Pool:
    """The arrays of a bundle that is being written."""

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}
        self._records: dict[str, Any] = {}
        self._by_identity: dict[int, str] = {}
        self._by_value: dict[str, str] = {}

    def add(self, array: NDArray[Any], name: str | None = None) -> str:
        """Return an array's name in the file. One that has none may share another's place."""
        if id(array) in self._by_identity:
            return self._by_identity[id(array)]
        record = _record(array, checksum(array))
        if name is None and str(record) in self._by_value:
            return self._by_value[str(record)]
        name = name or f"constant-{len(self._arrays)}"
        while name in self._arrays:
            name += f".{len(self._arrays)}"
        self._arrays[name], self._records[name] = array, record
        self._by_identity[id(array)] = self._by_value[str(record)] = name
        return name

    def add_weights(self, weights: Mapping[str, NDArray[Any]], entry: str) -> None:
        """Add a trace's weights, under the entry point's name if another model has their ids."""
        new = {key: x for key, x in weights.items() if id(x) not in self._by_identity}
        prefix = "" if self._arrays.keys().isdisjoint(new) else f"{entry}/"
        for key, array in new.items():
            self.add(array, prefix + key)

    def write(self, path: Path, name: str, entries: dict[str, Any]) -> None:
        """Write the file."""
        manifest = json.dumps({"tensors": self._records, "entries": entries}, separators=(",", ":"))
        metadata = {
            VERSION_KEY: VERSION,
            NAME_KEY: name,
            ID_KEY: checksum(manifest.encode()),
            MANIFEST_KEY: manifest,
        }
        safetensors.write(path, self, self, metadata)

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def info(self, name: str) -> Info:
        array = self._arrays[name]
        return Info(array.shape, array.dtype, array.nbytes)

    def read(self, name: str) -> NDArray[Any]:
        return self._arrays[name]


class Borrowed(Variable):
    """A variable whose read-only storage is part of a bundle's bytes."""

    __slots__ = ()

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.require(array, requirements="A")  # a copy, if a buffer starts oddly
        self._array.flags.writeable = False


class Manifest:
    """What a bundle's header says. Only the entry points are left to be checked."""

    __slots__ = ("_digests", "entries", "id", "label", "name", "specs")

    def __init__(self, reader: safetensors.Reader) -> None:
        self.label = label = reader.label
        if not is_bundle(reader):
            raise FormatError(f"{label} is a safetensors file, but has no graphs: not a bundle")
        version, self.name, self.id, text = (
            reader.metadata.get(key) for key in (VERSION_KEY, NAME_KEY, ID_KEY, MANIFEST_KEY)
        )
        if version != VERSION:
            raise UnsupportedError(
                f"{label} is a bundle of version {version!r:.20}, and this release of ccvnn reads "
                f"only version {VERSION}. Upgrade ccvnn"
            )
        intact = isinstance(text, str) and checksum(text.encode(errors="replace")) == self.id
        if not intact or not isinstance(self.name, str):
            raise FormatError(f"{label} is damaged: its manifest does not match its id")
        try:
            manifest = json.loads(text)
            records, self.entries = {**manifest["tensors"]}, {**manifest["entries"]}
            digests = {name: str(record["checksum"]) for name, record in records.items()}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise FormatError(f"{label} is damaged: its manifest is malformed") from None

        infos = {name: reader.info(name) for name in reader if name in records}
        found = {name: Spec(x.shape, np.dtype(x.dtype)) for name, x in infos.items()}
        for name, record in records.items():
            spec = found.get(name)
            if spec is None or record != _record(spec, digests[name]):
                raise FormatError(f"{label} is damaged: tensor {name!r} is missing or misshapen")
            if spec.dtype.name not in DTYPES:
                raise UnsupportedError(f"tensor {name!r} in {label} has the dtype {spec.dtype}")
        self.specs = {name: found[name] for name in records}
        self._digests = digests

    def check(self, name: str, array: NDArray[Any]) -> None:
        """Compare a weight with its checksum."""
        if checksum(array) != self._digests[name]:
            raise FormatError(f"{self.label} is damaged: tensor {name!r} fails its checksum")


class Contents(Mapping[str, NDArray[Any]]):
    """A bundle's manifest and its weights, each of which is checked when it is first needed."""

    __slots__ = ("_unchecked", "manifest", "variables")

    def __init__(self, manifest: Manifest, reader: safetensors.Reader, *, check: bool) -> None:
        self.manifest = manifest
        self.variables = {name: Borrowed(reader.read(name)) for name in manifest.specs}
        self._unchecked = set(manifest.specs if check else ())

    def check(self, names: Iterable[str]) -> None:
        """Compare weights with their checksums, unless that has been done."""
        due = [name for name in dict.fromkeys(names) if name in self._unchecked]
        size = sum(self.variables[name].array.nbytes for name in due)
        in_pieces(lambda name: self.manifest.check(name, self.variables[name].array), due, size)
        self._unchecked.difference_update(due)

    def __getitem__(self, name: str) -> NDArray[Any]:
        self.check([name])
        return self.variables[name].array

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)
