"""What can be wrong with a file, and SQLite's errors in those terms."""

import errno
import sqlite3


class FormatError(ValueError):
    """A file is not a tensor file, or part of it is damaged."""


class UnsupportedError(FormatError):
    """A row may be sound, but needs a codec, a dtype or a release that is not here."""


def error_name(error: BaseException | None) -> str:
    """Return the name of SQLite's result code: "SQLITE_BUSY", say."""
    return getattr(error, "sqlite_errorname", "")


def still_locked(file: str) -> TimeoutError:
    return TimeoutError(f"{file} is still locked by another reader or writer")


def translate(error: sqlite3.Error, file: str) -> Exception:
    """Return the built-in exception that says what an error of SQLite's means."""
    if isinstance(error, sqlite3.ProgrammingError):
        return ValueError(f"{file}: {error}")
    match error_name(error).split("_")[1:]:
        case ["FULL"]:
            return OSError(errno.ENOSPC, "The disk is full", file)
        case ["BUSY" | "LOCKED", *_]:
            return still_locked(file)
        case ["READONLY", "DBMOVED"]:
            return FileNotFoundError(errno.ENOENT, "The file was moved, replaced or deleted", file)
        case ["READONLY" | "PERM", *_]:
            return PermissionError(errno.EACCES, "The file or its folder is read-only", file)
        case ["IOERR" | "CANTOPEN", *_]:
            return OSError(errno.EIO, f"{error} ({error_name(error)})", file)
        case ["CONSTRAINT" | "INTERRUPT" | "AUTH" | "TOOBIG", *_]:
            return ValueError(f"{file}: {error}")
    return FormatError(f"{file} is damaged, or not a tensor file: {error}")
