"""An open database: its statements, its transactions and its turn at the file's locks."""

import io
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ccvnn.store import connecting, schema
from ccvnn.store.errors import FormatError, error_name, translate
from ccvnn.store.identify import identify

Source = str | os.PathLike[str] | sqlite3.Connection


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
        self.present: set[str] = set()  # tables and triggers, as of the current transaction
        self._timeout = timeout
        self._lock = threading.RLock()
        self._depth = 0
        self._closed = False
        self._release: Any = lambda: None
        self._blind_since: tuple[int, bool] | None = None
        if isinstance(source, sqlite3.Connection):
            self.connection, self.label = source, "the database"
            file = self.run("PRAGMA database_list")[0][2]
            self.path, self.label = Path(file) if file else None, file or self.label
            if writable:
                self._refuse_trailer()
            return
        self.path = Path(os.fsdecode(source)).absolute()
        self.label = str(self.path)
        try:
            self._open(self.path)
        except BaseException:
            self.close()
            raise

    def _open(self, path: Path) -> None:
        connecting.check_access(path, write=self.writable and not path.exists())
        is_new = not path.exists() or self._inspect(path)
        if not self.writable:
            return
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
                self._adopt(*connecting.connect_to_read(path))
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
        self._release()
        self.connection, self._release = connection, weakref.finalize(self, connection.close)
        self._blind_since = self._stamp() if blind else None

    def _stamp(self) -> tuple[int, bool]:
        assert self.path
        return self.path.stat().st_mtime_ns, connecting.beside(self.path, "-shm").exists()

    def is_same_file(self, other: "Database") -> bool:
        if self.path and other.path:
            return self.path.samefile(other.path)
        return self.connection is other.connection

    def close(self) -> None:
        with self._lock:
            self._closed = True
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
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                return self.run(sql)
            except TimeoutError:
                others = (each for each in _this_thread.transactions if each is not self)
                if any(map(self.is_same_file, others)):
                    raise TimeoutError(
                        f"{self.label} is locked by a transaction of this same thread, so waiting"
                        " cannot help. Use the store that began it."
                    ) from None
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.001)
            except PermissionError as error:
                if not self.path or error_name(error.__cause__) != "SQLITE_READONLY_ROLLBACK":
                    raise
                with suppress(TimeoutError), self._translating():
                    connecting.roll_back_journal(self.path)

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
        (pages,), (page_size,) = (self.run(f"PRAGMA main.page_{x}")[0] for x in ("count", "size"))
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
        with self._lock:
            self._check_usable(write)
            outermost = not self.connection.in_transaction
            if write and not outermost:
                self.run("SAVEPOINT ccvnn")
            self._depth += 1
            (held := _this_thread.transactions).append(self)
            try:
                if outermost:
                    self._begin(write)
                if self._depth == 1:
                    self.look_at_schema()
                yield
                self._check_usable(write)
                if outermost:
                    self._commit()
                elif write:
                    self.run("RELEASE ccvnn")
            except BaseException:
                self._roll_back(outermost, write)
                raise
            finally:
                self._depth -= 1
                held.remove(self)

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

    def _begin(self, write: bool) -> None:
        if self._blind_since and self.path and self._blind_since != self._stamp():
            with self._translating():
                self._adopt(*connecting.connect_to_read(self.path))
        self._wait_for("BEGIN IMMEDIATE" if write else "BEGIN")

    def _commit(self) -> None:
        self._wait_for("COMMIT")
        if self._blind_since and self._blind_since[0] != self._stamp()[0]:
            raise OSError(f"another program changed {self.label} while it was read; read it again")

    def _roll_back(self, outermost: bool, write: bool) -> None:
        # If this fails too, the journal stays and the next to open the file rolls back.
        with suppress(OSError, ValueError, sqlite3.Error):
            if outermost:
                self.run("ROLLBACK")
            elif write:
                self.run("ROLLBACK TO ccvnn")
                self.run("RELEASE ccvnn")
                self.look_at_schema()
