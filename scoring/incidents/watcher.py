"""Keeping each federation's incidents current, reading each stored round once unless a late event changes it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from operator import attrgetter
from typing import NamedTuple

from fedgauge.model.progress import Progress
from fedgauge.model.rows import Acceptance, FederationRow, RoundRow
from fedgauge.model.seals import MODULUS, mark
from fedgauge.model.series import Series
from fedgauge.pieces import in_pieces
from fedgauge.scoring.checkpoints import Cache, last_true, thinned
from fedgauge.scoring.footprint.history import History
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.measures import GRID_DIRTIER
from fedgauge.scoring.incidents.watch import Watch
from fedgauge.scoring.slices import SLICE_SECONDS, Steps, advance, in_the_background

_SITES_PER_READ = 5000
# A copy of the watch is kept for going back to, once this many sites' rounds have been read since the last.
_LEAST_WORK_PER_COPY = 100
_LEAST_WORK_PER_SAVE = 5000
# The copies together hold about this many sites at most.
_SITES_IN_COPIES = 100_000


class Record(NamedTuple):
    """A run's incidents, and the history behind its footprint, up to its last closed `round`.

    `grids_only_swing` says that its mean grid goes up and down with the hour or the selection, and has not changed.
    """

    incidents: list[Incident]
    round: int
    grids_only_swing: bool
    history: History


class _Step(NamedTuple):
    """A closed round and the acceptances after it, with the run's progress once it is seen.

    `passed` has the rounds just below it that were strays until the run came to it.
    """

    row: RoundRow
    passed: list[RoundRow]
    accepted: list[Acceptance]
    progress: Progress

    def work(self) -> int:
        """About how many rows it takes to read."""
        return 1 + int(self.row.sums.get("client_rounds", 0))


class Watcher:
    """Finds incidents when it is asked for them, from the series. Any thread may call it."""

    def __init__(
        self, budget_of: Callable[[str], float | None] = lambda _: None, cache: Cache[Watch] | None = None
    ) -> None:
        self._budget_of, self._cache = budget_of, cache
        self._runs: dict[str, _Run] = {}
        self._changed: dict[str, int] = {}
        self._unsaved: set[_Run] = set()
        self._lock = threading.Lock()

    def changed(self, federation: str, round: int) -> None:
        """Note that a federation's stored rounds have changed, from this one on."""
        with self._lock:
            self._changed[federation] = min(round, self._changed.get(federation, round))

    def record(self, totals: FederationRow, series: Series) -> Record:
        """A federation's incidents as they stand. It writes nothing."""
        run = self._run_of(totals)
        with run.lock:
            run.finish()  # what a glance has begun
            self._begin(run, totals, series)
            run.finish()
            assert run.record is not None
            return run.record

    def glance(self, totals: FederationRow, series: Series, seconds: float = SLICE_SECONDS) -> Record | None:
        """Do one slice of that work, and return the last record that was complete, if there has been one."""
        run = self._run_of(totals)
        if run.lock.acquire(timeout=seconds):
            try:
                with in_the_background() if run.is_reading else nullcontext():
                    self._begin(run, totals, series)
                    run.advance(seconds)
            finally:
                run.lock.release()
        return run.record

    def is_behind(self, federation: str) -> bool:
        """Whether reading a federation's rounds has been begun and not finished, or another thread may be at it."""
        return (run := self._runs.get(federation)) is not None and (run.is_reading or run.lock.locked())

    def forget(self, federation: str) -> None:
        """Drop a deleted run's watch."""
        with self._lock:
            if run := self._runs.pop(federation, None):
                self._unsaved.discard(run)
            self._changed.pop(federation, None)

    def save(self) -> None:
        """Cache each watch that has read much since it was last saved, even halfway, unless it is in use now."""
        for run in self._unsaved.copy():
            if run.lock.acquire(blocking=False):
                try:
                    if not run.is_reading:
                        self._unsaved.discard(run)
                    run.save()
                finally:
                    run.lock.release()

    def _run_of(self, totals: FederationRow) -> "_Run":
        name = totals.federation
        with self._lock:
            if (run := self._runs.get(name)) is None or run.deleted_at != totals.deleted_at:
                run = self._runs[name] = _Run(name, totals.deleted_at, self._budget_of(name), self._cache)
        return run

    def _begin(self, run: "_Run", totals: FederationRow, series: Series) -> None:
        """Have a run read what has changed, unless it is still reading."""
        if not run.is_reading:
            with self._lock:
                changed = self._changed.pop(totals.federation, None)
            run.begin(series, totals, changed)
            if run.is_reading and self._cache:
                self._unsaved.add(run)


class _Run:
    """One federation's watch, and copies of it from earlier rounds: the older, the further apart."""

    def __init__(self, federation: str, deleted_at: float, budget_g: float | None, cache: Cache[Watch] | None) -> None:
        self.lock = threading.Lock()
        self.deleted_at = deleted_at  # tells this run from an earlier or a later one of its name
        self.record: Record | None = None
        self._federation, self._cache = federation, cache
        self._copies = [Watch(budget_g)]
        self._watch: Watch | None = None  # None while it is in use, so that a failure leaves no half-read one
        self._reading: Steps | None = None
        self._accepted: tuple[Acceptance, ...] = ()
        self._uncopied_work = self._unsaved_work = 0

    @property
    def is_reading(self) -> bool:
        return self._reading is not None

    def begin(self, series: Series, totals: FederationRow, changed: int | None) -> None:
        """Go back to before a changed round and any new acceptance. `advance` then reads on from there."""
        # Another thread may have brought newer acceptances than this one's, and none is ever withdrawn.
        new = set(totals.accepted) - set(self._accepted) if totals.accepted != self._accepted else set()
        if self._watch and changed is None and not new:
            return
        self._accepted = tuple(sorted({*self._accepted, *new}))
        watch, self._watch = self._watch, None
        if rounds := [one.round for one in new] + ([] if changed is None else [changed]):
            self._copies[1:] = [copy for copy in self._copies[1:] if copy.round < min(rounds)]
            watch = watch if watch and watch.round < min(rounds) else None
        self._reading = self._read_on(series, watch)

    def advance(self, seconds: float) -> None:
        """Go on reading for about this long."""
        try:
            if self._reading and advance(self._reading, seconds):
                self._reading = None
        except BaseException:
            self._reading = None
            raise

    def finish(self) -> None:
        """Read to the end, giving way to other threads if that takes long."""
        self.advance(SLICE_SECONDS)
        while self.is_reading:
            with in_the_background():
                self.advance(SLICE_SECONDS)

    def save(self) -> None:
        # Saving costs about as much as reading a round of every site, for each copy.
        sites = sum(len(copy.last_seen) for copy in self._copies)
        if self._cache and self._unsaved_work >= max(_LEAST_WORK_PER_SAVE, 20 * sites):
            self._cache.save(self._federation, self._copies[1:])
            self._unsaved_work = 0

    def _read_on(self, series: Series, watch: Watch | None) -> Steps:
        if self.record is None and len(self._copies) == 1:
            yield from self._restore(series)
        record = self.record if watch else None
        if watch is None:
            watch, self._uncopied_work = self._copies[-1].copy(), 0
        yield from self._read(series, watch)
        if record is None or record.round != watch.round:
            is_dirtier = any(change.measure.kind is GRID_DIRTIER for change in watch.ledger.standing())
            only_swing = watch.costs.grids_swing and not is_dirtier
            self.record = Record(watch.ledger.incidents(), watch.round, only_swing, watch.history.copy())
        self._watch = watch

    def _restore(self, series: Series) -> Steps:
        """Take over the cached watches that were shown just the budget, rounds and acceptances that there are now."""
        cached = [
            watch
            for watch in (self._cache.load(self._federation) if self._cache else ())
            if watch.budget_g == self._copies[0].budget_g
            and watch.accepted == tuple(one for one in self._accepted if one.round <= watch.round)
        ]
        if cached and (totals := series.federation(self._federation)):
            true = yield from last_true(series, totals, {watch.round: watch.checksum for watch in cached})
            self._copies[1:] = [watch for watch in cached if watch.round <= true]

    def _steps(self, series: Series, watch: Watch) -> Iterator[_Step]:
        """What a watch has yet to be shown."""
        round = watch.round
        for row, passed, progress in _closed(series.rounds(self._federation, round + 1), watch.progress):
            yield _Step(row, passed, [one for one in self._accepted if round < one.round <= row.round], progress)
            round = row.round

    def _read(self, series: Series, watch: Watch) -> Steps:
        for piece in in_pieces(self._steps(series, watch), _Step.work, _SITES_PER_READ):
            first, readings = (piece[0].passed or [piece[0].row])[0].round, defaultdict(list)
            for reading in series.readings(self._federation, first, piece[-1].row.round):
                readings[reading.round].append(reading)
                yield
            ahead = sum(map(_Step.work, piece))
            for step in piece:
                # A copy that is far from the end would soon be dropped.
                if self._uncopied_work >= max(_LEAST_WORK_PER_COPY, len(watch.last_seen) / 8, ahead):
                    self._keep(watch)
                for row in (*step.passed, step.row):
                    watch.history.add(row, readings[row.round])
                    watch.checksum = (watch.checksum + mark(row)) % MODULUS
                watch.look_at(step.row, readings.pop(step.row.round), step.accepted)
                watch.progress, work = step.progress, step.work()
                self._uncopied_work += work
                self._unsaved_work += work
                ahead -= work
                yield

    def _keep(self, watch: Watch) -> None:
        copies, self._uncopied_work = thinned([*self._copies, watch.copy()], attrgetter("round")), 0
        most = max(1, _SITES_IN_COPIES // (len(watch.last_seen) or 1))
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
