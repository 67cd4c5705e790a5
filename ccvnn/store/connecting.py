"""Connections to a file. Those for reading create and change nothing."""

import errno
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

from ccvnn.store import locks, suffixes
from ccvnn.store.errors import FormatError, error_name

WRITER_SETTINGS = (
    "PRAGMA synchronous = EXTRA",
    "PRAGMA fullfsync = ON",
    "PRAGMA secure_delete = FAST",
)
NEW_FILE_SETTINGS = (
    "PRAGMA page_size = 65536",
    # Besides giving space back, this keeps a map of pages, by which a slice is found without
    # reading the pages before it.
    "PRAGMA auto_vacuum = FULL",
    "PRAGMA cache_size = -2000",  # in KB; SQLite had reckoned it in pages of the default size
)


def connect(path: Path, options: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.as_uri()}?{options}",
        timeout=0,  # SQLite would wait afresh for each page that it writes, and ignore Ctrl-C
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection


def check_access(path: Path, write: bool) -> None:
    """Raise the error that `open` would, or say why no tensor file can be made here.

    SQLite's own error does not say what is wrong.
    """
    creating = write and not path.exists()
    target = path.parent if creating else path
    mode = target.stat().st_mode
    if stat.S_ISDIR(mode) != creating:
        code = errno.ENOTDIR if creating else errno.EISDIR
        raise OSError(code, os.strerror(code), str(target))
    if not creating and not stat.S_ISREG(mode):
        raise FormatError(f"{path} is not a tensor file: it is a pipe, a socket or a device")
    if not os.access(target, os.W_OK if write else os.R_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    if creating or (write and not path.stat().st_size):
        suffixes.check(path, suffixes.TENSOR_FILE)
    if creating and locks.are_missing_in(target):
        raise locks.NoLocksError(path)


def beside(path: Path, suffix: str) -> Path:
    """Return the path of one of SQLite's own companions to a file."""
    return Path(f"{path.resolve()}{suffix}")


def side_files(path: Path) -> list[Path]:
    """Return where external data may be: beside the path as given, or beside what it links to."""
    return [Path(f"{each}-tensordata") for each in (path, path.resolve())]


def connect_to_read(path: Path, has_locks: bool) -> tuple[sqlite3.Connection, bool]:
    """Return a read-only connection, and whether it is blind to other programs' writes.

    We never turn on the write-ahead log, but others may have. SQLite then makes two files beside
    the database merely to read it, unless it is told to do without locks.
    """
    if not _uses_log(path):
        return connect(path, "mode=ro" if has_locks else "mode=ro&vfs=unix-none"), not has_locks
    if not beside(path, "-wal").exists():
        return connect(path, "mode=ro&immutable=1"), True
    if has_locks and beside(path, "-shm").exists():
        return connect(path, "mode=ro&readonly_shm=1"), False
    connection = connect(path, "mode=ro&vfs=unix-none")
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory
    return connection, True


def _uses_log(path: Path) -> bool:
    """Ask SQLite, as reading the header ourselves would drop this process's locks on the file."""
    if beside(path, "-journal").exists():
        return False
    try:
        _touch(path, "mode=ro&nolock=1")
    except sqlite3.Error as error:
        return error_name(error) == "SQLITE_CANTOPEN"
    return False


def roll_back_journal(path: Path) -> None:
    """Undo what a killed writer left half done."""
    if not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)):
        raise PermissionError(
            f"a save to {path} was interrupted, and undoing it needs write access. Open the file"
            f" once with that, or copy it and {beside(path, '-journal').name} to a folder of yours."
        )
    _touch(path, "mode=rw")


def _touch(path: Path, options: str) -> None:
    with closing(connect(path, options)) as connection:
        connection.execute("PRAGMA schema_version")
