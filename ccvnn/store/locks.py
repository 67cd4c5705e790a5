"""Whether a file system has locks. SQLite reports their lack as a busy file, or an I/O error.

This file is also run as a script, so it imports only the standard library.
"""

import errno
import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# NFS without its lock daemon gives the first, and Lustre without `flock` the second. 524 is the
# kernel's own ENOTSUPP, which Cray's file systems let through.
_REFUSALS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524}

_devices_with_locks: set[int] = set()


class NoLocksError(OSError):
    """A file cannot be written safely where it lies."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(
            errno.ENOLCK,
            "The file system has no locks, and writers need them to take turns. Save to a local"
            " disk and copy the file, or have it mounted with locks (lockd for NFS, flock for"
            " Lustre)",
            str(path),
        )

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return NoLocksError, (self.filename,)


def _refuses_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)  # SQLite never locks this byte
    except OSError as error:
        return error.errno in _REFUSALS
    return False


def are_missing_in(folder: Path) -> bool:
    """Say whether a new file in a folder would have no locks."""
    with tempfile.TemporaryFile(dir=folder) as file:
        return _refuses_lock(file.fileno())


def are_missing_for(path: Path) -> bool:
    """Say whether a file has no locks.

    Another process tries it, since closing the file here would drop the locks that this one holds.
    """
    try:
        device = path.stat().st_dev
        if device in _devices_with_locks:
            return False
        command = [sys.executable, "-I", "-S", __file__, str(path)]
        answer = subprocess.run(command, capture_output=True, check=False).stdout
    except OSError:
        return False
    if answer.strip() == b"True":
        return True
    _devices_with_locks.add(device)
    return False


if __name__ == "__main__":
    print(_refuses_lock(os.open(sys.argv[1], os.O_RDONLY)))
