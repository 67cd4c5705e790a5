"""Noticing that a file was written, as by `cp`, which heeds no locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Stamp(NamedTuple):
    """What tells one state of a file from another, short of reading it."""

    inode: int
    size: int
    modified: int


def stamp(file: Path | int) -> Stamp | None:
    """Return the stamp of a path or a descriptor, or None if there is no such file."""
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def changed_while_read(label: object) -> OSError:
    return OSError(f"another program changed {label} while it was read; open it again")


@contextmanager
def open_unchanging(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file to read, and raise at the end of the block if it was written meanwhile."""
    with open(path, "rb") as file:
        before = stamp(file.fileno())
        yield file
        if stamp(file.fileno()) != before:
            raise changed_while_read(os.fsdecode(path))
