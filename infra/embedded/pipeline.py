"""The pipeline on two SQLite files. Any number of processes may run it on one data folder at once."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedgauge.errors import FedgaugeError
from fedgauge.infra.embedded import health
from fedgauge.infra.embedded.places import DAMAGED, PENDING, Places
from fedgauge.infra.embedded.pricings import Pricings
from fedgauge.infra.embedded.processor import Processor
from fedgauge.infra.embedded.rebuild_lock import as_the_only_rebuild
from fedgauge.infra.embedded.rebuilding import Rebuild, allowing_for_gaps
from fedgauge.infra.embedded.scoring import EmbeddedScoring
from fedgauge.infra.embedded.scratch import scratch_series
from fedgauge.infra.embedded.series import SqliteSeries, SqliteStore
from fedgauge.infra.embedded.series_file import remove_remains
from fedgauge.infra.embedded.spools import LocalSpools
from fedgauge.infra.health import Check
from fedgauge.infra.rebuilt import Rebuilt
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.profile import Profile
from fedgauge.settings import Settings
from fedgauge.stream_processor.deleted_runs import completed, present_run
from fedgauge.transports.folder import FolderLog

_RECORDS_PER_COMMIT = 500  # that are pruned or erased
_ROWS_PER_REWRITE = 10_000
_POLL_SECONDS = 0.05
_PAUSE_SECONDS = 0.005
_CHORES_SECONDS = 5.0
_SECONDS_PER_DAY = 86_400

_log = logging.getLogger("fedgauge")


class Embedded:
    """The Pipeline on the data folder."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings = settings
        remove_remains(settings.data_dir / "series.db")
        self.log = FolderLog(settings.data_dir)
        self.series = SqliteSeries(settings.data_dir)
        # The processor has connections of its own, so that it waits for no sender and no reader.
        self._records, self._writer = FolderLog(settings.data_dir), SqliteSeries(settings.data_dir)
        self._scoring = EmbeddedScoring(settings, profile, self.series)
        self.scorer = self._scoring.scorer
        self._spools = LocalSpools(settings.data_dir, self.log)

    def prepare(self) -> None:
        self.log.end()
        self._writer.revision()

    def payloads(self, federation: str) -> Iterator[bytes]:
        position, deletion = self._last_deletion(federation)
        return present_run(self.log.payloads(federation, position), deletion)

    def run_processor(self, stop: threading.Event) -> None:
        processor, chores, chores_at = self._processor(), None, 0.0
        with health.as_a_processor(self._settings.data_dir):
            while not stop.is_set():
                if chores is None and time.monotonic() >= chores_at:
                    chores = self._chores()
                deadline = time.monotonic() + _PAUSE_SECONDS
                if chores is not None and all(time.monotonic() < deadline for _ in chores):
                    chores, chores_at = None, time.monotonic() + _CHORES_SECONDS
                if not processor.step():
                    stop.wait(_POLL_SECONDS if chores is None else _PAUSE_SECONDS)

    def run_scorer(self, stop: threading.Event) -> None:
        self._scoring.run(stop)

    def catch_up(self, *, scores: bool) -> None:
        self._collect_spools()
        for name in self._processor().catch_up():
            if self._places().of(name).is_held:
                _log.warning("%r is being rebuilt, so its latest batches are not counted yet.", name)
        while self._prune():
            time.sleep(_PAUSE_SECONDS)  # collectors wait for the same lock
        if scores:
            self._scoring.catch_up()

    def rebuild(
        self, federation: str | None, notify: Callable[[str], object], *, reprice: bool = False
    ) -> list[Rebuilt]:
        self._collect_spools()
        self.prepare()
        data_dir, pricing = self._settings.data_dir, Pricings(self._settings, self.log).present()
        names, done = self._writer.names() | self.log.federations(), []
        # Before anything new is counted, which on a lost state would write wrong rows over good ones.
        with as_the_only_rebuild(data_dir, notify), scratch_series(data_dir) as scratch:
            for name in ["", *sorted(names)] if federation is None else names & {federation}:
                done.append(Rebuild(name, self._records, self._writer, notify).run(scratch, pricing, reprice=reprice))
                self._scoring.remove_caches(name)
        self._processor().catch_up(federation)
        self._scoring.catch_up()
        left = self._writer.names()
        done = [one for one in done if one.obstacle or one.federation in left]
        return allowing_for_gaps(done, federation, self.log, self._writer, notify)

    def holds(self, federation: str) -> bool:
        self._collect_spools()
        self._catch_up_with(federation)
        return (
            federation in self.series.names()
            or self.log.has_before(federation, self.log.last_deletion(federation)[0])
            or self._places().of(federation).is_damaged
        )

    def delete(self, federation: str) -> None:
        self._scoring.remove_caches(federation)
        earlier = self._writer.deletions().get(federation)
        self.log.add_deletion(federation, Deletion(federation, secrets.token_hex(16), time.time()).payload())
        self._catch_up_with(federation)
        if self._writer.deletions().get(federation) == earlier:
            raise FedgaugeError("A processor of an earlier release passed the deletion over. Stop it, and try again.")
        self.scorer.forget(federation)
        position, deletion = self._last_deletion(federation)
        assert deletion is not None
        self.log.replace(position, deletion.payload())
        # Or a loss of power could take the series back to a point from which the log no longer leads here.
        self._writer.database.sync()
        while self.log.erase(federation, position, _RECORDS_PER_COMMIT) == _RECORDS_PER_COMMIT:
            time.sleep(_PAUSE_SECONDS)  # collectors wait for the same lock

    def deletions(self) -> dict[str, float]:
        return self.series.deletions()

    def settled(self, *, scores: bool) -> bool:
        is_counting = self.backlog(scores=False) or self.series.cursors(PENDING)
        return not (is_counting or (scores and self.backlog(scores=True)))

    def has_caught_up(self, federation: str | None) -> bool:
        if federation is None:
            return not self.backlog(scores=False) and self._scoring.has_caught_up(None)
        end = self.log.end()
        place = self._places().of(federation)
        is_waiting = not place.is_damaged and self.log.has_between(federation, place.counted, end)
        return not is_waiting and self._scoring.has_caught_up(federation)

    def backlog(self, *, scores: bool) -> dict[int, range]:
        if scores:
            return {0: waiting} if (waiting := self._scoring.backlog()) else {}
        waiting = range(self._places().counted(), self.log.end())
        return {0: waiting} if waiting else {}

    def consumer_lag(self) -> int:
        if not (waiting := self.backlog(scores=False).get(0)):
            return 0
        ahead = self._places().ahead().items()
        done = sum(self.log.count_between(name, waiting.start, min(at, waiting.stop)) for name, at in ahead)
        return len(waiting) - done

    def checks(self) -> list[Check]:
        log, series = self._settings.data_dir / "log.db", self._settings.data_dir / "series.db"
        return [
            *health.file_checks("log", log),
            *health.file_checks("store", series),
            health.processor_check(series, self.consumer_lag),
            health.damage_check(lambda: self.series.cursors(DAMAGED)),
        ]

    def publish_status(self, federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> None:
        """Grafana does not read the data folder."""

    def publish_fleet(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Grafana does not read the data folder."""

    def close(self) -> None:
        self._scoring.close()
        self.log.close()
        self._records.close()
        self.series.database.close()
        self._writer.database.close()

    def _places(self) -> Places:
        return Places(self.series, self.log.identity())

    def _processor(self) -> Processor:
        return Processor(self._settings, self._records, self._writer)

    def _catch_up_with(self, federation: str) -> None:
        """Count a federation's records, after any rebuild of it."""
        while self._processor().catch_up(federation) and self._places().of(federation).is_held:
            time.sleep(_POLL_SECONDS)

    def _last_deletion(self, federation: str) -> tuple[int, Deletion | None]:
        """The position of a federation's latest deletion, and that with all that the records before it could tell."""
        position, payload = self.log.last_deletion(federation)
        if (deletion := parse_deletion(payload)) and deletion.since is None:
            self._catch_up_with(federation)
            with self._writer.database.transaction() as sql:
                store = SqliteStore(sql, federation)
                deletion = completed(deletion, store, store.keys())
        return position, deletion

    def _collect_spools(self) -> None:
        for _ in self._spools.collect():
            pass

    def _chores(self) -> Iterator[None]:
        """Collect the spools and prune the log, in small steps."""
        yield from self._spools.collect()
        while self._prune():
            yield

    def _prune(self) -> bool:
        """Delete one piece of what has been counted and is past its time. True if there may be more."""
        if (days := self._settings.log_retention_days) is None:
            return False
        counted = self._places().counted()
        # Or a loss of power could take the series back to before records that the log no longer has.
        self._writer.database.sync()
        return self.log.prune(counted, days * _SECONDS_PER_DAY, _RECORDS_PER_COMMIT) == _RECORDS_PER_COMMIT
