"""`ccvnn ls`, `verify` and `diff`. A damaged tensor is reported, and the rest still follow."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ccvnn.cli.formats import opened, progress
from ccvnn.exchange import safetensors
from ccvnn.exchange.bundles.container import Manifest, is_bundle
from ccvnn.exchange.bundles.loading import variants_of
from ccvnn.exchange.bundles.variants import Variant
from ccvnn.exchange.source import Source
from ccvnn.store import FormatError, Info, Store, streaming

STEP = 2**16  # elements compared at once


def ls(file: Path) -> int:
    """List a file's tensors and a bundle's entry points, without reading the data."""
    with opened(file) as source:
        infos, faults = _infos(source, source)
        manifest, entries = _bundle(source, faults)
    if manifest:
        print(f"bundle {_shown(manifest.name)}, id {manifest.id}")
    for name, variants in entries.items():
        for variant in variants:
            print(f"  {_shown(name)}{_shown(str(variant))}")
    table = [("dtype", "shape", "codec", "bytes", "name")]
    for name, info in infos.items():
        codec = (info.codec or "plain") + " (external)" * info.external
        codec += " (unreadable)" * (not info.readable)
        dtype = "?" if info.dtype is None else str(info.dtype)
        table.append((dtype, str(info.shape), codec, f"{info.stored_bytes:,}", _shown(name)))
    a, b, c, d = (max(len(line[column]) for line in table) for column in range(4))
    for dtype, shape, codec, size, name in table:
        print(f"{dtype:{a}}  {shape:{b}}  {codec:{c}}  {size:>{d}}  {name}")
    total = sum(info.stored_bytes for info in infos.values())
    print(*faults, f"{_tensors(len(infos))}, {total:,} bytes", sep="\n")
    return int(bool(faults))


def verify(file: Path) -> int:
    """Read every tensor in a file, check a bundle's graphs, and report what is damaged."""
    with opened(file) as source:
        infos, faults = _infos(source, source)
        manifest, _ = _bundle(source, faults)
        sound = checked = 0
        for name in progress({name: info.stored_bytes for name, info in infos.items()}):
            try:
                if isinstance(source, Store) and not infos[name].readable:
                    source.read_encoded(name)
                    tqdm.write(f"{_shown(name)}: not decoded ({infos[name].codec or 'its dtype'})")
                else:
                    array = source.read(name)
                    sound += 1
                    if manifest and name in manifest.specs:
                        manifest.check(name, array)
                        checked += 1
                    else:
                        checked += infos[name].checksummed
                    del array
            except (FormatError, FileNotFoundError) as error:
                faults.append(str(error))
        try:
            if isinstance(source, Store):
                source.check()
        except FormatError as error:
            faults.append(str(error))
    summary = f"{_tensors(sound)} read, {checked} against checksums; faults: {len(faults)}"
    print(*faults, summary, sep="\n")
    return int(bool(faults))


def diff(first: Path, second: Path, rtol: float, atol: float) -> int:
    """Compare two files' names, shapes, dtypes and values."""
    with opened(first) as a, opened(second) as b:
        ours, theirs = dict.fromkeys(a), dict.fromkeys(b)
        lines = [f"{_shown(name)}: only in {first}" for name in ours if name not in theirs]
        lines += [f"{_shown(name)}: only in {second}" for name in theirs if name not in ours]
        infos, faults = _infos(a, [name for name in ours if name in theirs])
        for name in progress({name: info.stored_bytes for name, info in infos.items()}):
            try:
                if difference := _compare(a, b, name, rtol, atol):
                    lines.append(f"{_shown(name)}: {difference}")
            except FormatError as error:
                faults.append(str(error))
    for line in lines + faults:
        print(line)
    return int(bool(lines or faults))


def _compare(a: Source, b: Source, name: str, rtol: float, atol: float) -> str:
    x, y = a.info(name), b.info(name)
    if x.shape != y.shape:
        return f"shape {x.shape} against {y.shape}"
    dtypes = getattr(x.dtype, "name", "?"), getattr(y.dtype, "name", "?")
    found = [] if dtypes[0] == dtypes[1] else ["dtype {} against {}".format(*dtypes)]
    if isinstance(a, Store) and isinstance(b, Store) and not x.readable and x.codec == y.codec:
        found += ["the encoded bytes differ"] * (a.read_encoded(name) != b.read_encoded(name))
    else:
        found += _compare_values(a.read(name), b.read(name), rtol, atol)
    return "; ".join(found)


def _compare_values(a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float) -> list[str]:
    """NaN equals NaN here. Integers are subtracted as integers, since floats would round them."""
    if not (np.can_cast(a.dtype, np.clongdouble) and np.can_cast(b.dtype, np.clongdouble)):
        same_bits = a.dtype == b.dtype and a.ravel().tobytes() == b.ravel().tobytes()  # NaT, say
        return [] if same_bits or np.array_equal(a, b) else ["the values differ"]
    count, largest = 0, np.float64(0)
    a, b = np.require(a, requirements="C"), np.require(b, requirements="C")
    with np.errstate(all="ignore"):
        for x, y in zip(streaming.pieces(a, STEP), streaming.pieces(b, STEP), strict=True):
            u, v = (each.astype(np.promote_types(each.dtype, float)) for each in (x, y))
            same = np.isclose(u, v, rtol, atol, equal_nan=True)
            gaps = np.abs(u - v)
            if x.dtype.kind == y.dtype.kind and x.dtype.kind in "iu":
                gaps = np.maximum(x, y).astype(np.uint64) - np.minimum(x, y).astype(np.uint64)
                same = gaps <= atol + rtol * np.abs(v)
            count += int(np.count_nonzero(~same))
            largest = np.maximum(largest, np.max(gaps, where=~same, initial=0))
    return [f"{count:,} of {a.size:,} values differ, by up to {largest:.3g}"] if count else []


def _bundle(source: Source, faults: list[str]) -> tuple[Manifest | None, dict[str, list[Variant]]]:
    """Return a bundle's manifest and entry points, or note why that fails."""
    if isinstance(source, safetensors.Reader) and is_bundle(source):
        try:
            manifest = Manifest(source)
            return manifest, variants_of(manifest)
        except FormatError as error:
            faults.append(str(error))
    return None, {}


def _infos(source: Source, names: Iterable[str]) -> tuple[dict[str, Info], list[str]]:
    infos, faults = {}, []
    for name in names:
        try:
            infos[name] = source.info(name)
        except FormatError as error:
            faults.append(str(error))
    return infos, faults


def _shown(name: str) -> str:
    """Keep a name from a file from acting on the terminal."""
    return name if name and name.isprintable() else repr(name)


def _tensors(count: int) -> str:
    return f"{count:,} tensor{'s' * (count != 1)}"
