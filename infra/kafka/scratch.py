"""A Store for a replay, which may be larger than the memory."""

import sqlite3
from collections.abc import Callable, Iterator

from fedgauge.errors import UnavailableError


class ScratchStore:
    """A Store in a temporary file, which has no name and so goes with the process. It calls `pause` as it is used."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause, self._file = pause, sqlite3.connect("", isolation_level=None)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE store (key TEXT PRIMARY KEY, value BLOB)")
        self._run("BEGIN")

    def get(self, key: str) -> bytes | None:
        found = self._run("SELECT value FROM store WHERE key = ?", key)
        return found[0][0] if found else None

    def set(self, key: str, value: bytes) -> None:
        self._run("INSERT OR REPLACE INTO store VALUES (?, ?)", key, value)

    def delete(self, key: str) -> None:
        self._run("DELETE FROM store WHERE key = ?", key)

    def items(self, prefix: str = "") -> Iterator[tuple[str, bytes]]:
        """The keys that begin with `prefix`, in order, with their values. The store may be changed meanwhile."""
        query = "SELECT key, value FROM store WHERE key > ? AND key < ? ORDER BY key LIMIT 500"
        after = prefix
        while found := self._run(query, after, prefix + "\U0010ffff"):
            yield from found
            after = found[-1][0]

    def close(self) -> None:
        """Remove the file."""
        self._file.close()

    def _run(self, sql: str, *values: object) -> list[tuple]:  # type: ignore[type-arg]
        self._pause()
        try:
            return self._file.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            raise NoRoomError(f"The processor cannot use its temporary folder, which TMPDIR names: {error}.") from error


class NoRoomError(UnavailableError):
    """The temporary file cannot be written."""
