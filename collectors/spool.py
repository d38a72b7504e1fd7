"""Batches that wait on disk until their destination has acknowledged them."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedgauge.collectors.transports.transport import Record
from fedgauge.database import Database
from fedgauge.errors import FedgaugeError
from fedgauge.pieces import in_pieces

SPOOL_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS streams (owner TEXT PRIMARY KEY, stream TEXT NOT NULL, seq INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, federation TEXT NOT NULL, local INTEGER NOT NULL, payload BLOB NOT NULL
)"""
_BATCHES_PER_SEND = 500
_BYTES_PER_SEND = 4_000_000


class Spool:
    """One federation's queue, which any number of processes may share. A path of None keeps it in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database = Database(path, _SCHEMA, SPOOL_VERSION, wait_seconds=5)

    @classmethod
    def of(cls, data_dir: Path, federation: str) -> "Spool":
        return cls(data_dir / "spool" / f"{_digest(federation)}.db")

    @classmethod
    def for_relay(cls, data_dir: Path, federation: str, node: str) -> "Spool":
        """One per node, since nodes that share a data folder each answer for their own batches."""
        return cls(data_dir / "relay" / f"{_digest(federation)}-{_digest(node)}.db")

    @classmethod
    def all_of(cls, data_dir: Path, federation: str) -> list["Spool"]:
        """Every spool of a federation that exists, those that wait for a relay included."""
        relayed = map(cls, sorted((data_dir / "relay").glob(f"{_digest(federation)}-*.db")))
        return [spool for spool in (cls.of(data_dir, federation), *relayed) if spool.exists()]

    @classmethod
    def all_in(cls, data_dir: Path) -> list["Spool"]:
        return [cls(path) for path in sorted((data_dir / "spool").glob("*.db"))]

    def append(self, federation: str, owner: str, encode: Callable[[str, int], bytes], *, local: bool) -> bytes:
        """Store `encode(stream, seq)` as the owner's next batch. `local` marks it as bound for the data folder."""
        with self._database.transaction() as sql:
            row = sql.execute("SELECT stream, seq + 1 FROM streams WHERE owner = ?", (owner,)).fetchone()
            stream, seq = row or (secrets.token_hex(8), 1)
            payload = encode(stream, seq)
            sql.execute("REPLACE INTO streams VALUES (?, ?, ?)", (owner, stream, seq))
            self.extend(federation, [payload], local=local)
        return payload

    def extend(self, federation: str, payloads: Sequence[bytes], *, local: bool) -> None:
        """Store batches that already have their numbers."""
        with self._database.transaction() as sql:
            sql.executemany("INSERT INTO batches VALUES (NULL, ?, ?, ?)", [(federation, local, p) for p in payloads])

    def skip(self, owner: str) -> None:
        """Use up the owner's next number without storing a batch."""
        with self._database.transaction() as sql:
            sql.execute("UPDATE streams SET seq = seq + 1 WHERE owner = ?", (owner,))

    def exists(self) -> bool:
        return self._path is not None and self._path.exists()

    def opens(self) -> bool:
        try:
            self._database.query("SELECT 1 FROM batches LIMIT 1")
        except FedgaugeError:
            return False
        return True

    def waiting(self) -> int:
        return int(self._database.query("SELECT count(*) FROM batches")[0][0])

    def drain(self, send: Callable[[Sequence[Record]], None], *, only_local: bool = False) -> int | None:
        """Send everything, oldest first, and return the count; None if another sender is at it.

        A batch is removed only after `send` has returned, so a crash can repeat it but never lose it.
        """
        sent = 0
        while self._database.query("SELECT 1 FROM batches WHERE local >= ? LIMIT 1", only_local):
            with self._sole_sender() as ours:
                if not ours:
                    return None
                if not (rows := self.oldest(only_local=only_local)):
                    break
                send([Record(federation, payload) for _, federation, payload in rows])
                self.forget([row[0] for row in rows])
                sent += len(rows)
        return sent

    def oldest(self, *, only_local: bool = False) -> list[tuple[int, str, bytes]]:
        """The (id, federation, payload) of as many batches as one send may carry. They stay in the spool."""
        query = "SELECT id, federation, payload FROM batches WHERE local >= ? ORDER BY id LIMIT ?"
        rows = self._database.query(query, only_local, _BATCHES_PER_SEND)
        # A number that was sent and then lost to a power cut would be used again, and the
        # new batch dropped as a repeat.
        self._database.sync()
        return next(in_pieces(rows, lambda row: len(row[2]), _BYTES_PER_SEND), [])

    def forget(self, ids: Sequence[int]) -> None:
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM batches WHERE id = ?", [(one,) for one in ids])

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _sole_sender(self) -> Iterator[bool]:
        if self._path is None:
            yield True
            return
        lock = FileLock(self._path.with_suffix(".lock"), timeout=0, mode=0o600)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]
