"""The embedded event log: a table in the data folder."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedgauge.database import Database, Schema
from fedgauge.pieces import in_pieces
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
# A commit takes this many bytes, and a record costs as much as this many of its own. Between two commits, other
# senders get the lock.
_BYTES_PER_COMMIT, _RECORD_BYTES, _PAUSE_SECONDS = 1_000_000, 500, 0.005
_BYTES_PER_READ, _RECORDS_PER_READ = 250_000, 200
# Those of the federation ?1, and its deletions, after the position ?2 and up to ?3. The name "" stands for none.
_OF_ONE = " UNION ALL ".join(
    f"SELECT {{0}} FROM log INDEXED BY log_by_federation WHERE {whose} AND position > ?2 AND position <= ?3"
    for whose in ("federation IS nullif(?1, '')", f"federation = '{_DELETION}' || ?1")
)


class FolderLog:
    """The event log in a data folder: a transport for collectors, which the embedded processor reads by position."""

    def __init__(self, data_dir: Path) -> None:
        self._database = Database(data_dir / "log.db", LOG_SCHEMA, durable=True, wait_seconds=5)

    def send(self, records: Sequence[Record]) -> None:
        pieces = in_pieces(records, lambda record: _RECORD_BYTES + len(record.payload), _BYTES_PER_COMMIT)
        for number, piece in enumerate(pieces):
            if number:
                time.sleep(_PAUSE_SECONDS)
            with self._database.transaction() as sql:
                sql.executemany(
                    f"INSERT INTO log VALUES (NULL, ?, {_NOW}, ?)",
                    ((record.federation or None, record.payload) for record in piece),
                )

    def after(self, position: int, limit: int) -> list[tuple[int, float, bytes]]:
        """The (position, time of arrival, payload) of up to `limit` records after a position."""
        query = "SELECT position, received_at, payload FROM log WHERE position > ? ORDER BY position LIMIT ?"
        return self._database.query(query, position, limit)

    def spans(self, after: int, up_to: int) -> list[tuple[str, int, int, int]]:
        """Each federation that has records between two positions, with its first, its last and their number.

        Deletions count among them, and the name "" stands for none. The one that has waited longest comes first.
        """
        query = (
            f"SELECT ltrim(coalesce(federation, ''), '{_DELETION}'), min(position), max(position), count(*) "
            "FROM log NOT INDEXED WHERE position > ? AND position <= ? GROUP BY 1 ORDER BY 2"
        )
        return self._database.query(query, after, up_to)

    def records(self, federation: str, after: int, up_to: int) -> Iterator[tuple[int, float, bytes]]:
        """The (position, time of arrival, payload) of a federation's records and deletions between two positions."""
        query, limit = _OF_ONE.format("position, received_at, payload") + " ORDER BY 1 LIMIT ?4", 8
        while rows := self._database.query(query, federation, after, up_to, limit):
            yield from rows
            if len(rows) < limit:
                return
            largest = max(len(payload) for *_, payload in rows)
            after, limit = rows[-1][0], min(_RECORDS_PER_READ, 1 + _BYTES_PER_READ // (1 + largest))

    def has_between(self, federation: str, after: int, up_to: int) -> bool:
        """Whether `records` would give any."""
        return bool(self._database.query(_OF_ONE.format(1) + " LIMIT 1", federation, after, up_to))

    def count_between(self, federation: str, after: int, up_to: int) -> int:
        """How many `records` would give."""
        return int(self._database.query(f"SELECT count(*) FROM ({_OF_ONE.format(1)})", federation, after, up_to)[0][0])

    def federations(self) -> set[str]:
        """The federations that have a record or a deletion."""
        return {
            name.lstrip(_DELETION) for (name,) in self._database.query("SELECT DISTINCT federation FROM log") if name
        }

    def is_whole(self) -> bool:
        """Whether no record has ever been pruned or lost."""
        query = "SELECT (SELECT count(*) FROM log) = coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'log'), 0)"
        return bool(self._database.query(query)[0][0])

    def pricings(self) -> list[str]:
        """The lines that were given to `note_pricing`."""
        has_table = self._database.query("SELECT 1 FROM sqlite_master WHERE name = 'pricings'")
        return [line for (line,) in self._database.query("SELECT line FROM pricings")] if has_table else []

    def note_pricing(self, line: str) -> None:
        """Keep a line that says by which settings some records are counted."""
        if line not in self.pricings():
            with self._database.transaction() as sql:
                # Not by a migration, after which the collectors of earlier releases would refuse the log.
                sql.execute("CREATE TABLE IF NOT EXISTS pricings (line TEXT PRIMARY KEY)")
                sql.execute("INSERT OR IGNORE INTO pricings VALUES (?)", (line,))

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
