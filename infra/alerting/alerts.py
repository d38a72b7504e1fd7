"""The built-in alert evaluator. Its states and undelivered notices are on disk, so a restart repeats neither."""

import json
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fedgauge.amounts import iso_time
from fedgauge.database import Database, Schema
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.rules import INCIDENT_KINDS, SILENCES, Rule
from fedgauge.scoring.alerts.signals import Signal, of_silence

ALERTS_SCHEMA = Schema(
    [
        """CREATE TABLE IF NOT EXISTS alerts (
            profile TEXT, federation TEXT, name TEXT, state TEXT, since REAL, pending_since REAL,
            severity TEXT, summary TEXT, PRIMARY KEY (profile, federation, name)
        )""",
        """CREATE TABLE IF NOT EXISTS notices (
            id INTEGER PRIMARY KEY AUTOINCREMENT, made_at REAL, due_at REAL, attempts INTEGER, alert TEXT
        )""",
    ],
)
_INCIDENT_NAMES = frozenset(kind.name for kind in INCIDENT_KINDS)
_FORGET = "DELETE FROM alerts WHERE profile = ? AND federation = ? AND name = ?"
_FORGET_OTHERS = """DELETE FROM alerts
    WHERE profile = ? AND federation = ? AND name GLOB ? AND name != ? AND state = 'resolved'"""


class _Alert(NamedTuple):
    """One rule's state for one federation. `state` is None until it has fired, and `since` is when it last changed.

    Each incident has an alert of its own, whose `name` is the rule's, a slash, and the incident's id.
    """

    federation: str
    name: str
    state: Literal["firing", "resolved"] | None = None
    since: float = 0.0
    pending_since: float | None = None
    severity: str | None = None
    summary: str | None = None


class _Transition(NamedTuple):
    before: _Alert
    after: _Alert


class AlertEvaluator:
    """Decides which alerts fire and resolve, and keeps their states in alerts.db.

    Only `save` writes. `evaluate` holds its changes in memory until then, so that a route can give the present states
    without writing, and an alert that a reader has seen is still stored and notified, with the same `since`.
    """

    def __init__(self, data_dir: Path, profile: str, rules: Sequence[Rule], *, notify: bool) -> None:
        self.database = Database(data_dir / "alerts.db", ALERTS_SCHEMA, durable=True)
        # A connection of its own, so that reading never waits for a write.
        self._reader = Database(data_dir / "alerts.db", ALERTS_SCHEMA)
        self._profile, self._rules, self._notify = profile, {rule.signal: rule for rule in rules}, notify
        self._unsaved: list[_Transition] = []
        self._saved_count = 0
        # By federation, its health at its last evaluation, and the alerts that have ever fired.
        self._evaluated: dict[str, tuple[Health | None, list[_Alert]]] = {}
        self._lock = threading.Condition()

    def evaluate(self, federations: Sequence[Health], now: float, among: Collection[str] | None = None) -> set[str]:
        """Compare the federations' signals with the rules, and change the alerts' states in memory.

        The alerts of any other federation resolve, if `among` names it or is None. Returns the federations that must
        be evaluated again although they do not change: an alert is about to fire, or a change may yet be overruled.
        """
        present = {health.totals.federation: health for health in federations}
        signals = {
            (federation, name): (rule, signal)
            for federation, health in present.items()
            for name, rule, signal in self._signals(health)
        }
        with self._lock:
            alerts = self._current(among)
            evaluated: dict[str, list[_Alert]] = {federation: [] for federation in among or ()}
            unsettled = set()
            for key in sorted(signals.keys() | alerts.keys()):
                after = before = alerts.get(key) or _Alert(*key)
                if key in signals or not _is_unknown(before, present.get(key[0])):
                    rule, signal = signals.get(key) or (None, None)
                    after = _next_state(self._as_of(before, now), rule, signal, now)
                    if after.pending_since is not None and after.state != "firing":
                        unsettled.add(key[0])
                if after != before:
                    self._unsaved.append(_Transition(before, after))
                if after.state:
                    evaluated.setdefault(key[0], []).append(after)
            # Replaced and not changed, since `last_evaluated` takes no lock.
            last = {} if among is None else self._evaluated.copy()
            for federation, fired in evaluated.items():
                last[federation] = (present.get(federation), fired)
                if not fired:
                    del last[federation]
            self._evaluated = last
            return unsettled | {after.federation for _, after in self._unsaved}

    def forget(self, deletions: Mapping[str, float], federations: Sequence[Health], now: float) -> None:
        """End the alerts of runs that were deleted at these Unix times, and drop them. A firing one resolves first."""
        if not deletions:
            return
        present = {health.totals.federation for health in federations}
        with self._lock:
            for (federation, name), alert in sorted(self._current(deletions).items()):
                if alert == (nothing := _Alert(federation, name)):
                    continue
                since = alert.since if alert.state else alert.pending_since or 0.0
                if federation not in present or since < deletions[federation] <= now:
                    ended = _next_state(self._as_of(alert, now), None, None, now)
                    self._unsaved += [_Transition(alert, ended), _Transition(ended, nothing)]

    def save(self) -> None:
        """Store the changes so far, with a webhook notice for each firing and resolution. Call it from one thread."""
        if not (changes := self._unsaved.copy()):
            return
        with self.database.transaction() as sql:
            stored = self._stored(self.database, {after.federation for _, after in changes})
            for before, after in changes:
                key = (after.federation, after.name)
                if stored.get(key, _Alert(*key)) != before:
                    continue  # a second service on this folder has changed it, and has made the notice
                stored[key] = after
                if after == _Alert(*key):
                    sql.execute(_FORGET, (self._profile, *key))
                    continue
                sql.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (self._profile, *after))
                if self._notify and after.state != before.state:
                    notice = (after.since, after.since, json.dumps(_document(after)))
                    sql.execute("INSERT INTO notices VALUES (NULL, ?, ?, 0, ?)", notice)
                if after.state == "resolved" and "/" in after.name:
                    # The run's own list has every incident, so of each kind only the last to end is kept here.
                    kind = (self._profile, after.federation, after.name.partition("/")[0] + "/*", after.name)
                    sql.execute(_FORGET_OTHERS, kind)
        with self._lock:
            del self._unsaved[: len(changes)]
            self._saved_count += len(changes)
            self._lock.notify_all()

    def wait_until_saved(self, seconds: float) -> None:
        """Wait, at most `seconds`, until another thread has saved the changes so far."""
        with self._lock:
            count = self._saved_count + len(self._unsaved)
            self._lock.wait_for(lambda: self._saved_count >= count, seconds)

    def alerts(self) -> list[dict[str, Any]]:
        """Every alert that has ever fired, as JSON: firing ones first, and the newest first among equals."""
        with self._lock:
            return _documents(alert for alert in self._current(None).values() if alert.state)

    def last_evaluated(self, now: float, among: Collection[str] | None = None) -> list[dict[str, Any]]:
        """The same from memory, as `evaluate` left them, of some federations or of all. Silences last until `now`."""
        last = self._evaluated
        names = last if among is None else last.keys() & among
        return _documents(self._as_of(alert, now) for name in names for alert in last[name][1])

    def federations(self) -> set[str]:
        """The federations that have the state of any alert."""
        with self._lock:
            return {federation for federation, _ in self._current(None)}

    def _as_of(self, alert: _Alert, now: float) -> _Alert:
        """An alert with the summary that it has by now. A silence's grows, and is not stored anew every minute."""
        if alert.name != SILENCES[0] or alert.state != "firing":
            return alert
        health, _ = self._evaluated.get(alert.federation, (None, None))
        if health is None or (name := health.silence) is None:
            return alert
        return alert._replace(summary=_summary(alert, of_silence(name, health.totals, now)))

    def _signals(self, health: Health) -> Iterator[tuple[str, Rule, Signal]]:
        """A federation's signals, each with its alert's name and its rule, if that is switched on."""
        for name, signal in health.signals.items():
            if (rule := self._rules.get(name)) and name not in _INCIDENT_NAMES:
                yield rule.name, rule, signal
        for incident in health.incidents:
            if rule := self._rules.get(incident["name"]):
                yield f"{rule.name}/{incident['id']}", rule, Signal(1, incident["summary"].removesuffix("."))

    def _current(self, among: Collection[str] | None) -> dict[tuple[str, str], _Alert]:
        unsaved = (after for _, after in self._unsaved if among is None or after.federation in among)
        return self._stored(self._reader, among) | {(alert.federation, alert.name): alert for alert in unsaved}

    def _stored(self, database: Database, among: Collection[str] | None) -> dict[tuple[str, str], _Alert]:
        columns = "federation, name, state, coalesce(since, 0.0), pending_since, severity, summary"
        query = f"SELECT {columns} FROM alerts WHERE profile = ?"
        if among is None:
            rows = database.query(query, self._profile)
        else:
            query += " AND federation IN (SELECT value FROM json_each(?))"
            rows = database.query(query, self._profile, json.dumps(list(among), ensure_ascii=False))
        return {row[:2]: _Alert(*row) for row in rows}


def _is_unknown(alert: _Alert, health: Health | None) -> bool:
    """Whether an alert's signal is yet to be worked out, as opposed to gone."""
    return health is not None and alert.name.partition("/")[0] in health.unknown


def _next_state(alert: _Alert, rule: Rule | None, signal: Signal | None, now: float) -> _Alert:
    """The alert after one evaluation. It resolves when its rule is switched off, or its signal is gone."""
    firing = alert.state == "firing"
    if not (rule and signal and rule.holds(signal.value, firing=firing)):
        quiet = alert._replace(pending_since=None)
        return quiet._replace(state="resolved", since=now) if firing else quiet
    pending_since = now if alert.pending_since is None else alert.pending_since
    if not firing and now - pending_since < rule.for_seconds:
        return alert._replace(pending_since=pending_since)
    since, summary = alert.since if firing else now, _summary(alert, signal)
    return _Alert(alert.federation, alert.name, "firing", since, pending_since, rule.severity, summary)


def _summary(alert: _Alert, signal: Signal) -> str:
    return f"{alert.federation}: {signal.cause}."


def _documents(alerts: Iterable[_Alert]) -> list[dict[str, Any]]:
    ranked = sorted(alerts, key=lambda alert: (alert.state != "firing", -alert.since, alert.federation, alert.name))
    return [_document(alert) for alert in ranked]


def _document(alert: _Alert) -> dict[str, Any]:
    name, _, incident = alert.name.partition("/")
    fields = {"name": name, "federation": alert.federation, "state": alert.state, "summary": alert.summary}
    fields |= {"severity": alert.severity, "since": iso_time(alert.since)}
    return fields | {"incident": incident} if incident else fields
