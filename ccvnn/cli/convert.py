"""`ccvnn convert`. The target appears whole, or not at all."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ccvnn.cli import npz, safetensors
from ccvnn.cli.formats import opened, progress
from ccvnn.cli.source import Source
from ccvnn.store import Store, codecs

ARCHIVE_CODECS = {".npz": (None, "plain", "zip"), ".safetensors": (None, "plain")}


def convert(source: Path, target: Path, codec: str | None, force: bool) -> int:
    """Copy every tensor to a new file, in the format that its suffix names."""
    suffix, notes = target.suffix.lower(), []
    codecs.chain(codec)
    if codec not in ARCHIVE_CODECS.get(suffix, [codec]):
        raise ValueError(f"{suffix} files cannot hold the codec {codec}")
    _check_target(source, target, force)
    with _in_place_of(target) as draft, opened(source) as tensors:
        infos = {name: tensors.info(name) for name in tensors}
        names = progress({name: info.stored_bytes for name, info in infos.items()})
        unreadable = [name for name, info in infos.items() if not info.readable]
        if unreadable and suffix in ARCHIVE_CODECS:
            tensors.read(unreadable[0])  # raises now, and not after the rest
        if suffix == ".safetensors":
            safetensors.write(draft, tensors, names)
        elif suffix == ".npz":
            if widened := npz.write(draft, tensors, names, compress=codec == "zip"):
                notes.append(f"widened to float32, as .npz lacks their dtype: {_some(widened)}")
        else:
            _write_store(draft, tensors, names, codec)
            if unreadable and codec:
                notes.append(f"copied unchanged, as they cannot be decoded: {_some(unreadable)}")
        if isinstance(tensors, Store) and (others := tensors.other_tables()):
            notes.append(f"tables not copied: {_some(others)}")
        if (
            isinstance(tensors, safetensors.Reader)
            and tensors.metadata
            and suffix != ".safetensors"
        ):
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
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target} exists, and is not an ordinary file")
    if target.exists() and not force:
        raise FileExistsError(f"{target} exists; --force replaces it")
    if not target.resolve().parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent}")
    for log in (Path(f"{target.resolve()}{end}") for end in ("-journal", "-wal")):
        if log.exists():  # SQLite would apply it to the new file
            raise FileExistsError(
                f"{log} exists: the target is in use, or its last save was killed"
            )


@contextmanager
def _in_place_of(target: Path) -> Iterator[Path]:
    """Yield a path to write, and move the file to the target if all goes well."""
    target = target.resolve()
    with tempfile.TemporaryDirectory(prefix=".ccvnn-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)


def _write_store(path: Path, source: Source, names: Iterable[str], codec: str | None) -> None:
    with Store(path, "a") as store, store.transaction():
        for name in names:
            info = source.info(name)
            if isinstance(source, Store) and (codec in (None, info.codec) or not info.readable):
                store.copy_from(source, name)
            else:
                form = info.format or "NHWC"
                store.write(name, source.read(name), codec, format=form, device=info.device)
