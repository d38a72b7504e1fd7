"""The part of a running federation's health that takes reading: its incidents, its recent scores and its sites."""

import math
from collections import Counter, deque
from collections.abc import Generator, Iterator
from itertools import chain, takewhile
from typing import Any, NamedTuple

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts import signals
from fedgauge.scoring.alerts.baselines import BASELINE_ROUNDS, Baseline
from fedgauge.scoring.alerts.rules import INCIDENT_KINDS
from fedgauge.scoring.alerts.signals import Signal
from fedgauge.scoring.alerts.sites import SiteTally
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.measures import BUDGET_SPENT
from fedgauge.scoring.incidents.watcher import Record, Watcher
from fedgauge.scoring.incidents.wording import incident_document

SCORES_PER_SLICE = 200
SITES_PER_SLICE = 1000
_SITES_SECONDS = 15
_SITES_PER_PAUSE = 10_000


class Findings(NamedTuple):
    """What a study found. `closed` is the latest closed round with work in its window.

    `incidents` holds those that stand and raise an alert, as JSON.
    """

    closed: ScoreRow | None
    has_server: bool
    signals: dict[str, Signal]
    incidents: list[dict[str, Any]]


def caught_up(watcher: Watcher, totals: FederationRow, series: Series) -> Generator[None, None, Record]:
    """Find a federation's incidents as they stand, and yield after each slice of that work but the last."""
    # The first reading to end may be one that another thread began before the latest change.
    for _ in range(2):
        while (record := watcher.glance(totals, series)) is None or watcher.is_behind(totals.federation):
            yield
    assert record is not None
    return record


class Study:
    """Reads one run in slices. `findings` are those of the last reading that was completed.

    Sites that have changed within a round are left for a reading after the Unix time `due_at`.
    """

    def __init__(self, series: Series, settings: AlertSettings, watcher: Watcher) -> None:
        self.findings: Findings | None = None
        self.due_at = math.inf
        self._series, self._settings, self._watcher = series, settings, watcher
        drops = {"sustainability_dropped": settings.alert_sustainability_drop}
        drops["coverage_dropped"] = settings.alert_coverage_drop
        self._baselines = {name: Baseline(name, size) for name, size in drops.items()}
        self._reading: Iterator[None] | None = None
        self._is_outdated = False
        self._sites: SiteTally | None = None
        self._sites_version: tuple[object, int] = (None, 0)
        self._sites_at = 0.0

    def outdate(self) -> None:
        """Note that the run has changed. A reading that has begun is followed by another."""
        self._is_outdated, self.due_at = True, math.inf

    def step(self, totals: FederationRow, last: ScoreRow, now: float) -> bool:
        """Do one slice, and return whether there is more to do. After an error, the reading starts anew."""
        reading, self._reading = self._reading, None
        if reading is None:
            reading, self._is_outdated = self._read(totals, last, now), False
        for _ in reading:
            self._reading = reading
            return True
        return self._is_outdated

    def _read(self, totals: FederationRow, last: ScoreRow, now: float) -> Iterator[None]:
        record = yield from caught_up(self._watcher, totals, self._series)
        closed = yield from self._read_scores(totals, last, record)
        standing = [one for one in record.incidents if _raises_an_alert(one)]
        sites = yield from self._read_sites(totals, last, closed, blamed(standing), now)
        found = {}
        # An open round's figures swing while its sites report one by one.
        if closed:
            found = signals.of_scores(closed, {name: one.drop for name, one in self._baselines.items()})
            found["site_silent"] = sites.silent()
        incidents = [incident_document(one, sites.names) for one in standing]
        counts = Counter(one["name"] for one in incidents)
        found |= {kind.name: Signal(counts[kind.name], kind.text) for kind in INCIDENT_KINDS}
        self.findings = Findings(closed, sites.has_server, found, incidents)

    def _read_scores(
        self, totals: FederationRow, last: ScoreRow, record: Record
    ) -> Generator[None, None, ScoreRow | None]:
        """Show the baselines the rounds that have closed since the last time, and the latest one in any case."""
        before = self.findings.closed if self.findings else None
        seen, kept = min(before.round if before else 0, last.round), last.window_rounds + BASELINE_ROUNDS
        stored = self._series.scores(totals.federation, last.profile, max(1, seen - kept - 1))
        closed: deque[ScoreRow] = deque(maxlen=kept + 1)
        for baseline in self._baselines.values():
            baseline.accept(totals.accepted)
        for count, row in enumerate(chain(takewhile(lambda row: row.round < last.round, stored), [last]), 1):
            if not row.open and row.window.rounds:
                closed.append(row)
                for baseline in self._baselines.values() if row.round > seen else ():
                    baseline.add(closed, is_latest=False, ignore_grids=record.grids_only_swing)
            if count % SCORES_PER_SLICE == 0:
                yield
        for baseline in self._baselines.values() if closed else ():
            baseline.add(closed, is_latest=True, ignore_grids=record.grids_only_swing)
        return closed[-1] if closed else None

    def _read_sites(
        self, totals: FederationRow, last: ScoreRow, closed: ScoreRow | None, wanted: frozenset[str], now: float
    ) -> Generator[None, None, SiteTally]:
        closed_round = closed.round if closed else 0
        version = ((last.round, last.open, closed_round, wanted), totals.batches)
        # There may be 100,000 sites, so within a round they are read only now and then.
        if self._sites and version[0] == self._sites_version[0]:
            if version == self._sites_version:
                return self._sites
            due_at = self._sites_at + _SITES_SECONDS * max(1, self._sites.count / _SITES_PER_PAUSE)
            if self._sites_at <= now < due_at:
                self.due_at = due_at
                return self._sites
        sites = SiteTally(closed_round, self._settings.alert_missed_rounds, wanted)
        for part in self._series.each_part(totals.federation, "site"):
            sites.add(part)
            if sites.count % SITES_PER_SLICE == 0:
                yield
        self._sites, self._sites_version, self._sites_at = sites, version, now
        return sites


def blamed(incidents: list[Incident]) -> frozenset[str]:
    """The keys of the sites that the wording of some incidents may name."""
    findings = (finding for incident in incidents for finding in incident.findings)
    return frozenset().union(*(one.sites for one in incidents), *(one.sites for one in findings))


def _raises_an_alert(incident: Incident) -> bool:
    # The budget's alert goes by the scores, which include the open round.
    return incident.last_round is None and incident.severity != "info" and incident.kind is not BUDGET_SPENT
