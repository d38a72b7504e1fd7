"""The embedded event log: a table in the data folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fedgauge.database import Database, Schema
from fedgauge.transports.transport import Record

LOG_SCHEMA = Schema(
    [
        """CREATE TABLE IF NOT EXISTS log (
            position INTEGER PRIMARY KEY AUTOINCREMENT, federation TEXT, received_at REAL NOT NULL, payload
            BLOB NOT NULL
        )""",
        "CREATE INDEX IF NOT EXISTS log_by_federation ON log (federation)",
        "CREATE INDEX IF NOT EXISTS log_by_age ON log (received_at)",
        "CREATE TABLE IF NOT EXISTS identity AS SELECT lower(hex(randomblob(8))) AS id",
    ],
)
_NOW = "(julianday('now') - 2440587.5) * 86400"
# In place of each record of a deleted run. Its position stays, so that it is not taken for one that was pruned.
ERASED = b"erased\n"
# A deletion is filed under this and its federation's name, in which there is never a backslash.
_DELETION = "\\"


class FolderLog:
    """The event log in a data folder: a transport for collectors, which the embedded processor reads by position."""

    def __init__(self, data_dir: Path) -> None:
        self._database = Database(data_dir / "log.db", LOG_SCHEMA, durable=True, wait_seconds=5)

    def send(self, records: Sequence[Record]) -> None:
        with self._database.transaction() as sql:
            sql.executemany(
                f"INSERT INTO log VALUES (NULL, ?, {_NOW}, ?)",
                ((record.federation, record.payload) for record in records),
            )

    def after(self, position: int, limit: int) -> list[tuple[int, float, bytes]]:
        """The (position, time of arrival, payload) of up to `limit` records after a position."""
        query = "SELECT position, received_at, payload FROM log WHERE position > ? ORDER BY position LIMIT ?"
        return self._database.query(query, position, limit)

    def prune(self, up_to: int, seconds: float, limit: int) -> int:
        """Delete at most `limit` records up to that position that are older than this, and return their number.

        Deletions stay.
        """
        old = (
            f"SELECT position FROM log INDEXED BY log_by_age WHERE received_at < {_NOW} - ? AND position <= ? "
            f"AND coalesce(federation, '') NOT GLOB '{_DELETION}*' LIMIT ?"
        )
        with self._database.transaction() as sql:
            return sql.execute(f"DELETE FROM log WHERE position IN ({old})", (seconds, up_to, limit)).rowcount

    def add_deletion(self, federation: str, payload: bytes) -> None:
        """Append the record that deletes a federation's run."""
        self.send([Record(_DELETION + federation, payload)])

    def last_deletion(self, federation: str) -> tuple[int, bytes]:
        """The position and payload of a federation's latest deletion, or 0 and nothing."""
        query = "SELECT position, payload FROM log WHERE federation = ? ORDER BY position DESC LIMIT 1"
        rows = self._database.query(query, _DELETION + federation)
        return rows[0] if rows else (0, b"")

    def replace(self, position: int, payload: bytes) -> None:
        """Replace a record's payload."""
        with self._database.transaction() as sql:
            sql.execute("UPDATE log SET payload = ? WHERE position = ?", (payload, position))

    def has_before(self, federation: str, position: int) -> bool:
        """Whether a federation has a record before a position."""
        query = "SELECT 1 FROM log WHERE federation = ? AND position < ? LIMIT 1"
        return bool(self._database.query(query, federation, position))

    def erase(self, federation: str, before: int, limit: int) -> int:
        """Erase at most `limit` of a federation's records and deletions before a position, and return their number."""
        chosen = "SELECT position FROM log WHERE federation IN (?, ?) AND position < ? LIMIT ?"
        with self._database.transaction() as sql:
            update = f"UPDATE log SET federation = NULL, payload = ? WHERE position IN ({chosen})"
            return sql.execute(update, (ERASED, _DELETION + federation, federation, before, limit)).rowcount

    def identity(self) -> str:
        """The log's random id. It tells this log from one made in its place, whose positions differ."""
        return str(self._database.query("SELECT id FROM identity")[0][0])

    def end(self) -> int:
        """The position of the last record that was ever written, or 0."""
        rows = self._database.query("SELECT seq FROM sqlite_sequence WHERE name = 'log'")
        return int(rows[0][0]) if rows else 0

    def payloads(self, federation: str, position: int = 0) -> Iterator[bytes]:
        """A federation's records after a position, oldest first."""
        query = "SELECT position, payload FROM log WHERE federation = ? AND position > ? ORDER BY 1 LIMIT 1000"
        while rows := self._database.query(query, federation, position):
            position = rows[-1][0]
            yield from (payload for _, payload in rows)

    def close(self) -> None:
        self._database.close()
