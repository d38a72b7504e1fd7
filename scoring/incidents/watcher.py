"""Keeping each federation's incidents current, reading each stored round once unless a late event changes it."""

import threading
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from fedgauge.model.progress import Progress
from fedgauge.model.rows import Acceptance, FederationRow, RoundRow
from fedgauge.model.series import Series
from fedgauge.pieces import in_pieces
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.measures import GRID_DIRTIER
from fedgauge.scoring.incidents.watch import Watch

_SITES_PER_READ = 5000
# A copy of the watch is kept for going back to, once this many sites' rounds have been read since the last.
_LEAST_WORK_PER_COPY = 100
# The copies together hold about this many sites at most.
_SITES_IN_COPIES = 200_000


class Record(NamedTuple):
    """A run's incidents, up to its last closed `round`.

    `grids_only_swing` says that its mean grid goes up and down with the hour or the selection, and has not changed.
    """

    incidents: list[Incident]
    round: int
    grids_only_swing: bool


class Watcher:
    """Finds incidents when it is asked for them, from the series. Any thread may call it."""

    def __init__(self, budget_of: Callable[[str], float | None] = lambda _: None) -> None:
        self._budget_of = budget_of
        self._runs: dict[str, _Run] = {}
        self._changed: dict[str, int] = {}
        self._lock = threading.Lock()

    def changed(self, federation: str, round: int) -> None:
        """Note that a federation's stored rounds have changed, from this one on."""
        with self._lock:
            self._changed[federation] = min(round, self._changed.get(federation, round))

    def record(self, totals: FederationRow, series: Series) -> Record:
        """A federation's incidents as they stand."""
        name = totals.federation
        with self._lock:
            run = self._runs.get(name) or self._runs.setdefault(name, _Run(name, self._budget_of(name)))
        with run.lock:
            with self._lock:
                changed = self._changed.pop(name, None)
            return run.record(series, totals.accepted, changed)


class _Run:
    """One federation's watch, and copies of it from earlier rounds: the older, the further apart."""

    def __init__(self, federation: str, budget_g: float | None) -> None:
        self.lock = threading.Lock()
        self._federation = federation
        self._copies = [Watch(budget_g)]
        self._watch: Watch | None = None  # None while it is in use, so that a failure leaves no half-read one
        self._accepted: tuple[Acceptance, ...] = ()
        self._record: Record | None = None
        self._work = 0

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
        if watch is None:
            watch, self._record, self._work = self._copies[-1].copy(), None, 0
        self._read(series, watch)
        if self._record is None or self._record.round != watch.round:
            is_dirtier = any(change.measure.kind is GRID_DIRTIER for change in watch.ledger.standing())
            self._record = Record(watch.ledger.incidents(), watch.round, watch.costs.grids_swing and not is_dirtier)
        self._watch = watch
        return self._record

    def _read(self, series: Series, watch: Watch) -> None:
        rounds = _closed(series.rounds(self._federation, watch.round + 1), watch.progress)
        for piece in in_pieces(rounds, lambda one: 1 + one[0].sums.get("client_rounds", 0), _SITES_PER_READ):
            stored = series.readings(self._federation, piece[0][0].round, piece[-1][0].round)
            readings = {number: list(group) for number, group in groupby(stored, attrgetter("round"))}
            ahead = sum(map(len, readings.values())) + len(piece)
            for row, progress in piece:
                # A copy that is far from the end would soon be dropped.
                if self._work >= max(_LEAST_WORK_PER_COPY, len(watch.last_seen) / 8, ahead):
                    self._keep(watch)
                sites = readings.get(row.round, ())
                watch.look_at(row, sites, [one for one in self._accepted if watch.round < one.round <= row.round])
                watch.progress = progress
                self._work, ahead = self._work + 1 + len(sites), ahead - 1 - len(sites)

    def _keep(self, watch: Watch) -> None:
        """Keep a copy, and drop those that save little: going back then costs at most about twice the distance."""
        copies, self._work = [*self._copies, watch.copy()], 0
        for index in range(len(copies) - 3, 0, -1):
            if copies[index + 1].round - copies[index - 1].round <= watch.round - copies[index + 1].round:
                del copies[index]
        most = max(2, _SITES_IN_COPIES // (len(watch.last_seen) or 1))
        self._copies = [copies[0], *copies[1:][-most:]]


def _closed(rows: Iterator[RoundRow], progress: Progress) -> Iterator[tuple[RoundRow, Progress]]:
    """The rounds that are over, without strays, each with the run's progress after it."""
    latest = None
    for row in rows:
        progress = progress.after(row)
        if not progress.strays:
            if latest:
                yield latest
            latest = row, progress
    if latest and (latest[0].ended or progress.finished):
        yield latest
