"""A versioned SQLite file that is private to its owner, and safe across threads, processes and forks."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from fedgauge.errors import FormatError, UnavailableError
from fedgauge.files import private_folder

_BUSY_SECONDS = 0.02
_PAUSE_SECONDS = 0.002

_Result = TypeVar("_Result")


class Schema:
    """The layout of a SQLite file, as its history: the statements that make version 1, then each migration's.

    A new file goes through all of them, so it ends up the same as an old one that is migrated. Never edit a released
    step: append another.
    """

    def __init__(self, *steps: Sequence[str]) -> None:
        self.steps, self.version = steps, len(steps)


class Database:
    """A SQLite file that is opened, and made or migrated, on first use. A path of None is a database in memory.

    Failures of the disk or of SQLite raise UnavailableError. With `durable`, a commit survives loss of
    power; without it, a commit survives the death of the process, and `sync` does the rest.
    """

    def __init__(self, path: Path | None, schema: Schema, *, durable: bool = False, wait_seconds: float = 60) -> None:
        self.path = path
        self._schema = schema
        self._durable = durable
        self._wait_seconds = wait_seconds
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _REGISTRY_LOCK:
            _OPEN.add(self)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit all or nothing. A nested transaction joins the outer one."""
        for is_last in self._attempts():
            with self._locked():
                if self._connection is not None and self._connection.in_transaction:
                    yield self._connection
                    return
                try:
                    if connection := self._unless_busy(_begin, is_last):
                        # A file that is not in write-ahead mode has to wait for its readers to commit.
                        connection.execute(f"PRAGMA busy_timeout = {int(1000 * self._wait_seconds)}")
                        yield connection
                        connection.commit()
                        return
                finally:
                    if self._connection is not None:
                        self._connection.rollback()  # nothing, after a commit
                        self._connection.execute(f"PRAGMA busy_timeout = {int(1000 * _BUSY_SECONDS)}")

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement, and return all its rows."""
        attempts, rows = self._attempts(), None
        while rows is None:
            is_last = next(attempts)
            with self._locked():
                rows = self._unless_busy(lambda connection: connection.execute(sql, parameters).fetchall(), is_last)
        return rows

    def sync(self) -> None:
        """Put every commit so far on the disk itself, without holding up writers."""
        # No log file means that the last connection to close has already done this.
        if self.path is not None:
            with suppress(FileNotFoundError), Path(f"{self.path}-wal").open("rb+") as log:
                os.fsync(log.fileno())

    def close(self) -> None:
        """Close the file, which opens again on next use. A database in memory stays open."""
        with self._lock:
            if self._connection is not None and self.path is not None:
                self._connection.close()
                self._connection = None

    def _attempts(self) -> Iterator[bool]:
        """Yields for each try at a file that another process may hold, and says whether it is the last.

        The wait is here and not in SQLite, where it would keep our own lock, and with it a fork, waiting too.
        """
        deadline = time.monotonic() + self._wait_seconds
        while True:
            yield time.monotonic() >= deadline
            time.sleep(_PAUSE_SECONDS)

    def _unless_busy(self, work: Callable[[sqlite3.Connection], _Result], is_last: bool) -> _Result | None:
        try:
            self._connection = self._connection or self._connect()
            return work(self._connection)
        except sqlite3.OperationalError as error:
            if is_last or not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            return None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                raise UnavailableError(f"Cannot use {self.path}: {error}.") from error

    def _connect(self) -> sqlite3.Connection:
        if self.path is not None:
            try:
                private_folder(self.path.parent)
                # Never open an existing file by hand: closing it would drop this process's SQLite locks.
                with suppress(FileExistsError):
                    self.path.touch(mode=0o600, exist_ok=False)
            except OSError as error:
                raise UnavailableError(f"Cannot create {self.path}: {error.strerror}.") from error
        connection = sqlite3.connect(
            self.path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        found = self._stored_version(connection)
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        if found == 0:
            connection.execute("PRAGMA journal_mode = WAL").close()
        if found < self._schema.version:
            self._migrate(connection)

    def _stored_version(self, connection: sqlite3.Connection) -> int:
        """The file's schema version, which is 0 for a new file."""
        found: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if found > self._schema.version:
            raise FormatError(str(self.path), found, self._schema.version)
        return found

    def _migrate(self, connection: sqlite3.Connection) -> None:
        """Apply the missing steps, all or none."""
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            # Read again under the lock, since another process may have just done this.
            for step in self._schema.steps[self._stored_version(connection) :]:
                for statement in step:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {self._schema.version}")


def _begin(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.execute("BEGIN IMMEDIATE")
    return connection


# A connection that crosses a fork corrupts its file: the child believes that it holds the parent's locks.
# Data loaders fork, so every connection is closed for the moment of a fork and reopens on next use.
_OPEN: weakref.WeakSet[Database] = weakref.WeakSet()
_REGISTRY_LOCK = threading.RLock()
_FORKING = threading.local()


def _pause() -> None:
    held = _FORKING.held = [_REGISTRY_LOCK]
    _REGISTRY_LOCK.acquire()
    for database in list(_OPEN):
        held.append(database._lock)
        database._lock.acquire()
        database.close()


def _resume() -> None:
    held = getattr(_FORKING, "held", [])
    while held:
        with suppress(RuntimeError):  # an interrupt came before it was acquired
            held[-1].release()
        held.pop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
    # Python drops a hook that Ctrl-C interrupts, so it is run once more.
    os.register_at_fork(after_in_parent=_resume, after_in_child=_resume)
