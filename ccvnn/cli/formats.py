"""Opening a file by its suffix, and showing progress through its tensors."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from ccvnn.cli import npz
from ccvnn.exchange import safetensors
from ccvnn.exchange.bundles.container import is_bundle
from ccvnn.exchange.source import Source
from ccvnn.store import FormatError, Store
from ccvnn.store.identify import SQLITE
from ccvnn.store.stamps import open_unchanging


def holds_bundle(path: Path) -> bool:
    """Say whether a file is a bundle, whatever its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            return is_bundle(safetensors.Reader.of_file(file))
        except FormatError:
            return False


def _format_of(path: Path) -> str:
    """Return the suffix that a file should have. A bundle or a tensor file may have any."""
    if holds_bundle(path):
        return ".safetensors"
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SQLITE)) == SQLITE:
                return ".ckpt"
    return path.suffix.lower()


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    """Give a file's tensors, and raise in the end if they were not all of one state of it."""
    match _format_of(path):
        case ".npz":
            with open_unchanging(path) as file, _archive(file) as archive:
                yield npz.Reader(archive)
        case ".safetensors":
            with open_unchanging(path) as file:
                yield safetensors.Reader.of_file(file)
        case _:
            with Store(path) as store, store.transaction():
                yield store


def _archive(file: BinaryIO) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError):
        raise FormatError(f"{file.name} is not an .npz archive, or is cut short") from None


def progress(sizes: dict[str, int]) -> Iterator[str]:
    """Yield the names, with a bar that moves by their sizes if there is a terminal to show it."""
    with tqdm(
        total=sum(sizes.values()), unit="B", unit_scale=True, disable=None, leave=False
    ) as bar:
        for name, size in sizes.items():
            yield name
            bar.update(size)
