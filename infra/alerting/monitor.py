"""The background loops that keep the alerts and the status series current."""

import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from fedgauge.errors import UnavailableError
from fedgauge.infra.alerting import webhook
from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.infra.freshness import Freshness
from fedgauge.infra.pipeline import Pipeline
from fedgauge.scoring.alerts.health import Health, HealthCheck, Heartbeat
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.settings import Settings

_CHECK_SECONDS = 1.0
_FLEET_SECONDS = 2.0
_STATUS_SECONDS = 10.0
# How often the loop stores what a request has evaluated, and how long that request waits if the loop is held up.
_SAVE_SECONDS = 0.05
_LONGEST_SAVE_SECONDS = 3.0


class Evaluation(NamedTuple):
    """Every federation's state and every alert, as they stood at the Unix time `at`."""

    at: float
    federations: list[Health]
    alerts: list[dict[str, Any]]


class Monitor:
    """Watches every federation for the scoring service. Only its loops, the methods `run...`, write."""

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self._pipeline, self._webhook = pipeline, settings.alert_webhook
        self.settings, self._rules = settings, alert_rules(settings)
        profile = pipeline.scorer.profile.name
        self._check = HealthCheck(pipeline.series, profile, settings, pipeline.scorer.watcher)
        self._evaluator = AlertEvaluator(settings.data_dir, profile, self._rules, notify=self._webhook is not None)
        self._lock = threading.Lock()
        self._has_loop = False
        self._latest: Evaluation | None = None
        self.consumer_lag: int | None = None
        self.freshness = Freshness(pipeline)
        # The first use creates or migrates the file, and that must not fall to a request. `run` reports a failure.
        with suppress(UnavailableError):
            self._evaluator.alerts()

    def health(self) -> list[Health]:
        """Every federation's present state, from the series."""
        with self._lock:
            return self._check.of_all(time.time(), self.freshness.current_at)

    def alerts(self) -> list[dict[str, Any]]:
        """The alerts as of this moment. It waits for `run` to store them, so that a kill undoes none that was shown."""
        alerts = self._evaluate().alerts
        if self._has_loop:
            self._evaluator.wait_until_saved(_LONGEST_SAVE_SECONDS)
        return alerts

    def latest(self) -> Evaluation:
        """The last evaluation. Only the first has to be waited for."""
        return self._latest or self._evaluate()

    def age_seconds(self) -> float:
        """The time since everything that had arrived was last counted and scored, or else since the start."""
        return max(0.0, time.time() - (self.freshness.current_at or self.freshness.started_at))

    def run(self, stop: threading.Event) -> None:
        """Once a second until `stop` is set, evaluate and store the alerts, and publish the status for Grafana."""
        self._has_loop = True
        published: dict[str, object] = {}
        heartbeat, heartbeat_at = None, 0.0
        stopping = False
        while not stopping:
            # One more pass after the stop, so that what was scored last is published too.
            stopping = stop.is_set()
            federations = self._evaluate().federations
            self._evaluator.save()
            self._pipeline.scorer.watcher.save()
            if beat := not stopping and time.monotonic() >= heartbeat_at:
                self.consumer_lag = None
                # With Kafka down every federation falls silent, and that must still be published.
                with suppress(UnavailableError):
                    self.consumer_lag = self._pipeline.consumer_lag()
                heartbeat_at = time.monotonic() + _STATUS_SECONDS
            if beat or heartbeat is None:
                heartbeat = Heartbeat(time.time_ns(), self.age_seconds(), self.consumer_lag)
            # A finished federation without a budget has no signals, and is written only when it changes.
            versions = {
                one.totals.federation: (one.totals, one.totals.repeated_batches, one.last) for one in federations
            }
            due = [
                one
                for one in federations
                if (beat and one.signals) or published.get(one.totals.federation) != versions[one.totals.federation]
            ]
            if beat or due:
                self._pipeline.publish_status(due, self._rules, heartbeat)
            published = dict(versions)
            check_at = time.monotonic() + _CHECK_SECONDS
            while time.monotonic() < check_at and not stop.wait(_SAVE_SECONDS):
                self._evaluator.save()
        self._has_loop = False

    def run_fleet(self, stop: threading.Event) -> None:
        """Publish each run's summary and incidents for Grafana until `stop` is set. No alert waits for that."""
        stopping = False
        while not stopping:
            stopping = stop.wait(_FLEET_SECONDS)
            _, federations, alerts = self._evaluate() if stopping else self.latest()
            self._pipeline.publish_fleet(federations, alerts)

    def run_webhook(self, stop: threading.Event) -> None:
        """Deliver the stored notices to the webhook, if there is one, until `stop` is set."""
        while not stop.wait(_CHECK_SECONDS):
            if self._webhook is not None:
                webhook.deliver(self._evaluator.database, self._webhook, time.time())

    def _evaluate(self) -> Evaluation:
        # One lock over both steps, so that an older state is never evaluated after a newer one.
        with self._lock:
            now = time.time()
            federations = self._check.of_all(now, self.freshness.current_at)
            self._evaluator.forget(self._pipeline.deletions(), federations, now)
            self._evaluator.evaluate(federations, now)
            self._latest = Evaluation(now, federations, self._evaluator.alerts())
            return self._latest
