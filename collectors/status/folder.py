"""A federation's totals in the data folder, whether or not a service runs there.

They are what the processor has counted, and the batches that it has yet to count, in the log and in the spool. A
collector may not import the processor or its store, so this reads their released formats. It writes to neither.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.status.totals import Totals
from fedgauge.database import Database, Schema
from fedgauge.errors import FedgaugeError
from fedgauge.model.deletion import parse_deletion
from fedgauge.model.events import Batch, parse_batch
from fedgauge.model.exact import SCALE
from fedgauge.model.pricing import price_batch
from fedgauge.model.sums import added, by_phase
from fedgauge.settings import Settings

# A federation is counted as far as the whole log ?2 is, or further by a cursor of its own.
_MARK = """SELECT (SELECT max(position) FROM cursors WHERE name IN ('log/' || ?2, 'ahead/' || ?2 || '/' || ?1)),
    (SELECT doc FROM federations WHERE federation = ?1)"""
# One statement, so that all its parts are of one commit.
_COUNTED = f"""{_MARK},
    (SELECT max(round) FROM rounds WHERE federation = ?1),
    (SELECT json_group_array(json_extract(CAST(doc AS TEXT), '$.sums'))
        FROM parts WHERE federation = ?1 AND dimension = 'region' AND round = 0),
    (SELECT json_group_object(substr(key, 8), json_extract(CAST(value AS TEXT), '$.complete'))
        FROM state WHERE federation = ?1 AND key >= 'stream/' AND key < 'stream0'),
    (SELECT json_group_object(substr(key, 6), json(CAST(value AS TEXT)))
        FROM state WHERE federation = ?1 AND key >= 'seen/' AND key < 'seen0')"""
_BLOCK = 512
_UNCOUNTED = "SELECT position, payload FROM log WHERE federation = ? AND position > ? ORDER BY position LIMIT 500"


class FolderSource:
    """The totals in the data folder. Each read prices only the batches that are new since the last."""

    def __init__(self, federation: str, settings: Settings) -> None:
        self._federation, self._kwh_per_byte = federation, settings.kwh_per_byte
        self._log = _ExistingFile(settings.data_dir / "log.db")
        self._series = _ExistingFile(settings.data_dir / "series.db")
        self._data_dir = settings.data_dir
        self._spool: Spool | None = None
        self._sum, self._mark, self._position = _Sum(), object(), 0

    def read(self) -> Totals:
        # Against the flow of batches, so that one that moves on meanwhile is met again, and never missed.
        spooled, is_whole = self._spooled()
        with closing(self._log), closing(self._series):
            has_log = self._log.is_ready()
            self._start_from_series(self._log.query("SELECT id FROM identity")[0][0] if has_log else "")
            for payload in self._uncounted() if has_log else ():
                if parse_deletion(payload):
                    self._sum = _Sum()
                else:
                    self._sum.add(payload, self._kwh_per_byte)
        for payload in spooled:
            self._sum.add(payload, self._kwh_per_byte)
        return Totals(self._sum.kwh, self._sum.grams, self._sum.round, lag_seconds=0.0, has_spool=is_whole)

    def _spooled(self) -> tuple[list[bytes], bool]:
        """The oldest batches in the spool, which every process on this folder shares, and whether they are all."""
        self._spool = self._spool or Spool.of(self._data_dir, self._federation)
        try:
            with closing(self._spool) as spool:
                waiting = spool.waiting(local=True) if spool.exists() else 0
                rows = spool.oldest(local=True) if waiting else []
        except (FedgaugeError, OSError):  # whoever writes to it tells of that
            return [], False
        return [payload for _, _, payload in rows], len(rows) >= waiting

    def _start_from_series(self, log_id: str) -> None:
        """Start again from what the processor has counted, if that has changed."""
        is_ready = self._series.is_ready()
        mark = self._series.query(_MARK, self._federation, log_id)[0] if is_ready else (None, None)
        if self._mark == (log_id, *mark):
            return
        start = _Sum()
        if is_ready:
            *mark, round, regions, streams, blocks = self._series.query(_COUNTED, self._federation, log_id)[0]
            sums = added(json.loads(regions))
            kwh, grams = by_phase(sums, "kwh")["total"], by_phase(sums, "g")["total"]
            seen = {key: block["bits"] for key, block in json.loads(blocks).items()}
            start = _Sum(kwh, grams, round or 0, json.loads(streams), seen)
        self._sum, self._mark, self._position = start, (log_id, *mark), mark[0] or 0

    def _uncounted(self) -> Iterator[bytes]:
        while rows := self._log.query(_UNCOUNTED, self._federation, self._position):
            yield from (payload for _, payload in rows)
            self._position = rows[-1][0]


@dataclass(slots=True)
class _Sum:
    """The energy and emissions of batches, each counted once however often it comes.

    As in the processor's state, `complete` has the number up to which each stream is counted, and `seen` a bit for each
    later batch, under its block and stream.
    """

    kwh: float = 0.0
    grams: float = 0.0
    round: int = 0
    complete: dict[str, int] = field(default_factory=dict)
    seen: dict[str, int] = field(default_factory=dict)

    def add(self, payload: bytes, kwh_per_byte: float) -> None:
        if isinstance(batch := parse_batch(payload), Batch) and self._is_new(batch.stream, batch.seq):
            for event, *_, kwh, grams in price_batch(batch, kwh_per_byte):
                self.kwh += kwh / SCALE
                self.grams += grams / SCALE
                self.round = max(self.round, event.round)

    def _is_new(self, stream: str, seq: int) -> bool:
        key, bit = f"{seq // _BLOCK}/{stream}", 1 << seq % _BLOCK
        if seq <= self.complete.get(stream, 0) or (bits := self.seen.get(key, 0)) & bit:
            return False
        self.seen[key] = bits | bit
        return True


class _ExistingFile(Database):
    """A SQLite file that is only read, and so is neither made nor migrated."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, Schema(), wait_seconds=5)
        self._file = path

    def is_ready(self) -> bool:
        return self._file.exists() and self.query("PRAGMA user_version")[0][0] > 0

    def _connect(self) -> sqlite3.Connection:
        # With `mode=ro`, the last connection to close could not remove the write-ahead log.
        return sqlite3.connect(f"{self._file.as_uri()}?mode=rw", uri=True, timeout=0, check_same_thread=False)
