"""Opening a file by its suffix, and showing progress through its tensors."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from ccvnn.cli import npz
from ccvnn.exchange import safetensors
from ccvnn.exchange.bundles.container import is_bundle
from ccvnn.exchange.source import Source
from ccvnn.store import FormatError, Store


def holds_bundle(path: Path) -> bool:
    """Say whether a file is a bundle, whatever its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        try:
            return is_bundle(safetensors.Reader.of_file(file))
        except FormatError:
            return False


@contextmanager
def opened(path: Path) -> Iterator[Source]:
    match ".safetensors" if holds_bundle(path) else path.suffix.lower():
        case ".npz":
            try:
                archive = zipfile.ZipFile(path)
            except (zipfile.BadZipFile, NotImplementedError):
                raise FormatError(f"{path} is not an .npz archive, or is cut short") from None
            with archive:
                yield npz.Reader(archive)
        case ".safetensors":
            with path.open("rb") as file:
                yield safetensors.Reader.of_file(file)
        case _:
            with Store(path) as store, store.transaction():
                yield store


def progress(sizes: dict[str, int]) -> Iterator[str]:
    """Yield the names, with a bar that moves by their sizes if there is a terminal to show it."""
    with tqdm(
        total=sum(sizes.values()), unit="B", unit_scale=True, disable=None, leave=False
    ) as bar:
        for name, size in sizes.items():
            yield name
            bar.update(size)
