"""Each federation's present state, read from the series no more often than it changes."""

from dataclasses import dataclass, field

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, PartRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts.signals import BASELINE_ROUNDS, Outlook, Signal, is_over, outlook, signals

_SITES_SECONDS = 15
_SITES_PER_PAUSE = 10_000


@dataclass(frozen=True, slots=True)
class Health:
    totals: FederationRow
    last: ScoreRow | None
    outlook: Outlook | None
    signals: dict[str, Signal]


@dataclass(slots=True)
class _Read:
    batches: int = -1
    recent: list[ScoreRow] = field(default_factory=list)
    sites: list[PartRow] = field(default_factory=list)
    sites_version: tuple[int, bool, int] | None = None
    sites_at: float = 0.0


class HealthCheck:
    def __init__(self, series: Series, profile: str, settings: AlertSettings) -> None:
        self._series, self._profile, self._settings = series, profile, settings
        self._reads: dict[str, _Read] = {}

    def of_all(self, now: float) -> list[Health]:
        return [self._of(totals, now) for totals in self._series.federations()]

    def _of(self, totals: FederationRow, now: float) -> Health:
        name = totals.federation
        read = self._reads.setdefault(name, _Read())
        last = self._series.last_score(name, self._profile)
        if last is None or is_over(last):
            read.recent, read.sites, read.sites_version = [last] if last else [], [], None
        else:
            self._refresh(read, totals, last, now)
        ahead = outlook(read.recent, self._settings.budget_of(name)) if read.recent else None
        return Health(totals, last, ahead, signals(totals, read.recent, read.sites, self._settings, now))

    def _refresh(self, read: _Read, totals: FederationRow, last: ScoreRow, now: float) -> None:
        # Scores follow the count of batches by a moment, so that count alone does not say they are current.
        if read.batches != totals.batches or read.recent[-1:] != [last]:
            first = max(1, last.round - last.window_rounds - BASELINE_ROUNDS - 1)
            read.recent = list(self._series.scores(totals.federation, self._profile, first))
            read.batches = totals.batches
        # There may be 100,000 sites, so within a round they are read only now and then.
        version, known = (last.round, last.open, totals.batches), read.sites_version
        pause = _SITES_SECONDS * max(1, len(read.sites) / _SITES_PER_PAUSE)
        if known is None or known[:2] != version[:2] or (known != version and now - read.sites_at > pause):
            read.sites = self._series.parts(totals.federation, "site")
            read.sites_version, read.sites_at = version, now
