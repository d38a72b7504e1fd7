"""Each federation's present state, worked out again only when the federation changes or the clock bears on it."""

import math
import threading
from dataclasses import dataclass, replace
from typing import Any

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts import signals
from fedgauge.scoring.alerts.latest import MANY, NEVER_READ, Latest, LatestRows
from fedgauge.scoring.alerts.rules import SILENCES, alert_rules
from fedgauge.scoring.alerts.signals import LOSS_REMEMBERED_SECONDS, Forecast, Signal, forecast, is_over
from fedgauge.scoring.alerts.study import Study
from fedgauge.scoring.alerts.turns import Failures, Turns
from fedgauge.scoring.incidents.watcher import Watcher

# The signals that follow from a federation's row and latest score alone.
_PLAIN_SIGNALS = frozenset({"telemetry_lost", "budget_spent"})


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Health:
    """One federation's present state: its batch counts, latest score, budget forecast and alert signals.

    `incidents` holds those that stand and raise an alert, as JSON. The signals in `unknown` are yet to be worked out,
    or that `has_failed`, and their alerts stay as they are. Only the signal on silence ages: see `at`.
    """

    totals: FederationRow
    last: ScoreRow | None
    forecast: Forecast | None
    signals: dict[str, Signal]
    incidents: list[dict[str, Any]]
    unknown: frozenset[str] = frozenset()
    has_failed: bool = False

    @property
    def has_totals(self) -> bool:
        """Whether the counts in `totals` are the federation's. They are not if its row has never been readable."""
        return self.totals.stamp_ns != NEVER_READ

    @property
    def silence(self) -> str | None:
        """The name of its signal on silence, if it has one."""
        return next((name for name in SILENCES if name in self.signals), None)

    def at(self, now: float) -> "Health":
        """The same at a later Unix time, if nothing has arrived."""
        if (name := self.silence) is None:
            return self
        return replace(self, signals=self.signals | {name: signals.of_silence(name, self.totals, now)})


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The scoring service's own state at one moment: the age of its figures, and the processor's backlog if known."""

    at_ns: int
    age_seconds: float
    consumer_lag: int | None


class HealthCheck:
    """Keeps each federation's `Health` in `health`, and adds the name of any that changes or goes to `changed`.

    `look` reads the rows and latest scores that have changed. What takes longer is left to `work`, in which the
    federations take turns. Meanwhile a federation keeps its last signals, and they are unknown if it has had none.
    Only `scored` may be called from a second thread.
    """

    def __init__(self, series: Series, profile: str, settings: AlertSettings, watcher: Watcher) -> None:
        self.health: dict[str, Health] = {}
        self.changed: set[str] = set()
        self.turns = Turns(self._step)
        self.rows = LatestRows(series, profile)
        self._series, self._settings, self._watcher = series, settings, watcher
        self._all_signals = frozenset(rule.signal for rule in alert_rules(settings))
        self._failures = Failures(series, "The incidents, scores and sites of %r cannot be read for its alerts")
        self._signal_failures = Failures(series, "The alert signals of %r cannot be worked out")
        self._studies: dict[str, Study] = {}
        self._due_at: dict[str, float] = {}
        self._scored: set[str] = set()
        self._scored_lock = threading.Lock()
        self._now = -math.inf

    def scored(self, federation: str) -> None:
        """Note that a federation's scores have been stored."""
        with self._scored_lock:
            self._scored.add(federation)

    def of_all(self, now: float) -> list[Health]:
        """The health of every federation at the Unix time `now`, however long that takes."""
        self.look(now, scan=True)
        self.work(now, math.inf, math.inf)
        return [self.health[name].at(now) for name in sorted(self.health)]

    def look(self, now: float, *, scan: bool) -> None:
        """Take in what has been scored, what is due at the Unix time `now`, and with `scan` any other change."""
        is_set_back, self._now = now < self._now, now
        due = list(self.health) if is_set_back else [name for name, at in self._due_at.items() if at <= now]
        # No alert may fire on a silence that has already ended.
        if scan or due:
            self.rows.scan()
        with self._scored_lock:
            scored, self._scored = self._scored, set()
        self.rows.unread |= scored
        is_backlog = not self.health and len(self.rows.unread) > MANY
        # An earlier score may have changed although the latest has not.
        for name in (scored & self._studies.keys()).union(self._failures.due(now)):
            self._queue(name)
        for name in self.rows.read(now):
            self._take(name, is_backlog=is_backlog)
        for name in self.health.keys() & {*due, *self._signal_failures.due(now)}:
            if (study := self._studies.get(name)) and study.due_at <= now:
                self._queue(name)
            self._assess(name)

    def work(self, now: float, short_seconds: float, long_seconds: float) -> None:
        """Work for about so long on the federations with little to read, and on those with much."""
        self._now = max(now, self._now)
        self.turns.take(short_seconds, long_seconds)

    def _take(self, name: str, *, is_backlog: bool) -> None:
        """Take in a federation's new row or score."""
        latest, before = self.rows.known.get(name), self.health.get(name)
        is_running = latest and latest.last and not is_over(latest.last)
        if not (latest and is_running) or (before and before.totals.deleted_at != latest.totals.deleted_at):
            self._studies.pop(name, None)
            self.turns.drop(name)
            self._failures.clear(name)
        if is_running:
            if name not in self._studies:
                self._studies[name] = Study(self._series, self._settings, self._watcher)
            self._queue(name, is_backlog=is_backlog)
        self._assess(name)

    def _queue(self, name: str, *, is_backlog: bool = False) -> None:
        self._studies[name].outdate()
        self.turns.add(name, is_backlog=is_backlog)

    def _step(self, name: str) -> bool:
        study, (totals, last, _) = self._studies[name], self.rows.known[name]
        assert last is not None
        before, has_more = study.findings, None
        with self._failures.caught(name, self._now):
            has_more = study.step(totals, last, self._now)
        if has_more is not None and study.findings is not before:
            self._failures.clear(name)
        if has_more is None or study.findings is not before:
            self._assess(name)
        return bool(has_more)

    def _assess(self, name: str) -> None:
        """Make a federation's health from what has been read of it."""
        self.changed.add(name)
        self._due_at.pop(name, None)
        if (latest := self.rows.known.get(name)) is None:
            self.health.pop(name, None)
            self._signal_failures.clear(name)
            return
        health = Health(latest.totals, latest.last, None, {}, [], self._all_signals, has_failed=True)
        if name not in self.rows.failures:
            with self._signal_failures.caught(name, self._now):
                health = self._health(latest)
                self._signal_failures.clear(name)
        self.health[name] = health
        if (due_at := self._next_due(health)) < math.inf:
            self._due_at[name] = due_at

    def _health(self, latest: Latest) -> Health:
        (totals, last, accepted_g), now = latest, self._now
        name = totals.federation
        if last is None:
            return Health(totals, None, None, signals.of_telemetry(totals, now, has_an_end=True), [])
        budget_g, has_failed = self._settings.budget_of(name), name in self._failures
        if is_over(last):
            ahead = forecast(last, None, budget_g)
            # Its alerts end with it, except that a spent budget stays spent.
            return Health(totals, last, ahead, signals.of_budget(ahead, last, accepted_g), [])
        findings = None if has_failed else self._studies[name].findings
        ahead = forecast(last, findings.closed if findings else None, budget_g)
        has_an_end = signals.has_an_end(last, has_server=bool(findings and findings.has_server))
        found = signals.of_telemetry(totals, now, has_an_end=has_an_end) | signals.of_budget(ahead, last, accepted_g)
        if findings:
            return Health(totals, last, ahead, found | findings.signals, findings.incidents)
        known = _PLAIN_SIGNALS.union(SILENCES if has_an_end else ())
        found = {key: signal for key, signal in found.items() if key in known}
        return Health(totals, last, ahead, found, [], self._all_signals - known, has_failed)

    def _next_due(self, health: Health) -> float:
        """The Unix time at which a federation's alerts may change although nothing arrives."""
        totals, limit = health.totals, self._settings.alert_silent_seconds
        times = [study.due_at] if (study := self._studies.get(totals.federation)) else []
        if (silence := health.silence) and health.signals[silence].value <= limit:
            times.append(totals.last_received_at + limit)
        if (lost := health.signals.get("telemetry_lost")) and lost.value:
            times.append(totals.last_loss_at + LOSS_REMEMBERED_SECONDS)
        return min(times, default=math.inf)
