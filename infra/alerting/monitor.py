"""The background loops that keep the alerts and the status series current."""

import threading
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from fedgauge.dashboards.prometheus import Exposition
from fedgauge.errors import UnavailableError
from fedgauge.infra.alerting import webhook
from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.infra.freshness import Freshness
from fedgauge.infra.pipeline import Pipeline
from fedgauge.scoring.alerts.health import Health, HealthCheck, Heartbeat
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.scoring.overview import headline_of
from fedgauge.settings import Settings

_CHECK_SECONDS = 1.0
_FLEET_SECONDS = 2.0
_STATUS_SECONDS = 10.0
# Grafana needs recent points of idle federations too. The more there are, the more heartbeats go between two.
_REFRESHED_PER_BEAT, _MOST_BEATS = 200, 6
# The scorer says at once which federations have new rounds. A change to a row alone, such as a rejected batch, is found
# by asking for every row's version, which the loop does the less often the more there are.
_SCANNED_PER_SECOND = 200
# How long federations take turns while requests wait, the pause in which those go ahead, and how long one takes turns.
_TURNS_SECONDS = 0.05
_YIELD_SECONDS = 0.002
_LONGEST_READ_SECONDS = 3.0
# How often the loop stores what a request has evaluated, and how long that request waits if the loop is held up.
_SAVE_SECONDS = 0.05
_LONGEST_SAVE_SECONDS = 3.0


class Evaluation(NamedTuple):
    """Every federation's state and every alert, as they stood at the Unix time `at`."""

    at: float
    federations: list[Health]
    alerts: list[dict[str, Any]]


class Monitor:
    """Watches every federation for the scoring service. Only its loops, the methods `run...`, write.

    Where a method takes a `federation`, it reads no other, and answers for that one alone.
    """

    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self._pipeline, self._webhook = pipeline, settings.alert_webhook
        self.settings, self._rules = settings, alert_rules(settings)
        profile = pipeline.scorer.profile.name
        self._check = HealthCheck(pipeline.series, profile, settings, pipeline.scorer.watcher)
        pipeline.scorer.on_scored(self._check.scored)
        self._evaluator = AlertEvaluator(settings.data_dir, profile, self._rules, notify=self._webhook is not None)
        # One lock over reading and evaluating, so that an older state is never evaluated after a newer one.
        self._lock = threading.Lock()
        self._has_loop = False
        self._health: dict[str, Health] = {}  # as last evaluated; replaced and never changed
        self._looked_at: float | None = None
        self._deletions: Mapping[str, float] = {}
        self._unsettled: set[str] = set()
        self._unpublished: set[str] = set()
        self.consumer_lag: int | None = None
        self.freshness = Freshness(pipeline)
        self.exposition = Exposition()
        # The first use creates or migrates the file, and that must not fall to a request. `run` reports a failure.
        with suppress(UnavailableError):
            self._evaluator.federations()

    def health(self, federation: str | None = None) -> list[Health]:
        """Each federation's present state, by name. Its silence is as long as it was when that state began."""
        self._catch_up(federation)
        return self._listed(None if federation is None else [federation])

    def headlines(self) -> list[dict[str, Any]]:
        """Every federation's headline figures."""
        self._look(scan=True)
        return [headline_of(one) for one in self._listed(None)]

    def alerts(self, federation: str | None = None) -> list[dict[str, Any]]:
        """The alerts as of this moment. It waits for `run` to store them, so that a kill undoes none that was shown."""
        self._catch_up(federation)
        alerts = self._evaluator.last_evaluated(time.time(), None if federation is None else [federation])
        if self._has_loop:
            self._evaluator.wait_until_saved(_LONGEST_SAVE_SECONDS)
        return alerts

    def latest(self, among: Collection[str] | None = None) -> Evaluation:
        """The last evaluation, of some federations or of all. Only the first has to be waited for."""
        if self._looked_at is None:
            self._catch_up(None)
        at = self._looked_at or 0.0
        return Evaluation(at, self._listed(among), self._evaluator.last_evaluated(at, among))

    def age_seconds(self) -> float:
        """The time since everything that had arrived was last counted and scored, or else since the start."""
        return max(0.0, time.time() - (self.freshness.current_at or self.freshness.started_at))

    def run(self, stop: threading.Event) -> None:
        """Once a second until `stop` is set, evaluate and store the alerts, and publish the status for Grafana."""
        self._has_loop = True
        with self._lock:
            self._unpublished.update(self._health)
        # `stamp` is the heartbeat whose time the signals are written with, and `beats` have followed it.
        stamp, beats, heartbeat_at, scan_at = None, 0, 0.0, 0.0
        stopping = False
        while not stopping:
            # One more pass after the stop, so that what was scored last is published too.
            if stopping := stop.is_set():
                self._catch_up(None)
            else:
                if scan := time.monotonic() >= scan_at:
                    scan_at = time.monotonic() + len(self._health) / _SCANNED_PER_SECOND
                self._look(scan=scan, doubt=True)
                self._work(0)
            self._evaluator.save()
            self._pipeline.scorer.watcher.save()
            if beat := not stopping and time.monotonic() >= heartbeat_at:
                self.consumer_lag = None
                # With Kafka down every federation falls silent, and that must still be published.
                with suppress(UnavailableError):
                    self.consumer_lag = self._pipeline.consumer_lag()
                heartbeat_at = time.monotonic() + _STATUS_SECONDS
            if beat or stamp is None:
                heartbeat, beats = Heartbeat(time.time_ns(), self.age_seconds(), self.consumer_lag), beats + 1
            if stamp is None or (beat and beats >= min(_MOST_BEATS, len(self._health) / _REFRESHED_PER_BEAT)):
                stamp, beats = heartbeat, 0
                self._publish_status(stamp, is_new=True)
            else:
                if beat:
                    self._pipeline.publish_status([], self._rules, heartbeat)
                self._publish_status(stamp, is_new=False)
            check_at = time.monotonic() + _CHECK_SECONDS
            while time.monotonic() < check_at and not stop.wait(_YIELD_SECONDS if self._check.turns else _SAVE_SECONDS):
                if self._check.turns:
                    self._work(_TURNS_SECONDS)
                self._evaluator.save()
        self._has_loop = False

    def run_fleet(self, stop: threading.Event) -> None:
        """Publish each run's summary and incidents for Grafana until `stop` is set. No alert waits for that."""
        health, latest, began = None, None, time.monotonic()
        stopping = False
        while not stopping:
            # A call with work left over has taken the whole pause, and is followed by the next at once.
            if stopping := stop.wait(max(0.0, began + _FLEET_SECONDS - time.monotonic())):
                self._catch_up(None)
            began = time.monotonic()
            if latest is None or health is not self._health:
                health, latest = self._health, self.latest()
            self._pipeline.publish_fleet(latest.federations, latest.alerts)

    def run_webhook(self, stop: threading.Event) -> None:
        """Deliver the stored notices to the webhook, if there is one, until `stop` is set."""
        while not stop.wait(_CHECK_SECONDS):
            if self._webhook is not None:
                webhook.deliver(self._evaluator.database, self._webhook, time.time())

    def _listed(self, among: Collection[str] | None) -> list[Health]:
        health = self._health
        return [health[name] for name in sorted(health if among is None else health.keys() & among)]

    def _publish_status(self, heartbeat: Heartbeat, *, is_new: bool) -> None:
        """Publish the federations that have changed, and with a new heartbeat all that Grafana's rules watch."""
        with self._lock:
            health, changed, self._unpublished = self._health, self._unpublished, set()
        self.exposition.prepare(health[name] for name in changed & health.keys())
        # A finished federation without a budget has no signals, and is written only when it changes.
        names = changed.union(name for name, one in health.items() if one.signals) if is_new else changed
        now = time.time()
        if (due := [health[name].at(now) for name in names & health.keys() if health[name].has_totals]) or is_new:
            self._pipeline.publish_status(due, self._rules, heartbeat)

    def _catch_up(self, federation: str | None) -> None:
        """Evaluate what has changed. Long work is left to the loop, if that is running."""
        self._look(scan=federation is None, federation=federation)
        turns, deadline = self._check.turns, time.monotonic() + _LONGEST_READ_SECONDS
        while not self._has_loop and turns:
            self._work(_TURNS_SECONDS)
        while (turns.short if federation is None else federation in turns.short) and time.monotonic() < deadline:
            self._work(0)

    def _look(self, *, scan: bool, doubt: bool = False, federation: str | None = None) -> None:
        """Read the rows and latest scores that have changed, and evaluate those federations."""
        with self._lock:
            now, check, is_first = time.time(), self._check, self._looked_at is None
            deletions = self._pipeline.deletions()
            deleted = {name for name, _ in deletions.items() - self._deletions.items()}
            check.rows.unread |= deleted if federation is None else deleted | {federation}
            if doubt:
                check.rows.doubt_next()
            check.look(now, scan=scan or is_first)
            # The first time, also those that have gone while no service ran.
            check.changed |= deleted | self._unsettled | (self._evaluator.federations() if is_first else set())
            self._deletions = deletions
            self._evaluate(now)
            self._looked_at = now

    def _work(self, long_seconds: float) -> None:
        with self._lock:
            self._check.work(now := time.time(), _TURNS_SECONDS, long_seconds)
            self._evaluate(now)

    def _evaluate(self, now: float) -> None:
        check = self._check
        if names := check.changed:
            federations = [check.health[name].at(now) for name in names if name in check.health]
            self._evaluator.forget(
                {name: self._deletions[name] for name in names & self._deletions.keys()}, federations, now
            )
            self._unsettled = self._unsettled - names | self._evaluator.evaluate(federations, now, names)
            self._unpublished.update(name for name in names if check.health.get(name) is not self._health.get(name))
            self._health = check.health.copy()
        check.changed.clear()
