"""Each federation's present state, read from the series no more often than it changes."""

from dataclasses import dataclass

from fedgauge.alert_settings import AlertSettings
from fedgauge.scoring.signals import BASELINE_ROUNDS, Outlook, Signal, is_over, outlook, signals
from fedgauge.series import FederationRow, PartRow, ScoreRow, Series


@dataclass(frozen=True, slots=True)
class Health:
    totals: FederationRow
    last: ScoreRow | None
    outlook: Outlook | None
    signals: dict[str, Signal]


@dataclass(frozen=True, slots=True)
class _Read:
    batches: int
    recent: list[ScoreRow]
    sites: list[PartRow]


class HealthCheck:
    def __init__(self, series: Series, profile: str, settings: AlertSettings) -> None:
        self._series, self._profile, self._settings = series, profile, settings
        self._reads: dict[str, _Read] = {}

    def of_all(self, now: float) -> list[Health]:
        return [self._of(totals, now) for totals in self._series.federations()]

    def _of(self, totals: FederationRow, now: float) -> Health:
        name = totals.federation
        read = self._reads.get(name)
        # Scores follow the count of batches by a moment, so that count alone does not say they are current.
        last = self._series.last_score(name, self._profile)
        if read is None or read.batches != totals.batches or read.recent[-1:] != ([last] if last else []):
            read = self._reads[name] = self._read(totals, last)
        ahead = outlook(read.recent, self._settings.budget_of(name)) if read.recent else None
        return Health(totals, last, ahead, signals(totals, read.recent, read.sites, self._settings, now))

    def _read(self, totals: FederationRow, last: ScoreRow | None) -> _Read:
        if last is None or is_over(last):
            return _Read(totals.batches, [last] if last else [], [])
        first = max(1, last.round - last.window_rounds - BASELINE_ROUNDS - 1)
        recent = list(self._series.scores(totals.federation, self._profile, first))
        return _Read(totals.batches, recent, self._series.parts(totals.federation, "site"))
