"""The service's data as one request may see it. The reading routes have no other way to it."""

import time
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import Depends, Request

from fedgauge.errors import UnknownFederationError
from fedgauge.infra.alerting.monitor import Evaluation, Monitor
from fedgauge.infra.http.one_federation import only
from fedgauge.infra.http.scopes import Reach, Scope
from fedgauge.infra.pipeline import Pipeline
from fedgauge.model.sums import added, by_phase
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.signals import Forecast
from fedgauge.scoring.scoreboard import Scoreboard


class Reader:
    """The scoreboard and the monitor, without what lies outside `scope`."""

    def __init__(self, scope: Scope, pipeline: Pipeline, monitor: Monitor) -> None:
        self.scope, self._monitor, self._profile = scope, monitor, pipeline.scorer.profile.name
        self.series = pipeline.series if scope.federation is None else only(scope.federation, pipeline.series)
        self.scoreboard = Scoreboard(self.series, pipeline.scorer)

    def federations(self) -> list[dict[str, Any]]:
        """Each federation's headline figures."""
        return self._monitor.headlines() if self.scope.federation is None else self.scoreboard.federations()

    def forecast(self, federation: str) -> Forecast:
        """A federation's emissions so far, their forecast, and its budget."""
        return self.scoreboard.forecast(federation, self._monitor.settings.budget_of(federation))

    def metrics(self) -> bytes:
        """Each federation's present state, in Prometheus's text format."""
        federations = self._own_health(self._monitor.health(self.scope.federation))
        return self._monitor.exposition.text(federations, time.time(), self.consumer_lag(), self.age_seconds())

    def alerts(self) -> list[dict[str, Any]]:
        """The alerts as of this moment."""
        return self._own_alerts(self._monitor.alerts(self.scope.federation))

    def latest(self, among: list[str] | None = None) -> Evaluation:
        """The monitor's last evaluation, of some federations or of all, for which no store is asked."""
        if among is None and self.scope.federation is not None:
            among = [self.scope.federation]
        at, federations, alerts = self._monitor.latest(among)
        return Evaluation(at, self._own_health(federations), self._own_alerts(alerts))

    def age_seconds(self) -> float:
        """The time since everything that had arrived was last counted and scored."""
        return self._monitor.age_seconds()

    def totals(self, federation: str) -> dict[str, Any]:
        """What `Collector.status` reads. A federation that has sent nothing yet has a budget, and no figures."""
        if not self.scope.covers(federation):
            raise UnknownFederationError(federation, ())
        # Before the figures, since it must be true of them. Until the service has caught up once, it is unknown.
        lag = None if self._monitor.freshness.current_at is None else self.age_seconds()
        settings, last = self._monitor.settings, self.series.last_score(federation, self._profile)
        sums = added(region.sums for region in self.series.parts(federation, "region"))  # which are few
        kwh, grams = by_phase(sums, "kwh")["total"], by_phase(sums, "g")["total"]
        budget_g = settings.budget_of(federation)
        return {
            "energy_kwh": kwh if kwh else None,
            "emissions_g": grams if kwh else None,
            "budget_g": budget_g,
            "budget_spent": None if budget_g is None else grams > budget_g,
            "round": last and last.round,
            "kwh_per_byte": settings.kwh_per_byte,
            "lag_seconds": lag,
        }

    def consumer_lag(self) -> int | None:
        """The records that the processor has yet to count, or None if that is unknown or counts others' too."""
        return self._of_all_federations(self._monitor.consumer_lag)

    def freshness(self, evaluated_at: float) -> dict[str, Any]:
        """How old the figures of an evaluation are, as the overview gives it."""
        freshness = self._monitor.freshness
        return {
            "started_at": freshness.started_at,
            "age_seconds": max(time.time() - evaluated_at, self.age_seconds()),
            "has_caught_up": freshness.current_at is not None,
            "waiting_batches": self._of_all_federations(freshness.waiting_batches),
        }

    def _own_health(self, federations: Iterable[Health]) -> list[Health]:
        return [one for one in federations if self.scope.covers(one.totals.federation)]

    def _own_alerts(self, alerts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return [alert for alert in alerts if self.scope.covers(alert["federation"])]

    def _of_all_federations(self, count: int | None) -> int | None:
        return count if self.scope.reach is Reach.EVERYTHING else None


async def _admitted(request: Request) -> Reader:
    reader: Reader = request.state.reader
    return reader


# A route's parameter of this type is the reader that the application admitted.
Admitted = Annotated[Reader, Depends(_admitted)]
