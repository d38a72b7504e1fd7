"""A SQLite file whose write lock changes hands.

SQLite keeps no queue: whoever waits sleeps and tries again, so a writer of many short transactions would keep the lock
throughout. Here a writer holds a second lock, on the folder, while it waits, and the one before it must pass that too.
"""

import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from fedgauge.database import Database, Schema

if sys.platform != "win32":
    import fcntl

# A waiting process may have been suspended, so its place is not kept for longer.
_PATIENCE_SECONDS = 0.05
_PAUSE_SECONDS = 0.001


class FairDatabase(Database):
    """A Database whose writers take turns. Where a folder cannot be locked, as on Windows, they only compete."""

    def __init__(self, path: Path, schema: Schema) -> None:
        super().__init__(path, schema)
        self._folder = path.parent
        self._writer: int | None = None
        self._is_reading = False

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        if self._writer == threading.get_ident() and self._connection is not None:
            yield self._connection
            return
        with ExitStack() as writing:
            with ExitStack() as waiting:
                with suppress(OSError):
                    _get_in_line(self._folder, waiting)
                sql = writing.enter_context(super().transaction())
            try:
                self._writer = threading.get_ident()
                yield sql
            finally:
                self._writer = None

    def look_up(self, sql: str, parameters: tuple[object, ...]) -> Any:
        """The first row of a query, or None. Look-ups in a row share one snapshot, which makes them much quicker."""
        with self._lock, suppress(sqlite3.Error):  # `query` waits, or reports it
            if (connection := self._connection) is not None:
                if not connection.in_transaction:
                    self._is_reading = True
                    connection.execute("BEGIN")
                return connection.execute(sql, parameters).fetchone()
        return next(iter(self.query(sql, *parameters)), None)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Any other use of the file ends the snapshot."""
        with super()._locked():
            if self._is_reading and self._connection is not None:
                self._connection.rollback()
            self._is_reading = False
            yield


def remove_remains(path: Path) -> None:
    """Remove the write-ahead log and its index, if their file has been deleted.

    A service that still has the old file open goes on using them, and would corrupt a new file that did too.
    """
    index = Path(f"{path}-shm")
    if index.exists() and not path.exists():
        with suppress(OSError), ExitStack() as waiting:
            _get_in_line(path.parent, waiting)
            if not path.exists():
                Path(f"{path}-wal").unlink(missing_ok=True)
                index.unlink()


def _get_in_line(folder: Path, waiting: ExitStack) -> None:
    """Lock the folder until `waiting` is closed, once whoever is ahead has been served."""
    if sys.platform == "win32":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    waiting.callback(os.close, descriptor)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_PAUSE_SECONDS)
        else:
            waiting.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # closing would leave it to a forked child
            return
