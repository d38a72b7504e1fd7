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
        """Delete at most `limit` records up to that position that are older than this. Returns their number."""
        old = f"SELECT position FROM log INDEXED BY log_by_age WHERE received_at < {_NOW} - ? AND position <= ? LIMIT ?"
        with self._database.transaction() as sql:
            return sql.execute(f"DELETE FROM log WHERE position IN ({old})", (seconds, up_to, limit)).rowcount

    def identity(self) -> str:
        """The log's random id. It tells this log from one made in its place, whose positions differ."""
        return str(self._database.query("SELECT id FROM identity")[0][0])

    def end(self) -> int:
        """The position of the last record that was ever written, or 0."""
        rows = self._database.query("SELECT seq FROM sqlite_sequence WHERE name = 'log'")
        return int(rows[0][0]) if rows else 0

    def payloads(self, federation: str) -> Iterator[bytes]:
        """A federation's records, oldest first."""
        query = "SELECT position, payload FROM log WHERE federation = ? AND position > ? ORDER BY 1 LIMIT 1000"
        position = 0
        while rows := self._database.query(query, federation, position):
            position = rows[-1][0]
            yield from (payload for _, payload in rows)

    def close(self) -> None:
        self._database.close()
