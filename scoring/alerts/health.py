"""Each federation's present state, read from the series no more often than it changes."""

from dataclasses import dataclass, field
from itertools import takewhile

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, PartRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts.signals import BASELINE_ROUNDS, Forecast, Signal, forecast, is_over, signals
from fedgauge.scoring.scorer import present_score

_SITES_SECONDS = 15
_SITES_PER_PAUSE = 10_000


@dataclass(frozen=True, slots=True)
class Health:
    """One federation's present state: its batch counts, latest score, budget forecast and alert signals."""

    totals: FederationRow
    last: ScoreRow | None
    forecast: Forecast | None
    signals: dict[str, Signal]


@dataclass(slots=True)
class _Cache:
    """What was last read of one federation, and the versions that tell when to read it again."""

    batches: int = -1
    recent: list[ScoreRow] = field(default_factory=list)
    sites: list[PartRow] = field(default_factory=list)
    sites_version: tuple[int, bool, int] | None = None
    sites_at: float = 0.0


class HealthCheck:
    """Reads each federation's `Health` from the series, and caches the rows that have not changed."""

    def __init__(self, series: Series, profile: str, settings: AlertSettings) -> None:
        self._series, self._profile, self._settings = series, profile, settings
        self._caches: dict[str, _Cache] = {}

    def of_all(self, now: float) -> list[Health]:
        """The health of every federation, at the Unix time `now`."""
        return [self._of(totals, now) for totals in self._series.federations()]

    def _of(self, totals: FederationRow, now: float) -> Health:
        name = totals.federation
        cache = self._caches.setdefault(name, _Cache())
        last = present_score(self._series, name, self._profile)
        if last is None or is_over(last):
            cache.recent, cache.sites, cache.sites_version = [last] if last else [], [], None
        else:
            self._refresh(cache, totals, last, now)
        ahead = forecast(cache.recent, self._settings.budget_of(name)) if cache.recent else None
        return Health(totals, last, ahead, signals(totals, cache.recent, cache.sites, self._settings, now))

    def _refresh(self, cache: _Cache, totals: FederationRow, last: ScoreRow, now: float) -> None:
        # Scores follow the count of batches by a moment, so that count alone does not say they are current.
        if cache.batches != totals.batches or cache.recent[-1:] != [last]:
            first = max(1, last.round - last.window_rounds - BASELINE_ROUNDS - 1)
            stored = self._series.scores(totals.federation, self._profile, first)
            cache.recent = [*takewhile(lambda row: row.round < last.round, stored), last]
            cache.batches = totals.batches
        # There may be 100,000 sites, so within a round they are read only now and then.
        version, known = (last.round, last.open, totals.batches), cache.sites_version
        pause = _SITES_SECONDS * max(1, len(cache.sites) / _SITES_PER_PAUSE)
        if known is None or known[:2] != version[:2] or (known != version and now - cache.sites_at > pause):
            cache.sites = self._series.parts(totals.federation, "site")
            cache.sites_version, cache.sites_at = version, now
