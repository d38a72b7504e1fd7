"""The embedded series store. It also holds the processor's state, so that one commit covers both."""

import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fedgauge.database import Schema
from fedgauge.errors import UnavailableError
from fedgauge.infra.embedded.changes import ALL_ROUNDS, DELETE_STATE, GET_STATE, SET_STATE, apply, changes_of
from fedgauge.infra.embedded.series_file import FairDatabase
from fedgauge.model.codec import decode, encode
from fedgauge.model.readings import Reading
from fedgauge.model.rows import (
    AggregateRow,
    Dimension,
    FederationRow,
    PartRow,
    RejectedRow,
    RoundRow,
    ScoreRow,
    TrendPoint,
    VariantRow,
)
from fedgauge.model.site_round import SiteRound
from fedgauge.scoring.trend import trend_point

SERIES_SCHEMA = Schema(
    [
        "CREATE TABLE IF NOT EXISTS cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL)",
        """CREATE TABLE IF NOT EXISTS state (
            federation TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (federation, key)
        )""",
        "CREATE TABLE IF NOT EXISTS federations (federation TEXT PRIMARY KEY, doc BLOB NOT NULL)",
        """CREATE TABLE IF NOT EXISTS rounds (
            federation TEXT, round INTEGER, revision INTEGER NOT NULL, doc BLOB NOT NULL,
            PRIMARY KEY (federation, round)
        )""",
        "CREATE INDEX IF NOT EXISTS rounds_by_revision ON rounds (revision, federation, round)",
        """CREATE TABLE IF NOT EXISTS parts (
            federation TEXT, dimension TEXT, round INTEGER, key TEXT, doc BLOB NOT NULL,
            PRIMARY KEY (federation, dimension, round, key)
        )""",
        "CREATE TABLE IF NOT EXISTS rejected (digest TEXT PRIMARY KEY, stamp_ns INTEGER NOT NULL, doc BLOB NOT NULL)",
        """CREATE TABLE IF NOT EXISTS scores (
            federation TEXT, profile TEXT, round INTEGER, doc BLOB NOT NULL, PRIMARY KEY (federation, profile, round)
        )""",
        """CREATE TABLE IF NOT EXISTS variants (
            federation TEXT, name TEXT, doc BLOB NOT NULL, PRIMARY KEY (federation, name)
        )""",
        """CREATE TABLE IF NOT EXISTS trend (
            federation TEXT, profile TEXT, round INTEGER, rounds INTEGER,
            cumulative_trust REAL, window_trust REAL, cumulative_sustainability REAL, window_sustainability REAL,
            compute_g REAL, uplink_g REAL, downlink_g REAL, PRIMARY KEY (federation, profile, round)
        ) WITHOUT ROWID""",
    ],
)
# The table of states also holds each federation's journal, under this and its name, which never has a backslash.
ASIDE = "\\"
_TABLES_BY_FEDERATION = ("federations", "rounds", "parts", "scores", "variants", "trend")
# Cursors: the revision of the latest deletion, and for each name the time of its own in microseconds.
LAST_DELETION, _DELETED = "deletion", "deleted/"
_KEPT_REVISION = "revision"
_ROWS_PER_PAGE = 500
_LONG_JOURNAL_BYTES = 32 * 1024 * 1024

T = TypeVar("T")


class SqliteSeries:
    """The series store in `series.db`, with the positions that the processor and the scoring service have reached."""

    def __init__(self, data_dir: Path) -> None:
        self.database = FairDatabase(data_dir / "series.db", SERIES_SCHEMA)

    def federations(self) -> list[FederationRow]:
        return self._rows(FederationRow, "SELECT doc FROM federations ORDER BY federation")

    def federation(self, federation: str) -> FederationRow | None:
        query = "SELECT doc FROM federations WHERE federation = ?"
        return next(iter(self._rows(FederationRow, query, federation)), None)

    def federation_versions(self) -> dict[str, int]:
        return {name: hash(doc) for name, doc in self.database.query("SELECT federation, doc FROM federations")}

    def rounds(self, federation: str, first: int = 1) -> Iterator[RoundRow]:
        return self._paged(RoundRow, "rounds WHERE federation = ?", first, federation)

    def count_rounds(self, federation: str) -> int:
        return int(self.database.query("SELECT count(*) FROM rounds WHERE federation = ?", federation)[0][0])

    def parts(self, federation: str, dimension: Dimension) -> list[PartRow]:
        return list(self.each_part(federation, dimension))

    def each_part(self, federation: str, dimension: Dimension) -> Iterator[PartRow]:
        return (self._decoded(PartRow, doc) for doc in self._part_docs(federation, dimension, ALL_ROUNDS, ALL_ROUNDS))

    def round_parts(self, federation: str, dimension: Dimension, first: int, last: int) -> Iterator[PartRow]:
        if dimension == "site":
            return (work.row(federation) for work in self.site_rounds(federation, first, last))
        return (self._decoded(PartRow, doc) for doc in self._part_docs(federation, dimension, first, last))

    def site_rounds(self, federation: str, first: int, last: int) -> Iterator[SiteRound]:
        return map(SiteRound.unpack, self._part_docs(federation, "site", first, last))

    def readings(self, federation: str, first: int, last: int) -> Iterator[Reading]:
        return map(Reading.unpack, self._part_docs(federation, "site", first, last))

    def rejected(self, limit: int) -> list[RejectedRow]:
        return self._rows(RejectedRow, "SELECT doc FROM rejected ORDER BY stamp_ns DESC LIMIT ?", limit)

    def scores(self, federation: str, profile: str, first: int = 1) -> Iterator[ScoreRow]:
        return self._paged(ScoreRow, "scores WHERE federation = ? AND profile = ?", first, federation, profile)

    def last_score(self, federation: str, profile: str) -> ScoreRow | None:
        query = "SELECT doc FROM scores WHERE federation = ? AND profile = ? ORDER BY round DESC LIMIT 1"
        return next(iter(self._rows(ScoreRow, query, federation, profile)), None)

    def last_scores(self, profile: str) -> dict[str, ScoreRow]:
        last = "SELECT doc FROM scores WHERE federation = f.federation AND profile = ? ORDER BY round DESC LIMIT 1"
        found = self.database.query(f"SELECT federation, ({last}) FROM federations AS f", profile)
        return {name: self._decoded(ScoreRow, doc) for name, doc in found if doc is not None}

    def trend(self, federation: str, profile: str, width: int, rounds: range) -> list[TrendPoint]:
        query = (
            "SELECT max(round), sum(rounds), min(cumulative_trust), min(window_trust), min(cumulative_sustainability), "
            "min(window_sustainability), sum(compute_g), sum(uplink_g), sum(downlink_g) "
            "FROM trend WHERE federation = ? AND profile = ? AND round >= ? AND round < ? GROUP BY round / ? ORDER BY 1"
        )
        found = self.database.query(query, federation, profile, rounds.start, rounds.stop, width)
        return [TrendPoint(*row) for row in found]

    def write_scores(self, rows: Sequence[ScoreRow]) -> None:
        with self.database.transaction() as sql:
            sql.executemany(
                "REPLACE INTO scores VALUES (?, ?, ?, ?)",
                ((row.federation, row.profile, row.round, encode(row)) for row in rows),
            )
            sql.executemany(
                "REPLACE INTO trend VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                ((row.federation, row.profile, *trend_point(row)[:-1]) for row in rows),
            )

    def variants(self, federation: str) -> list[VariantRow]:
        return self._rows(VariantRow, "SELECT doc FROM variants WHERE federation = ? ORDER BY name", federation)

    def write_variant(self, row: VariantRow) -> None:
        with self.database.transaction() as sql:
            sql.execute("REPLACE INTO variants VALUES (?, ?, ?)", (row.federation, row.name, encode(row)))

    def write(self, rows: Sequence[AggregateRow]) -> None:
        with self.database.transaction() as sql:
            apply(sql, sorted(changes_of(rows), key=itemgetter(0)), self.revision() + 1)

    def delete(self, federation: str, at: float) -> None:
        """Remove a federation's rows but its dead letters, and note that it was deleted at the Unix time `at`."""
        with self.database.transaction() as sql:
            self.set_cursor(LAST_DELETION, self.revision() + 1)
            self.set_cursor(_DELETED + federation, round(at * 1e6))
            for table in _TABLES_BY_FEDERATION:
                sql.execute(f"DELETE FROM {table} WHERE federation = ?", (federation,))

    def keep_revision(self) -> None:
        """Note the revision before rounds are removed, so that theirs is never given out again."""
        with self.database.transaction():
            self.set_cursor(_KEPT_REVISION, self.revision())

    def deletions(self) -> dict[str, float]:
        """By federation, the Unix time of its latest deletion."""
        return {name: microseconds / 1e6 for name, microseconds in self.cursors(_DELETED).items()}

    def checkpoint(self) -> None:
        """Checkpoint the write-ahead log if it has grown long. Call it between transactions.

        SQLite reuses that log only once all of it has been copied back. The scoring service commits while the
        processor is copying, so behind a backlog that might never be so.
        """
        with suppress(FileNotFoundError):
            if Path(f"{self.database.path}-wal").stat().st_size > _LONG_JOURNAL_BYTES:
                self.database.query("PRAGMA wal_checkpoint(PASSIVE)")

    def revision(self) -> int:
        """A number that rises with every change or deletion of a round. It stays up when scored rounds are lost."""
        written = "SELECT coalesce(max(revision), 0) FROM rounds"
        scored = "SELECT coalesce(max(position), 0) FROM cursors WHERE name GLOB 'scores/*'"
        deleted = "SELECT coalesce(max(position), 0) FROM cursors WHERE name IN (?, ?)"
        query = f"SELECT max(({written}), ({scored}), ({deleted}))"
        return int(self.database.query(query, LAST_DELETION, _KEPT_REVISION)[0][0])

    def federations_with_state(self) -> list[str]:
        """The federations that the processor has a state of, whether or not their rows are there."""
        query = "SELECT federation FROM state WHERE key = 'federation' AND federation != '' ORDER BY 1"
        return [name for (name,) in self.database.query(query)]

    def names(self) -> set[str]:
        """The federations that have a row or a state of their own, whether or not it can be read."""
        rows = self.database.query("SELECT federation FROM federations")
        return {*self.federations_with_state(), *(name for (name,) in rows)}

    def changes(self, since: int) -> dict[str, int]:
        """The first round of each federation that has changed after a revision."""
        query = (
            "SELECT federation, min(round) FROM rounds INDEXED BY rounds_by_revision "
            "WHERE revision > ? GROUP BY federation"
        )
        return dict(self.database.query(query, since))

    def cursor(self, name: str) -> int:
        """The position that is stored under a name, or 0."""
        rows = self.database.query("SELECT position FROM cursors WHERE name = ?", name)
        return int(rows[0][0]) if rows else 0

    def cursors(self, prefix: str) -> dict[str, int]:
        """The positions whose names have a prefix, by the rest of the name."""
        rows = self.database.query("SELECT name, position FROM cursors WHERE name GLOB ?", f"{prefix}*")
        return {name.removeprefix(prefix): position for name, position in rows}

    def remove_cursor(self, name: str) -> None:
        """Remove the position under a name, if there is one."""
        with self.database.transaction() as sql:
            sql.execute("DELETE FROM cursors WHERE name = ?", (name,))

    def set_cursor(self, name: str, position: int) -> None:
        """Store a position under a name."""
        with self.database.transaction() as sql:
            sql.execute("REPLACE INTO cursors VALUES (?, ?)", (name, position))

    def _part_docs(self, federation: str, dimension: Dimension, first: int, last: int) -> Iterator[bytes]:
        query = (
            "SELECT round, key, doc FROM parts WHERE federation = ? AND dimension = ? "
            "AND (round, key) > (?, ?) AND round <= ? ORDER BY round, key LIMIT 2000"
        )
        after = (first, "")
        while page := self.database.query(query, federation, dimension, *after, last):
            after = page[-1][:2]
            yield from (doc for _, _, doc in page)

    def _decoded(self, kind: type[T], doc: bytes) -> T:
        try:
            return decode(kind, doc)
        except ValidationError as error:  # SQLite does not notice damage inside a long value
            raise UnavailableError(f"Cannot use {self.database.path}: a row is damaged.") from error

    def _rows(self, kind: type[T], query: str, *parameters: Any) -> list[T]:
        return [self._decoded(kind, doc) for (doc,) in self.database.query(query, *parameters)]

    def _paged(self, kind: type[T], source: str, first: int, *parameters: Any) -> Iterator[T]:
        """The rows from round `first` on, up to the highest that there is when the reading begins.

        A reader that followed a growing run would be told of the same rounds as changes, and do their work twice.
        """
        query = f"SELECT round, doc FROM {source} AND round BETWEEN ? AND ? ORDER BY round LIMIT {_ROWS_PER_PAGE}"
        page = self.database.query(query, *parameters, first, sys.maxsize)
        last = self.database.query(f"SELECT max(round) FROM {source}", *parameters)[0][0] if _is_full(page) else 0
        while page:
            yield from (self._decoded(kind, doc) for _, doc in page)
            page = self.database.query(query, *parameters, page[-1][0] + 1, last) if _is_full(page) else []


def _is_full(page: Sequence[object]) -> bool:
    return len(page) == _ROWS_PER_PAGE


class SqliteStore:
    """One federation's state, inside an open transaction."""

    def __init__(self, sql: sqlite3.Connection, federation: str | None) -> None:
        self._sql, self._federation = sql, federation or ""

    def get(self, key: str) -> bytes | None:
        row = self._sql.execute(GET_STATE, (self._federation, key)).fetchone()
        return None if row is None else bytes(row[0])

    def keys(self) -> list[str]:
        """Every key that has a value."""
        return [key for (key,) in self._sql.execute("SELECT key FROM state WHERE federation = ?", (self._federation,))]

    def set(self, key: str, value: bytes) -> None:
        self._sql.execute(SET_STATE, (self._federation, key, value))

    def delete(self, key: str) -> None:
        self._sql.execute(DELETE_STATE, (self._federation, key))
