"""Batches that wait on disk until their destination has acknowledged them."""

import json
import math
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from fedgauge.collectors.delivery.salvage import is_damage, readable_rows
from fedgauge.collectors.delivery.spool_files import SpoolFiles, SpoolMetadata, destination_id, try_lock
from fedgauge.collectors.notices import warn_once
from fedgauge.database import Database, Schema
from fedgauge.errors import FedgaugeError
from fedgauge.model.values import WIRE_VERSION
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.text import digest
from fedgauge.transports.transport import Record

SPOOL_SCHEMA = Schema(
    [
        "CREATE TABLE IF NOT EXISTS streams (owner TEXT PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL)",
        """CREATE TABLE IF NOT EXISTS batches (
            id INTEGER PRIMARY KEY AUTOINCREMENT, federation TEXT NOT NULL, local INTEGER NOT NULL, payload
            BLOB NOT NULL
        )""",
    ],
)
_FIRST_ID = "INSERT INTO sqlite_sequence SELECT 'batches', {} WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence)"
# Made when a spool first fills. A reader needs nothing of it.
_OVERFLOW = "CREATE TABLE IF NOT EXISTS overflow (stream TEXT PRIMARY KEY, batch INTEGER NOT NULL)"
_BOUND_FOR = "local = coalesce(?, local)"
_SIZE_PRAGMAS = ("page_count", "freelist_count", "page_size")
_EMPTY_PAGES = 5
_BATCHES_PER_SEND = 500
_BYTES_PER_SEND = 4_000_000
# A disk that damages every new file is given up on.
_MOST_GENERATIONS = 100

_Result = TypeVar("_Result")


class Spool:
    """One federation's queue, which any number of processes may share. A path of None keeps it in memory.

    Beyond `max_bytes`, only the latest batch of each stream is kept. Its number shows the processor how many
    were dropped before it. `federation` and `node` name the batch by which any other loss is reported.
    """

    def __init__(
        self, path: Path | None, max_bytes: float = math.inf, federation: str | None = None, node: str = "spool"
    ) -> None:
        self.files = SpoolFiles(path) if path else None
        self.name = path.stem if path else "memory"
        self.dropped = 0
        self._max_bytes, self._federation, self._node = max_bytes, federation, node
        self._origins: dict[SpoolMetadata, str] = {}
        self._losses_reported = False
        self._open(self.files.latest_generation() if self.files else 1)

    @classmethod
    def of(cls, data_dir: Path, federation: str, max_bytes: float = math.inf) -> "Spool":
        """A federation's spool for the data folder itself. Earlier releases kept every destination's here."""
        return cls(SpoolFiles.of(data_dir, federation).queue(1), max_bytes, federation)

    @classmethod
    def for_destination(cls, settings: Settings, federation: str) -> "Spool":
        """A federation's spool for the configured destination."""
        if settings.url is None:
            return cls.of(settings.data_dir, federation, settings.spool_max_mb * 1e6)
        path = settings.data_dir / "spool" / f"{digest(federation)}-to-{destination_id(settings)}.db"
        return cls(path, settings.spool_max_mb * 1e6, federation)

    @classmethod
    def for_relay(cls, data_dir: Path, federation: str, node: str, max_bytes: float = math.inf) -> "Spool":
        """A node's spool for the relay. Nodes that share a data folder each answer for their own batches."""
        return cls(data_dir / "relay" / f"{digest(federation)}-{digest(node)}.db", max_bytes, federation, node)

    @classmethod
    def all_remote(cls, data_dir: Path, federation: str) -> list["Spool"]:
        """A federation's spools for services and brokers, one for each that has been used."""
        return cls._matching(data_dir / "spool", f"{digest(federation)}-to-*.db", federation)

    @classmethod
    def all_relayed(cls, data_dir: Path, federation: str) -> list["Spool"]:
        """A federation's spools that wait for a relay, one for each node."""
        return cls._matching(data_dir / "relay", f"{digest(federation)}-*.db", federation)

    @classmethod
    def _matching(cls, folder: Path, pattern: str, federation: str | None) -> list["Spool"]:
        first_queues = {folder / f"{path.name.partition('.')[0]}.db" for path in folder.glob(pattern)}
        return [cls(path, federation=federation) for path in sorted(first_queues)]

    def append(self, federation: str, owner: str, encode: Callable[[str, int], bytes], *, local: bool) -> bytes:
        """Store `encode(stream, seq)` as the owner's next batch. `local` marks it as bound for the data folder."""
        owner = f"{owner}/{self._origin(SpoolMetadata(federation, local))}"

        def store(sql: sqlite3.Connection) -> bytes:
            row = sql.execute("SELECT stream, seq + 1 FROM streams WHERE owner = ?", (owner,)).fetchone()
            stream, seq = row or (secrets.token_hex(8), 1)
            payload = encode(stream, seq)
            sql.execute("REPLACE INTO streams VALUES (?, ?, ?)", (owner, stream, seq))
            self._insert(sql, federation, local, payload)
            return payload

        payload = self._write(store)
        if self._is_replaced():  # and perhaps copied just before this batch went in
            self.extend(federation, [payload], local=local)
        return payload

    def extend(self, federation: str, payloads: Sequence[bytes], *, local: bool) -> bool:
        """Store batches that already have their numbers, and say whether there was room for them all."""
        self._origin(SpoolMetadata(federation, local))

        def store(sql: sqlite3.Connection) -> bool:
            fitted = [self._insert(sql, federation, local, payload) for payload in payloads]
            return all(fitted)

        fitted = self._write(store)
        return self._write(store) if self._is_replaced() else fitted

    def exists(self) -> bool:
        """Whether the spool has a file."""
        return self._database.path is not None and self._database.path.exists()

    def opens(self) -> bool:
        """Whether the spool can be read now."""
        try:
            self._read("SELECT 1 FROM batches LIMIT 1")
        except FedgaugeError:
            return False
        return True

    def waiting(self, *, local: bool | None = None) -> int:
        """The number of batches in the spool. `local` is as in `drain`."""
        return int(self._read(f"SELECT count(*) FROM batches WHERE {_BOUND_FOR}", local)[0][0])

    def drain(self, send: Callable[[Sequence[Record]], None], *, local: bool | None = None) -> int | None:
        """Send everything, oldest first, and return the count; None if another sender is at it.

        `local` takes only the batches that are bound for the data folder, or only the others.
        A batch is removed only after `send` has returned, so a crash can repeat it but never lose it.
        """
        self._report_abandoned()
        sent = 0
        while self._read(f"SELECT 1 FROM batches WHERE {_BOUND_FOR} LIMIT 1", local):
            with self._sole_sender() as ours:
                if not ours:
                    return None
                if not (rows := self.oldest(local=local)):
                    break
                send([Record(federation, payload) for _, federation, payload in rows])
                self.forget([row[0] for row in rows])
                sent += len(rows)
        return sent

    def oldest(self, *, local: bool | None = None) -> list[tuple[int, str, bytes]]:
        """The (id, federation, payload) of as many batches as one send may carry. They stay in the spool."""
        query = f"SELECT id, federation, CAST(payload AS BLOB) FROM batches WHERE {_BOUND_FOR} ORDER BY id LIMIT ?"
        # A batch that damage had emptied or split into two lines would never get its receipt.
        rows = [
            (row, federation, (payload or b"").replace(b"\n", b" ").replace(b"\r", b" ").strip() or b"?")
            for row, federation, payload in self._read(query, local, _BATCHES_PER_SEND)
        ]
        # A number that was sent and then lost to a power cut would be used again, and the
        # new batch dropped as a repeat.
        self._database.sync()
        return next(in_pieces(rows, lambda row: len(row[2]), _BYTES_PER_SEND), [])

    def forget(self, ids: Sequence[int]) -> None:
        """Delete batches by id. An id from before a repair names nothing, since each file has a range of its own."""
        self._write(lambda sql: sql.executemany("DELETE FROM batches WHERE id = ?", [(one,) for one in ids]))

    def discard(self, *, local: bool | None = None) -> None:
        """Delete the batches unsent, and have every owner begin a new stream. `local` is as in `drain`."""
        self._report_abandoned()

        def clear(sql: sqlite3.Connection) -> None:
            sql.execute(f"DELETE FROM batches WHERE {_BOUND_FOR}", (local,))
            sql.execute("DELETE FROM streams")

        self._write(clear)

    def close(self) -> None:
        """Close the file, which opens again on next use."""
        self._database.close()

    def _origin(self, metadata: SpoolMetadata) -> str:
        if metadata not in self._origins:
            self._origins[metadata] = self.files.origin(metadata) if self.files else ""
        return self._origins[metadata]

    def _insert(self, sql: sqlite3.Connection, federation: str, local: bool, payload: bytes) -> bool:
        pages, free, size = (sql.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZE_PRAGMAS)
        row = sql.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?)", (federation, local, payload)).lastrowid
        if (pages - free - _EMPTY_PAGES) * size < self._max_bytes:
            return True
        stream = _stream_of(payload)
        sql.execute(_OVERFLOW)
        earlier = "DELETE FROM batches WHERE id = (SELECT batch FROM overflow WHERE stream = ?)"
        if sql.execute(earlier, (stream,)).rowcount:
            self.dropped += 1
            full = "the spool has reached spool_max_mb" if self.files else "the queue in memory is full"
            warn_once(full, f"{full}, so events are being dropped. The report counts them as missing.")
        sql.execute("REPLACE INTO overflow VALUES (?, ?)", (stream, row))
        return False

    def _read(self, query: str, *parameters: object) -> list[Any]:
        return self._despite_damage(lambda database: database.query(query, *parameters))

    def _write(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        def commit(database: Database) -> _Result:
            with database.transaction() as sql:
                return work(sql)

        return self._despite_damage(commit)

    def _despite_damage(self, work: Callable[[Database], _Result]) -> _Result:
        if self.files and self._is_replaced():
            self._open(self.files.latest_generation())
        generation, database = self._generation, self._database
        try:
            return work(database)
        except FedgaugeError as error:
            if not is_damage(error) or not self._replace(generation, database):
                raise
        return work(self._database)

    def _is_replaced(self) -> bool:
        return self._successor is not None and os.access(self._successor, os.F_OK)

    def _open(self, generation: int) -> None:
        path = self.files.queue(generation) if self.files else None
        first, *migrations = SPOOL_SCHEMA.steps
        own_ids = [] if generation == 1 else [_FIRST_ID.format(generation << 48)]
        self._database = Database(path, Schema([*first, *own_ids], *migrations), wait_seconds=5)
        self._generation, self._successor = generation, self.files.queue(generation + 1) if self.files else None

    def _replace(self, generation: int, damaged: Database) -> bool:
        """Go on in a new file. The old one is never moved, since other processes may have it open."""
        if not self.files or not (metadata := self._metadata()) or generation >= _MOST_GENERATIONS:
            return False
        try:
            self.files.queue(generation + 1).touch(mode=0o600, exist_ok=False)
        except FileExistsError:  # another thread or process is already at it
            self._open(self.files.latest_generation())
            return True
        except OSError:
            return False
        self._open(generation + 1)
        warn_once("damage", f"{damaged.path} is damaged. What can be read of it is sent, and it may then be deleted.")
        # What is gone cannot be counted, so it is reported as one batch.
        self._report_loss(metadata, secrets.token_hex(8), 1)
        with closing(damaged):
            for rows in readable_rows(damaged):
                with self._database.transaction() as sql:
                    sql.executemany("INSERT OR IGNORE INTO batches VALUES (NULL, ?, ?, ?)", [row[1:] for row in rows])
        return True

    @property
    def _is_local(self) -> bool:
        """Whether it is for the data folder itself. Any other's name adds its destination or node after a dash."""
        return "-" not in self.name

    def _metadata(self) -> SpoolMetadata | None:
        return (self.files and self.files.metadata()) or (
            SpoolMetadata(self._federation, self._is_local) if self._federation else None
        )

    def _report_abandoned(self) -> None:
        if self.files and not self._losses_reported and (metadata := self._metadata()):
            with suppress(FedgaugeError, OSError):  # a disk that is still full can send what it holds
                self._read("SELECT 1 FROM batches LIMIT 1")
                for name, count in self.files.abandoned():
                    self._report_loss(metadata, name, count)
                self._losses_reported = True

    def _report_loss(self, metadata: SpoolMetadata, name: str, count: int) -> None:
        """An empty batch that follows `count` others which never come, and so makes the processor miss them."""
        batch = {"v": WIRE_VERSION, "federation": metadata.federation, "node": self._node, "role": "client"}
        batch |= {"stream": f"{self._node}.lost-{name}", "seq": count + 1, "events": []}
        with self._database.transaction() as sql:
            sql.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?)", (*metadata, json.dumps(batch).encode()))

    @contextmanager
    def _sole_sender(self) -> Iterator[bool]:
        lock = try_lock(self.files.lock) if self.files else None
        try:
            yield lock is not None or self.files is None
        finally:
            if lock:
                lock.release()


def _stream_of(payload: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(json.loads(payload)["stream"])
    return ""
