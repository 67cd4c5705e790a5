"""An open database: its statements, its transactions and its turn at the file's locks."""

import errno
import io
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ccvnn.store import connecting, forks, locks, schema
from ccvnn.store.errors import FormatError, error_name, still_locked, translate
from ccvnn.store.identify import identify
from ccvnn.store.stamps import Stamp, changed_while_read, stamp

Source = str | os.PathLike[str] | sqlite3.Connection

_HAS_JOURNAL = "SQLITE_READONLY_ROLLBACK"


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.transactions: list[Database] = []


_this_thread = _ThisThread()


class Database:
    """A connection, ours or the caller's. Nothing is left changed on the caller's."""

    connection: sqlite3.Connection
    path: Path | None

    def __init__(self, source: Source, writable: bool, timeout: float) -> None:
        self.writable = writable
        self.owns_connection = not isinstance(source, sqlite3.Connection)
        self.present: set[str] = set()  # tables and triggers, as of the current transaction
        self.lock = threading.RLock()
        self._timeout = timeout
        self._waited = 0.0  # in this transaction, or while opening
        self._depth = 0
        self._closed = self._is_opening = self._must_reopen = False
        self._has_locks = True
        self._is_blind = False  # to other programs' writes
        self._release: weakref.finalize[[], Database] | None = None
        self._seen: Stamp | None = None  # the file, as the connection last saw it
        self._side_files: dict[Path, Stamp | None] = {}
        if isinstance(source, sqlite3.Connection):
            self.connection, self.label = source, "the database"
            file = self.run("PRAGMA database_list")[0][2]
            self.path, self.label = Path(file) if file else None, file or self.label
            forks.watch(self)
            if writable:
                with self._without_sqlites_waits():
                    self._refuse_trailer()
            return
        self.path = Path(os.fsdecode(source)).absolute()
        self.label = str(self.path)
        forks.watch(self)
        try:
            with self.lock:
                self._open(self.path)
        except BaseException:
            self.close()
            raise

    # Opening

    def _open(self, path: Path) -> None:
        self._is_opening = self._must_reopen = True
        try:
            forks.check(path)
            connecting.check_access(path, write=self.writable and not path.exists())
            self._side_files = {each: stamp(each) for each in connecting.side_files(path)}
            try:
                is_new = not path.exists() or self._inspect(path)
            except locks.NoLocksError:
                if self.writable or not self._has_locks:
                    raise
                self._has_locks = False
                is_new = self._inspect(path)
            if self.writable:
                self._open_to_write(path, is_new)
            self._must_reopen = False
        finally:
            self._is_opening = False

    def _open_to_write(self, path: Path, is_new: bool) -> None:
        connecting.check_access(path, write=True)
        with self._translating():
            self._adopt(connecting.connect(path, "mode=rwc"), blind=False)
        for setting in connecting.WRITER_SETTINGS + connecting.NEW_FILE_SETTINGS * is_new:
            self._wait_for(setting)
        if is_new:
            with self.transaction(write=True):
                self.create_tables()

    def _inspect(self, path: Path) -> bool:
        """Open a file to read, refuse it if it is unfit, and return whether it has no pages."""
        try:
            with self._translating():
                self._adopt(*connecting.connect_to_read(path, self._has_locks))
            with self.transaction(write=False):
                size, declared = path.stat().st_size, self._size()
                if size < declared and not connecting.beside(path, "-wal").exists():
                    raise FormatError  # SQLite itself would read zeros for the rest of a page
                if not declared and (size or not self.writable):
                    raise FormatError
                if self.writable:
                    self._refuse_trailer()
                others = [] if self.writable or "tensors" in self.present else self.other_tables()
        except FormatError:
            raise FormatError(identify(path)) from None
        if "tensor_checkpoint" in others:
            raise FormatError(f"{path} has ccv's layout from before August 2019, which is not read")
        if others:
            raise FormatError(
                f"{path} is not a tensor file: it is an SQLite database with no table 'tensors',"
                f" but {', '.join(map(repr, others[:8]))}"
            )
        return not declared

    def _adopt(self, connection: sqlite3.Connection, blind: bool) -> None:
        assert self.path
        if self._release:
            self._release()
        self.connection, self._release = connection, weakref.finalize(self, connection.close)
        self._is_blind, self._seen = blind, stamp(self.path)
        self._log = connecting.beside(self.path, "-wal")
        self._seen_log = stamp(self._log)

    def _is_stale(self, path: Path) -> bool:
        """Say whether the file was written since this connection last used it.

        SQLite goes by a count of commits, which a file that was copied over this one may share. If
        another file has taken the name, the connection stays with the one that it has.
        """
        now = stamp(path)
        if not (now and self._seen and now.inode == self._seen.inode):
            return False
        return now != self._seen or (self._is_blind and stamp(self._log) != self._seen_log)

    def _note_file(self) -> None:
        if self.path and self._seen and (now := stamp(self.path)) and now.inode == self._seen.inode:
            self._seen = now

    def check_external(self, path: Path) -> None:
        """Raise unless a file that holds external data is the one that the pointers were for."""
        now = stamp(path)
        before = self._seen if path == self.path else self._side_files.get(path)
        if before is None:
            self._side_files[path] = now
        elif before != now:
            raise changed_while_read(path)

    def is_same_file(self, other: "Database") -> bool:
        if self.path and other.path:
            return self.path.samefile(other.path)
        return self.connection is other.connection

    def close(self) -> None:
        with self.lock:
            self._closed = True
            if self._release:
                self._release()

    # Statements

    def run(self, sql: str, *values: object) -> list[Any]:
        """Run a statement, and return plain tuples whatever factories the caller has set."""
        connection = self.connection
        text_factory, connection.text_factory = connection.text_factory, str
        try:
            cursor = connection.cursor()
            cursor.row_factory = None
            return cursor.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise translate(error, self.label) from error
        finally:
            connection.text_factory = text_factory

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise translate(error, self.label) from error

    def _wait_for(self, sql: str) -> list[Any]:
        """Run a statement that takes a lock, once others have let go of it."""
        while True:
            started = time.monotonic()
            try:
                return self.run(sql)
            except OSError as error:
                if self._undid_killed_save(error):
                    continue
                self._check_worth_waiting(error)
            if self._waited >= self._timeout:
                raise still_locked(self.label)
            time.sleep(min(0.001 + self._waited / 16, 0.02, self._timeout - self._waited))
            self._waited += time.monotonic() - started

    def _undid_killed_save(self, error: OSError) -> bool:
        """Roll back a journal, if that is what an error asks for, and say whether it is gone."""
        if not (self.path and error_name(error.__cause__) == _HAS_JOURNAL):
            return False
        if not self._has_locks:
            raise OSError(
                errno.ENOLCK,
                "A save is under way or was interrupted, and the file system has no locks to tell"
                " which. If it is over, copy this file and its -journal to a local disk",
                self.label,
            ) from None
        with suppress(TimeoutError), self._translating():
            connecting.roll_back_journal(self.path)
        return not connecting.beside(self.path, "-journal").exists()

    def _check_worth_waiting(self, error: OSError) -> None:
        code = error_name(error.__cause__)
        is_busy = isinstance(error, TimeoutError) or code == _HAS_JOURNAL
        if self.path and (is_busy or code.endswith("LOCK")) and locks.are_missing_for(self.path):
            raise locks.NoLocksError(self.path) from None
        if not is_busy:
            raise error
        others = (each for each in _this_thread.transactions if each is not self)
        if any(map(self.is_same_file, others)):
            raise TimeoutError(
                f"{self.label} is locked by a transaction of this same thread, so waiting cannot"
                " help. Use the store that began it."
            ) from None

    @contextmanager
    def _without_sqlites_waits(self) -> Iterator[None]:
        """Have `_wait_for` do all the waiting on the caller's connection, as it does on ours."""
        ((milliseconds,),) = self.run("PRAGMA busy_timeout")
        self.run("PRAGMA busy_timeout = 0")
        try:
            yield
        finally:
            self.run(f"PRAGMA busy_timeout = {milliseconds:d}")

    def other_tables(self) -> list[str]:
        tables = self.run("SELECT name FROM main.sqlite_master WHERE type = 'table'")
        return [name for (name,) in tables if name.lower() not in self.present]

    def create_tables(self) -> None:
        if not self.present >= schema.GUARDED:
            for statement in schema.CREATE:
                self.run(statement)
            self.look_at_schema()

    def look_at_schema(self) -> None:
        self.present = {name for (name,) in self._wait_for(schema.PRESENT)}

    # Trailers

    def _size(self) -> int:
        (pages,), (page_size,) = (
            self._wait_for(f"PRAGMA main.page_{x}")[0] for x in ("count", "size")
        )
        return pages * page_size

    def trailer(self) -> int | None:
        """Return where the data that follows the database in its file begins, if there is any.

        Other programs keep their own version in `user_version`. That does not point past the pages.
        """
        start = self._wait_for("PRAGMA main.user_version")[0][0] & 0xFFFFFFFF
        if start >= 100 and self.path and self._size() <= start <= self.path.stat().st_size:
            return start
        return None

    def _refuse_trailer(self) -> None:
        if self.trailer():
            raise PermissionError(
                f"{self.label} is a trailer store, whose tensors a write would destroy. Open it"
                " with mode 'r', or make an ordinary copy with `ccvnn convert`."
            )

    # Transactions

    def transaction(self, write: bool) -> AbstractContextManager[None]:
        """Make a block atomic. Within a transaction, ours or the caller's, it is a savepoint."""
        if write or self not in _this_thread.transactions:
            return self._transaction(write)
        self._check_usable(write)  # this thread has the lock, and a read has nothing to undo
        return nullcontext()

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[None]:
        with ExitStack() as stack:
            self._take_turn(stack, write)
            outermost, process = not self.connection.in_transaction, os.getpid()
            if outermost and not self.owns_connection:
                stack.enter_context(self._without_sqlites_waits())
            if write and not outermost:
                self.run("SAVEPOINT ccvnn")
            self._depth += 1
            (held := _this_thread.transactions).append(self)
            try:
                if outermost:
                    self._wait_for("BEGIN IMMEDIATE" if write else "BEGIN")
                if self._depth == 1:
                    self.look_at_schema()
                    if not self._is_blind:
                        self._note_file()
                yield
                if os.getpid() == process:  # a forked child has no part in it
                    self._finish(outermost, write)
            except BaseException:
                if os.getpid() == process:
                    self._roll_back(outermost, write)
                raise
            finally:
                if os.getpid() == process:
                    self._depth -= 1
                    held.remove(self)

    def _take_turn(self, stack: ExitStack, write: bool) -> None:
        """Wait for other threads, and see that the connection is fit for a transaction."""
        started = time.monotonic()
        if not self.lock.acquire(timeout=min(self._timeout, threading.TIMEOUT_MAX)):
            raise still_locked(self.label)
        stack.callback(self.lock.release)
        self._check_usable(write)
        if self._depth or self._is_opening:
            return
        self._waited = time.monotonic() - started
        if self.path and not self.owns_connection:
            forks.check(self.path)
        elif self.path and (self._must_reopen or self._is_stale(self.path)):
            self._open(self.path)

    def _check_usable(self, write: bool) -> None:
        if self._closed:
            raise ValueError(f"the store of {self.label} is closed")
        if write and not self.writable:
            raise io.UnsupportedOperation(f"{self.label} is open to read; mode 'a' allows writing")
        if self._depth and not self.connection.in_transaction:
            raise RuntimeError(
                f"the transaction on {self.label} ended before its block did: SQLite rolled it back"
                " after an error, or the connection's owner ended it"
            )

    def _finish(self, outermost: bool, write: bool) -> None:
        self._check_usable(write)
        if not outermost:
            if write:
                self.run("RELEASE ccvnn")
            return
        is_torn = not write and self._was_written_meanwhile()
        self._wait_for("COMMIT")
        if write:
            self._note_file()
        if is_torn:
            raise changed_while_read(self.label)

    def _was_written_meanwhile(self) -> bool:
        """Say whether a read saw two states. A log that we follow is moved into the file safely."""
        if not (self.path and self.owns_connection and self._is_stale(self.path)):
            return False
        return self._is_blind or not self._log.exists()

    def _roll_back(self, outermost: bool, write: bool) -> None:
        # If this fails too, the journal stays and the next to open the file rolls back.
        with suppress(OSError, ValueError, sqlite3.Error):
            if outermost:
                self.run("ROLLBACK")
            elif write:
                self.run("ROLLBACK TO ccvnn")
                self.run("RELEASE ccvnn")
                self.look_at_schema()

    # Forks

    def is_in_transaction(self) -> bool:
        return self._depth > 0

    def start_afresh(self) -> None:
        """In a forked child, forget the parent's transaction and the connection that it is on."""
        if self._release:
            self._release.detach()
        self.lock, self._depth = threading.RLock(), 0
        self._is_opening, self._must_reopen = False, True
        _this_thread.transactions = []
