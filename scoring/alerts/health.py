"""Each federation's present state, read from the series no more often than it changes."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, PartRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts import signals
from fedgauge.scoring.alerts.baselines import BASELINE_ROUNDS, Baseline
from fedgauge.scoring.alerts.latest import LatestScores
from fedgauge.scoring.alerts.rules import INCIDENT_KINDS
from fedgauge.scoring.alerts.signals import Forecast, Signal, forecast, is_over
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.measures import BUDGET_SPENT
from fedgauge.scoring.incidents.watcher import Record, Watcher
from fedgauge.scoring.incidents.wording import incident_document, shown_names

_SITES_SECONDS = 15
_SITES_PER_PAUSE = 10_000


@dataclass(frozen=True, slots=True)
class Health:
    """One federation's present state: its batch counts, latest score, budget forecast and alert signals.

    `incidents` holds those that stand and raise an alert, as JSON.
    """

    totals: FederationRow
    last: ScoreRow | None
    forecast: Forecast | None
    signals: dict[str, Signal]
    incidents: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The scoring service's own state at one moment: the age of its figures, and the processor's backlog if known."""

    at_ns: int
    age_seconds: float
    consumer_lag: int | None


@dataclass(slots=True)
class _Cache:
    """What was last read of one federation, and the versions that tell when to read it again."""

    baselines: dict[str, Baseline]
    deleted_at: float
    version: tuple[int, ScoreRow, bool] | None = None
    closed: ScoreRow | None = None  # the latest closed round with work in its window
    sites: list[PartRow] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    sites_version: tuple[int, bool, int] | None = None
    sites_at: float = 0.0


class HealthCheck:
    """Reads each federation's `Health` from the series, and caches the rows that have not changed."""

    def __init__(self, series: Series, profile: str, settings: AlertSettings, watcher: Watcher) -> None:
        self._series, self._profile, self._settings, self._watcher = series, profile, settings, watcher
        self._latest = LatestScores(series, profile)
        self._caches: dict[str, _Cache] = {}

    def of_all(self, now: float, scored_at: float | None = None) -> list[Health]:
        """The health of every federation, at the Unix time `now`. All that had arrived by `scored_at` is scored."""
        federations = self._series.federations()
        runs = {(totals.federation, totals.deleted_at) for totals in federations}
        self._caches = {name: cache for name, cache in self._caches.items() if (name, cache.deleted_at) in runs}
        scores = self._latest.of(federations, now, scored_at or 0.0)
        return [self._of(totals, last, now) for totals, last in zip(federations, scores, strict=True)]

    def _of(self, totals: FederationRow, last: ScoreRow | None, now: float) -> Health:
        name, settings = totals.federation, self._settings
        if last is None:
            return Health(totals, None, None, signals.of_telemetry(totals, now, has_an_end=True), [])
        if is_over(last):
            self._caches.pop(name, None)
            ahead = forecast(last, None, settings.budget_of(name))
            # Its alerts end with it, except that a spent budget stays spent.
            return Health(totals, last, ahead, signals.of_budget(ahead, last, self._accepted_g(totals)), [])

        thresholds = {"sustainability_dropped": settings.alert_sustainability_drop}
        thresholds["coverage_dropped"] = settings.alert_coverage_drop
        if (cache := self._caches.get(name)) is None:
            baselines = {name: Baseline(name, size) for name, size in thresholds.items()}
            cache = self._caches[name] = _Cache(baselines, totals.deleted_at)
        record = self._watcher.record(totals, self._series)
        self._read_scores(cache, totals, last, record)
        self._read_sites(cache, totals, last, now)
        closed = cache.closed
        ahead = forecast(last, closed, settings.budget_of(name))
        found = signals.of_telemetry(totals, now, has_an_end=signals.has_an_end(last, cache.sites))
        found |= signals.of_budget(ahead, last, self._accepted_g(totals))
        # An open round's figures swing while its sites report one by one.
        if closed:
            found |= signals.of_scores(closed, {name: one.drop for name, one in cache.baselines.items()})
            found["site_silent"] = signals.of_silent_sites(cache.sites, closed.round, settings.alert_missed_rounds)
        incidents = [incident_document(one, cache.names) for one in record.incidents if _raises_an_alert(one)]
        counts = Counter(one["name"] for one in incidents)
        found |= {kind.name: Signal(counts[kind.name], kind.text) for kind in INCIDENT_KINDS}
        return Health(totals, last, ahead, found, incidents)

    def _accepted_g(self, totals: FederationRow) -> float:
        """The emissions when a spent budget was last accepted. A higher budget than that is still to be kept."""
        rounds = [one.round for one in totals.accepted if one.incident.startswith(f"{BUDGET_SPENT.family}-")]
        row = next(self._series.scores(totals.federation, self._profile, max(rounds)), None) if rounds else None
        return row.cumulative.emissions_g["total"] if row else 0.0

    def _read_scores(self, cache: _Cache, totals: FederationRow, last: ScoreRow, record: Record) -> None:
        """Show the baselines the rounds that have closed since the last time, and the latest one in any case."""
        # Scores follow the count of batches by a moment, so that count alone does not say they are current.
        version = (totals.batches, last, record.grids_only_swing)
        if cache.version == version:
            return
        seen, kept = min(cache.closed.round if cache.closed else 0, last.round), last.window_rounds + BASELINE_ROUNDS
        stored = self._series.scores(totals.federation, self._profile, max(1, seen - kept - 1))
        closed: deque[ScoreRow] = deque(maxlen=kept + 1)
        for baseline in cache.baselines.values():
            baseline.accept(totals.accepted)
        for row in chain(takewhile(lambda row: row.round < last.round, stored), [last]):
            if not row.open and row.window.rounds:
                closed.append(row)
                for baseline in cache.baselines.values() if row.round > seen else ():
                    baseline.add(closed, is_latest=False, ignore_grids=record.grids_only_swing)
        for baseline in cache.baselines.values() if closed else ():
            baseline.add(closed, is_latest=True, ignore_grids=record.grids_only_swing)
        cache.closed, cache.version = closed[-1] if closed else None, version

    def _read_sites(self, cache: _Cache, totals: FederationRow, last: ScoreRow, now: float) -> None:
        # There may be 100,000 sites, so within a round they are read only now and then.
        version, known = (last.round, last.open, totals.batches), cache.sites_version
        pause = _SITES_SECONDS * max(1, len(cache.sites) / _SITES_PER_PAUSE)
        if known is None or known[:2] != version[:2] or (known != version and now - cache.sites_at > pause):
            cache.sites = self._series.parts(totals.federation, "site")
            cache.names, cache.sites_version, cache.sites_at = shown_names(cache.sites), version, now


def _raises_an_alert(incident: Incident) -> bool:
    # The budget's alert goes by the scores, which include the open round.
    return incident.last_round is None and incident.severity != "info" and incident.kind is not BUDGET_SPENT
