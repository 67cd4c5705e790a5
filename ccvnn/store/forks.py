"""Keeping a forked child out of its parent's transactions.

SQLite notes in memory which locks a process has, and a child inherits that note without the locks.
It would find the file locked for ever. And if it closed the connection, as it does on exit, it
would undo what its parent is writing. So the child lets go of the connection at once, in a way that
cannot touch the file.
"""

import ctypes
import os
import sqlite3
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from ccvnn.store.connecting import beside

PATIENCE = 2.0  # seconds that a fork waits for other threads' transactions to end


class Holder(Protocol):
    """What has a connection, and a lock that is held throughout its transactions."""

    connection: sqlite3.Connection
    path: Path | None
    owns_connection: bool
    lock: "threading.RLock"

    def is_in_transaction(self) -> bool: ...
    def start_afresh(self) -> None: ...


class _Inherited(NamedTuple):
    holder: Holder
    is_closable: bool
    journal: os.stat_result | None


_holders: weakref.WeakSet[Holder] = weakref.WeakSet()
_forking = threading.Lock()
_paused: list[Holder] = []
_inherited: list[_Inherited] = []
_stranded: list[os.stat_result] = []  # files of which this process's SQLite has a false note


def watch(holder: Holder) -> None:
    with _forking:
        _holders.add(holder)


def check(path: Path) -> None:
    """Raise if this process could never lock a file."""
    if _stranded and (file := _status(path)) and any(os.path.samestat(file, x) for x in _stranded):
        raise RuntimeError(
            f"this process was forked while {path} was in a transaction that it cannot leave"
            " (another thread's, one on a connection of yours, or one with a write-ahead log)."
            " Fork outside it, or use multiprocessing's 'spawn' or 'forkserver'"
        )


def _status(file: Path | int) -> os.stat_result | None:
    with suppress(OSError):
        return os.stat(file)
    return None


def _before() -> None:
    _forking.acquire()
    deadline = time.monotonic() + PATIENCE
    for holder in list(_holders):
        is_paused = holder.lock.acquire(timeout=max(deadline - time.monotonic(), 0))
        if is_paused:
            _paused.append(holder)
        if holder.path and (not is_paused or holder.is_in_transaction()):
            has_log = beside(holder.path, "-wal").exists()  # whose index the two would share
            is_closable = is_paused and holder.owns_connection and not has_log
            journal = _status(beside(holder.path, "-journal"))
            _inherited.append(_Inherited(holder, is_closable, journal))


def _resume() -> None:
    while _paused:
        _paused.pop().lock.release()
    _inherited.clear()
    _forking.release()


def _in_child() -> None:
    inherited = _inherited.copy()
    _resume()
    for holder, is_closable, journal in inherited:
        if is_closable:
            _close_without_undoing(holder.connection, journal)
        else:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder.connection))  # never to be closed
            if holder.path and (file := _status(holder.path)):
                _stranded.append(file)
        holder.start_afresh()


def _close_without_undoing(connection: sqlite3.Connection, journal: os.stat_result | None) -> None:
    """SQLite leaves a file and its journal as they are if it cannot read the journal."""
    if journal:
        for descriptor in map(int, os.listdir("/dev/fd")):
            if (file := _status(descriptor)) and os.path.samestat(file, journal):
                os.close(descriptor)
    connection.close()


os.register_at_fork(before=_before, after_in_parent=_resume, after_in_child=_in_child)
