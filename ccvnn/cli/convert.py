"""`ccvnn convert`. The target appears whole, or not at all."""

import sys
from collections.abc import Iterable
from pathlib import Path

from ccvnn.cli import npz
from ccvnn.cli.formats import opened, progress
from ccvnn.exchange import safetensors
from ccvnn.exchange.atomic import in_place_of
from ccvnn.exchange.source import Source
from ccvnn.store import Store, codecs, suffixes

ARCHIVE_CODECS = {".npz": (None, "plain", "zip"), ".safetensors": (None, "plain")}


def convert(source: Path, target: Path, codec: str | None, force: bool) -> int:
    """Copy every tensor to a new file, in the format that its suffix names."""
    suffix, notes = target.suffix.lower(), []
    codecs.chain(codec)
    if codec not in ARCHIVE_CODECS.get(suffix, [codec]):
        raise ValueError(f"{suffix} files cannot hold the codec {codec}")
    if suffix not in ARCHIVE_CODECS:
        suffixes.check(target, suffixes.TENSOR_FILE)
    _check_target(source, target, force)
    with in_place_of(target) as draft, opened(source) as tensors:
        infos = {name: tensors.info(name) for name in tensors}
        names = progress({name: info.stored_bytes for name, info in infos.items()})
        metadata = tensors.metadata if isinstance(tensors, safetensors.Reader) else None
        unreadable = [name for name, info in infos.items() if not info.readable]
        if unreadable and suffix in ARCHIVE_CODECS:
            tensors.read(unreadable[0])  # raises now, and not after the rest
        if suffix == ".safetensors":
            safetensors.write(draft, tensors, names, metadata)
        elif suffix == ".npz":
            if widened := npz.write(draft, tensors, names, compress=codec == "zip"):
                notes.append(f"widened to float32, as .npz lacks their dtype: {_some(widened)}")
        else:
            _write_store(draft, tensors, names, codec)
            if unreadable and codec:
                notes.append(f"copied unchanged, as they cannot be decoded: {_some(unreadable)}")
        others = tensors.other_tables() if isinstance(tensors, Store) else []
        if suffix not in ARCHIVE_CODECS:
            others = [table for table in others if table != "ccvnn_models"]
        if others:
            notes.append(f"tables not copied: {_some(others)}")
        if metadata and suffix != ".safetensors":
            notes.append("the header's metadata is not copied")
    for note in notes:
        print(f"ccvnn: {note}", file=sys.stderr)
    return 0


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + f" and {len(names) - 3} more" * (len(names) > 3)


def _check_target(source: Path, target: Path, force: bool) -> None:
    for each in {source, source.resolve()}:
        for part in (Path(f"{each}{end}") for end in ("", "-tensordata", "-journal", "-wal")):
            if part.resolve() == target.resolve() or (
                part.exists() and target.exists() and part.samefile(target)
            ):
                raise ValueError(f"{target} is the source, or part of it; choose another name")
    if target.is_file() and not force:
        raise FileExistsError(f"{target} exists; --force replaces it")
    for log in (Path(f"{target.resolve()}{end}") for end in ("-journal", "-wal")):
        if log.exists():  # SQLite would apply it to the new file
            raise FileExistsError(
                f"{log} exists: the target is in use, or its last save was killed"
            )


def _write_store(path: Path, source: Source, names: Iterable[str], codec: str | None) -> None:
    with Store(path, "a") as store, store.transaction():
        for name in names:
            info = source.info(name)
            if isinstance(source, Store) and (codec in (None, info.codec) or not info.readable):
                store.copy_from(source, name)
            else:
                form = info.format or "NHWC"
                store.write(name, source.read(name), codec, format=form, device=info.device)
        if isinstance(source, Store):
            store._copy_models_from(source)
