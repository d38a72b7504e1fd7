"""The scoring service on the data folder."""

import threading
import time
from collections.abc import Sequence

from filelock import FileLock, Timeout

from fedgauge.errors import UnavailableError
from fedgauge.infra.embedded.series import LAST_DELETION, SqliteSeries
from fedgauge.infra.watch_cache import RunCaches
from fedgauge.model.rows import ScoreRow
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.text import digest

_POLL_SECONDS = 0.05


class EmbeddedScoring:
    """Scores the rounds that have changed in `series.db`, by their revisions. `reader` is for other threads' use."""

    def __init__(self, settings: Settings, profile: Profile, reader: SqliteSeries) -> None:
        self._series, self._reader = SqliteSeries(settings.data_dir), reader
        self._caches = RunCaches(settings.data_dir)
        watcher = Watcher(settings.budget_of, self._caches.watches)
        self.scorer = Scorer(self._series, profile, settings.window_rounds, watcher, self._caches.snapshots)
        self._cursor = f"scores/{profile.name}"
        # The revisions up to which this process has noted the changes, and has scored them. None before it has looked.
        self._noted: int | None = None
        self._scored: int | None = None
        self._forgotten: dict[str, float] = {}
        self._thread_lock = threading.Lock()
        # Held while there is work, so that a slower process cannot store older scores over newer ones.
        path = settings.data_dir / f"scoring-{digest(profile.name)}.lock"
        self._process_lock = FileLock(path, mode=0o600, thread_local=False)

    def run(self, stop: threading.Event) -> None:
        """Score until `stop` is set."""
        try:
            while not stop.is_set():
                if not self._step():
                    self.scorer.save()
                    stop.wait(_POLL_SECONDS)
        finally:
            self._give_way()

    def catch_up(self) -> None:
        """Score all that has changed so far, or wait until the process that is at it has."""
        revision = self._series.revision()
        try:
            while (is_busy := self._step()) or self._scored is None or self._scored < revision:
                if not is_busy:
                    if self._noted is None and self._series.cursor(self._cursor) >= revision:
                        return
                    time.sleep(_POLL_SECONDS)
                elif self._scored is not None and self._scored > revision:
                    return
        finally:
            self._give_way()

    def backlog(self) -> range:
        """The revisions that have yet to be scored."""
        # This process's own scorer, if it runs one, has the latest snapshots to bring up to date as well.
        done = self._reader.cursor(self._cursor) if self._scored is None else self._scored
        return range(done, self._reader.revision())

    def has_caught_up(self, federation: str | None) -> bool:
        """Whether a federation's stored rounds are scored, or with None, those of each that has no long work."""
        if (noted := self._noted) is None:
            return not self.backlog()
        changed = self._reader.changes(noted)
        has_changed = bool(changed) if federation is None else federation in changed
        return not (has_changed or self._reader.cursor(LAST_DELETION) > noted or self.scorer.turns.has_work(federation))

    def remove_caches(self, federation: str) -> None:
        """Remove what the data folder has cached of a run."""
        self._caches.remove(federation)

    def close(self) -> None:
        """Cache what has been read, and close the connection."""
        self.scorer.save()
        self.scorer.watcher.save()
        self._series.database.close()

    def _step(self) -> bool:
        """Note what has changed, and do a slice of the work. Returns whether there is more that can be done now."""
        series, turns = self._series, self.scorer.turns
        with self._thread_lock:
            revision = series.revision()
            if (revision == self._noted and turns.oldest_position() is None) or not self._take_lock():
                return False
            if revision != self._noted:
                self._note(revision)
            self.scorer.work(self._write)
            oldest = turns.oldest_position()
            scored = revision if oldest is None else oldest
            if scored > series.cursor(self._cursor):
                series.set_cursor(self._cursor, scored)
            self._scored = scored
            if oldest is None:
                self._process_lock.release()
            return oldest is not None

    def _note(self, revision: int) -> None:
        series, is_first = self._series, self._noted is None
        since = series.cursor(self._cursor) if self._noted is None else self._noted
        if is_first or series.cursor(LAST_DELETION) > since:
            deletions = series.deletions()
            for federation, _ in deletions.items() - self._forgotten.items():
                self.scorer.forget(federation)
                if not is_first:  # this process may have cached the run since it was deleted
                    self.remove_caches(federation)
            self._forgotten = deletions
        if is_first:
            self.scorer.note(self.scorer.outdated(), since)
        self.scorer.note(series.changes(since), since)
        self._noted = revision

    def _write(self, rows: Sequence[ScoreRow]) -> None:
        """Store one federation's scores, unless its run has been deleted since the rounds were read."""
        series, federation = self._series, rows[0].federation
        with series.database.transaction():
            has_deletions = series.cursor(LAST_DELETION) > (self._noted or 0)
            if not has_deletions or series.deletions().get(federation) == self._forgotten.get(federation):
                series.write_scores(rows)

    def _take_lock(self) -> bool:
        try:
            if not self._process_lock.is_locked:
                self._process_lock.acquire(blocking=False)
        except Timeout:
            return False
        except OSError as error:
            raise UnavailableError(f"Cannot use {self._process_lock.lock_file}: {error.strerror}.") from error
        return True

    def _give_way(self) -> None:
        """Let other processes score. What was read before they did must then not be written, so passes begin again."""
        with self._thread_lock:
            self.scorer.turns.restart()
            self._process_lock.release()
