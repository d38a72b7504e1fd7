"""The pipeline on two SQLite files. Any number of processes may run it on one data folder at once."""

import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.errors import FedgaugeError
from fedgauge.hardware_refs.stored_table import load_catalogue
from fedgauge.infra.embedded import health
from fedgauge.infra.embedded.series import LAST_DELETION, SqliteSeries, SqliteStore
from fedgauge.infra.health import Check
from fedgauge.infra.watch_cache import WatchFiles
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.model.events import parse_batch
from fedgauge.pieces import in_pieces
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.stream_processor.commit import Rewrite, names_in
from fedgauge.stream_processor.deleted_runs import completed, erasable, erase, present_run
from fedgauge.stream_processor.process import Arrival, process
from fedgauge.transports.folder import ERASED, FolderLog

_RECORDS_PER_COMMIT = 2000
_ROWS_PER_REWRITE = 10_000
_POLL_SECONDS = 0.05
_ERASE_PAUSE_SECONDS = 0.005
_CHORES_SECONDS = 5.0
_SECONDS_PER_DAY = 86_400
_PRUNED = "The totals lack %s batches that were pruned from the log. Restore %s from a backup to get them back."

_log = logging.getLogger("fedgauge")


class Embedded:
    """The Pipeline on the data folder."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings = settings
        self.log = FolderLog(settings.data_dir)
        self.series = SqliteSeries(settings.data_dir)
        self._writer = SqliteSeries(settings.data_dir)
        self._watch_files = WatchFiles(settings.data_dir)
        watcher = Watcher(settings.budget_of, self._watch_files)
        self.scorer = Scorer(self._writer, profile, settings.window_rounds, watcher)
        self._score_cursor = f"scores/{self.scorer.profile.name}"
        self._scored: int | None = None
        self._forgotten: dict[str, float] = {}
        self._unreadable_spools: set[str] = set()

    def prepare(self) -> None:
        self.log.end()
        self._writer.revision()

    def payloads(self, federation: str) -> Iterator[bytes]:
        position, deletion = self._last_deletion(federation)
        return present_run(self.log.payloads(federation, position), deletion)

    def run_processor(self, stop: threading.Event) -> None:
        chores_at, pruning = 0.0, False
        with health.as_a_processor(self._settings.data_dir):
            while not stop.is_set():
                if time.monotonic() >= chores_at:
                    self._collect_spools()
                    chores_at, pruning = time.monotonic() + _CHORES_SECONDS, True
                pruning = pruning and self._prune()
                if not self._process():
                    stop.wait(_POLL_SECONDS)

    def run_scorer(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._score()
            stop.wait(_POLL_SECONDS)

    def catch_up(self, *, scores: bool) -> None:
        self._collect_spools()
        end, cursor = self.log.end(), self._log_cursor()
        while self._writer.cursor(cursor) < end and self._process():
            pass
        while self._prune():
            time.sleep(_POLL_SECONDS)  # collectors wait for the same lock
        if scores:
            self._score()

    def rebuild(self, federation: str | None, notify: Callable[[str], object]) -> list[str]:
        self.catch_up(scores=False)
        chosen = [name for name in self._writer.federations_with_state() if federation in (None, name)]
        for name in chosen:
            # One transaction, or a running scoring service would score the whole run again after each piece.
            with self._writer.database.transaction() as sql:
                store = SqliteStore(sql, name)
                for piece in in_pieces(names_in(store.keys()), lambda _: 1, _ROWS_PER_REWRITE):
                    self._writer.write(process([(Rewrite(name, piece), 0, store)], self._settings.kwh_per_byte))
            self._score()
        return chosen

    def holds(self, federation: str) -> bool:
        self.catch_up(scores=False)
        return (
            any(row.federation == federation for row in self.series.federations())
            or federation in self.series.federations_with_state()
            or self.log.has_before(federation, self.log.last_deletion(federation)[0])
        )

    def delete(self, federation: str) -> None:
        self._watch_files.remove(federation)
        earlier = self._writer.deletions().get(federation)
        self.log.add_deletion(federation, Deletion(federation, secrets.token_hex(16), time.time()).payload())
        self.catch_up(scores=False)
        if self._writer.deletions().get(federation) == earlier:
            raise FedgaugeError("A processor of an earlier release passed the deletion over. Stop it, and try again.")
        self.scorer.forget(federation)
        position, deletion = self._last_deletion(federation)
        assert deletion is not None
        self.log.replace(position, deletion.payload())
        # Or a loss of power could take the series back to a point from which the log no longer leads here.
        self._writer.database.sync()
        while self.log.erase(federation, position, _RECORDS_PER_COMMIT) == _RECORDS_PER_COMMIT:
            time.sleep(_ERASE_PAUSE_SECONDS)  # collectors wait for the same lock

    def deletions(self) -> dict[str, float]:
        return self.series.deletions()

    def settled(self, *, scores: bool) -> bool:
        return not (self.consumer_lag() or (scores and self.backlog(scores=True)))

    def backlog(self, *, scores: bool) -> dict[int, range]:
        if scores:
            # This process's own scorer, if it runs one, has the latest snapshots to bring up to date as well.
            done = self.series.cursor(self._score_cursor) if self._scored is None else self._scored
            waiting = range(done, self.series.revision())
        else:
            waiting = range(self.series.cursor(self._log_cursor()), self.log.end())
        return {0: waiting} if waiting else {}

    def consumer_lag(self) -> int:
        return sum(map(len, self.backlog(scores=False).values()))

    def checks(self) -> list[Check]:
        log, series = self._settings.data_dir / "log.db", self._settings.data_dir / "series.db"
        return [
            *health.file_checks("log", log),
            *health.file_checks("store", series),
            health.processor_check(series, self.consumer_lag),
        ]

    def publish_status(self, federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> None:
        """Grafana does not read the data folder."""

    def publish_fleet(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Grafana does not read the data folder."""

    def close(self) -> None:
        self.scorer.watcher.save()
        self.log.close()
        self.series.database.close()
        self._writer.database.close()

    def _log_cursor(self) -> str:
        return f"log/{self.log.identity()}"

    def _last_deletion(self, federation: str) -> tuple[int, Deletion | None]:
        """The position of a federation's latest deletion, and that with all that the records before it could tell."""
        position, payload = self.log.last_deletion(federation)
        if (deletion := parse_deletion(payload)) and deletion.since is None:
            self.catch_up(scores=False)
            with self._writer.database.transaction() as sql:
                store = SqliteStore(sql, federation)
                deletion = completed(deletion, store, store.keys())
        return position, deletion

    def _collect_spools(self) -> None:
        """Take in what killed training processes had spooled for this folder."""
        for spool in Spool.all_local(self._settings.data_dir):
            try:
                with closing(spool):
                    spool.drain(self.log.send, local=True)
            except (FedgaugeError, OSError) as error:
                if str(error) not in self._unreadable_spools:
                    self._unreadable_spools.add(str(error))
                    _log.warning("Spooled events cannot be collected: %s", error)

    def _prune(self) -> bool:
        """Delete one piece of what has been counted and is past its time. True if there may be more."""
        if (days := self._settings.log_retention_days) is None:
            return False
        counted = self._writer.cursor(self._log_cursor())
        # Or a loss of power could take the series back to before records that the log no longer has.
        self._writer.database.sync()
        return self.log.prune(counted, days * _SECONDS_PER_DAY, _RECORDS_PER_COMMIT) == _RECORDS_PER_COMMIT

    def _process(self) -> bool:
        """Aggregate the next records. State, rows and position commit together. False if there were none."""
        settings, cursor = self._settings, self._log_cursor()
        position, end = self._writer.cursor(cursor), self.log.end()
        if position >= end:
            return False
        records = self.log.after(position, _RECORDS_PER_COMMIT)
        # A deletion has a commit to itself.
        records = list(takewhile(lambda record: not parse_deletion(record[2]), records)) or records[:1]
        reached = records[-1][0] if records else end
        self._writer.checkpoint()
        with self._writer.database.transaction() as sql:
            if self._writer.cursor(cursor) == position:  # or else another process has just done these
                unread = iter(records)
                if records and (deletion := parse_deletion(records[0][2])):
                    next(unread)
                    store = SqliteStore(sql, deletion.federation)
                    erase(store, erasable(store.keys()), deletion)
                    self._writer.delete(deletion.federation, deletion.at)
                arrivals = (_arrival(sql, payload, at) for _, at, payload in unread if payload != ERASED)
                self._writer.write(process(arrivals, settings.kwh_per_byte, lambda: load_catalogue(settings)))
                if left := len(list(unread)):  # for the next commit
                    records = records[:-left]
                    reached = records[-1][0]
                self._writer.set_cursor(cursor, reached)
                if lacking := reached - position - len(records):
                    _log.warning(_PRUNED, f"{lacking:,}", self._writer.database.path)
        return True

    def _score(self) -> None:
        writer = self._writer
        if self._scored == writer.revision():
            return
        # Under the write lock, so that a slower process cannot store older scores over newer ones.
        with writer.database.transaction():
            revision = writer.revision()
            if self._scored is None or writer.cursor(LAST_DELETION) > self._scored:
                self._forget_deleted()
            changes = writer.changes(writer.cursor(self._score_cursor) if self._scored is None else self._scored)
            if self._scored is None:
                for federation, first in self.scorer.outdated().items():
                    changes[federation] = min(first, changes.get(federation, first))
            self.scorer.revise(changes, writer.write_scores)
            writer.set_cursor(self._score_cursor, revision)
        self._scored = revision

    def _forget_deleted(self) -> None:
        deletions = self._writer.deletions()
        for federation, _ in deletions.items() - self._forgotten.items():
            self.scorer.forget(federation)
            if self._scored is not None:  # this process may have cached the run since it was deleted
                self._watch_files.remove(federation)
        self._forgotten = deletions


def _arrival(sql: sqlite3.Connection, payload: bytes, received_at: float) -> Arrival:
    record = parse_batch(payload)
    return record, received_at, SqliteStore(sql, record.federation)
