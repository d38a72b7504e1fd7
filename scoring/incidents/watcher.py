"""Keeping each federation's incidents current, reading each stored round once unless a late event changes it."""

import threading
from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Protocol

from fedgauge.model.progress import Progress
from fedgauge.model.rows import Acceptance, FederationRow, RoundRow
from fedgauge.model.series import Series
from fedgauge.pieces import in_pieces
from fedgauge.scoring.footprint.history import History
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.measures import GRID_DIRTIER
from fedgauge.scoring.incidents.watch import Watch

_SITES_PER_READ = 5000
# A copy of the watch is kept for going back to, once this many sites' rounds have been read since the last.
_LEAST_WORK_PER_COPY = 100
_LEAST_WORK_PER_SAVE = 5000
# The copies together hold about this many sites at most.
_SITES_IN_COPIES = 200_000


class Record(NamedTuple):
    """A run's incidents, and the history behind its footprint, up to its last closed `round`.

    `grids_only_swing` says that its mean grid goes up and down with the hour or the selection, and has not changed.
    """

    incidents: list[Incident]
    round: int
    grids_only_swing: bool
    history: History


class _Step(NamedTuple):
    """A closed round and the acceptances after it, with the run's progress and the watch's checksum once it is seen.

    `passed` has the rounds just below it that were strays until the run came to it.
    """

    row: RoundRow
    passed: list[RoundRow]
    accepted: list[Acceptance]
    progress: Progress
    checksum: bytes

    def work(self) -> int:
        """About how many rows it takes to read."""
        return 1 + int(self.row.sums.get("client_rounds", 0))


class WatchCache(Protocol):
    """Somewhere to keep watches between processes. It may lose them at any time."""

    def load(self, federation: str) -> list[Watch]:
        """The watches that were saved last, or none."""

    def save(self, federation: str, watches: list[Watch]) -> None:
        """Replace a federation's watches."""


class Watcher:
    """Finds incidents when it is asked for them, from the series. Any thread may call it."""

    def __init__(
        self, budget_of: Callable[[str], float | None] = lambda _: None, cache: WatchCache | None = None
    ) -> None:
        self._budget_of, self._cache = budget_of, cache
        self._runs: dict[str, _Run] = {}
        self._changed: dict[str, int] = {}
        self._lock = threading.Lock()

    def changed(self, federation: str, round: int) -> None:
        """Note that a federation's stored rounds have changed, from this one on."""
        with self._lock:
            self._changed[federation] = min(round, self._changed.get(federation, round))

    def record(self, totals: FederationRow, series: Series) -> Record:
        """A federation's incidents as they stand. It writes nothing."""
        name = totals.federation
        with self._lock:
            if (run := self._runs.get(name)) is None or run.deleted_at != totals.deleted_at:
                run = self._runs[name] = _Run(name, totals.deleted_at, self._budget_of(name), self._cache)
        with run.lock:
            with self._lock:
                changed = self._changed.pop(name, None)
            return run.record(series, totals.accepted, changed)

    def forget(self, federation: str) -> None:
        """Drop a deleted run's watch."""
        with self._lock:
            self._runs.pop(federation, None)
            self._changed.pop(federation, None)

    def save(self) -> None:
        """Cache each watch that has read much since it was last saved, and that is not being read now."""
        for run in list(self._runs.values()):
            if run.lock.acquire(blocking=False):
                try:
                    run.save()
                finally:
                    run.lock.release()


class _Run:
    """One federation's watch, and copies of it from earlier rounds: the older, the further apart."""

    def __init__(self, federation: str, deleted_at: float, budget_g: float | None, cache: WatchCache | None) -> None:
        self.lock = threading.Lock()
        self.deleted_at = deleted_at  # tells this run from an earlier or a later one of its name
        self._federation, self._cache = federation, cache
        self._copies = [Watch(budget_g)]
        self._copies[0].checksum = repr(budget_g).encode()
        self._watch: Watch | None = None  # None while it is in use, so that a failure leaves no half-read one
        self._accepted: tuple[Acceptance, ...] = ()
        self._record: Record | None = None
        self._uncopied_work = self._unsaved_work = 0

    def record(self, series: Series, accepted: tuple[Acceptance, ...], changed: int | None) -> Record:
        # Another thread may have brought newer acceptances than this one's, and none is ever withdrawn.
        new = set(accepted) - set(self._accepted) if accepted != self._accepted else set()
        if self._watch and self._record and changed is None and not new:
            return self._record
        self._accepted = tuple(sorted({*self._accepted, *new}))
        watch, self._watch = self._watch, None
        if rounds := [one.round for one in new] + ([] if changed is None else [changed]):
            self._copies[1:] = [copy for copy in self._copies[1:] if copy.round < min(rounds)]
            watch = watch if watch and watch.round < min(rounds) else None
        if self._record is None and self._cache:
            self._copies[1:] = self._still_true(self._cache.load(self._federation), series)
        if watch is None:
            watch, self._record, self._uncopied_work = self._copies[-1].copy(), None, 0
        self._read(series, watch)
        if self._record is None or self._record.round != watch.round:
            is_dirtier = any(change.measure.kind is GRID_DIRTIER for change in watch.ledger.standing())
            only_swing = watch.costs.grids_swing and not is_dirtier
            self._record = Record(watch.ledger.incidents(), watch.round, only_swing, watch.history.copy())
        self._watch = watch
        return self._record

    def save(self) -> None:
        # Saving costs about as much as reading a round of every site, for each copy.
        sites = sum(len(copy.last_seen) for copy in self._copies)
        if self._cache and self._unsaved_work >= max(_LEAST_WORK_PER_SAVE, 20 * sites):
            self._cache.save(self._federation, self._copies[1:])
            self._unsaved_work = 0

    def _still_true(self, cached: list[Watch], series: Series) -> list[Watch]:
        """Those of some watches that were shown just the rounds and acceptances that are stored now."""
        wanted, found = {watch.round: watch for watch in cached}, []
        for step in self._steps(series, self._copies[0]) if cached else ():
            if (watch := wanted.get(step.row.round)) and watch.checksum == step.checksum:
                found.append(watch)
        return found

    def _steps(self, series: Series, watch: Watch) -> Iterator[_Step]:
        """What a watch has yet to be shown."""
        round, checksum = watch.round, watch.checksum
        for row, passed, progress in _closed(series.rounds(self._federation, round + 1), watch.progress):
            accepted = [one for one in self._accepted if round < one.round <= row.round]
            marks = (checksum, row.round, row.stamp_ns, row.arrivals, row.last_at, accepted, passed)
            round, checksum = row.round, blake2b(repr(marks).encode(), digest_size=16).digest()
            yield _Step(row, passed, accepted, progress, checksum)

    def _read(self, series: Series, watch: Watch) -> None:
        for piece in in_pieces(self._steps(series, watch), _Step.work, _SITES_PER_READ):
            stored = series.readings(
                self._federation, (piece[0].passed or [piece[0].row])[0].round, piece[-1].row.round
            )
            readings = {number: list(group) for number, group in groupby(stored, attrgetter("round"))}
            ahead = sum(map(_Step.work, piece))
            for step in piece:
                # A copy that is far from the end would soon be dropped.
                if self._uncopied_work >= max(_LEAST_WORK_PER_COPY, len(watch.last_seen) / 8, ahead):
                    self._keep(watch)
                for row in (*step.passed, step.row):
                    watch.history.add(row, readings.get(row.round, ()))
                watch.look_at(step.row, readings.get(step.row.round, ()), step.accepted)
                watch.progress, watch.checksum, work = step.progress, step.checksum, step.work()
                self._uncopied_work += work
                self._unsaved_work += work
                ahead -= work

    def _keep(self, watch: Watch) -> None:
        """Keep a copy, and drop those that save little: going back then costs at most about twice the distance."""
        copies, self._uncopied_work = [*self._copies, watch.copy()], 0
        for index in range(len(copies) - 3, 0, -1):
            if copies[index + 1].round - copies[index - 1].round <= watch.round - copies[index + 1].round:
                del copies[index]
        most = max(2, _SITES_IN_COPIES // (len(watch.last_seen) or 1))
        self._copies = [copies[0], *copies[1:][-most:]]


def _closed(rows: Iterator[RoundRow], progress: Progress) -> Iterator[tuple[RoundRow, list[RoundRow], Progress]]:
    """The rounds that are over, without strays, each with the strays just below it and the run's progress after it."""
    latest = None
    passed: list[RoundRow] = []
    for row in rows:
        progress = progress.after(row)
        if progress.strays:
            passed.append(row)
            continue
        if latest:
            yield latest
        latest, passed = (row, passed, progress), []
    if latest and (latest[0].ended or progress.finished):
        yield latest
