"""The built-in evaluator. Its state and its undelivered notices are on disk, so a restart repeats neither."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedgauge.database import Database, Schema
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.report import iso_time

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
_COLUMNS = "federation, name, state, since, pending_since, severity, summary"


class AlertBook:
    """An alert's state is `firing`, `resolved`, or None while it has only ever been pending."""

    def __init__(self, data_dir: Path, profile: str, rules: Sequence[Rule], *, notify: bool) -> None:
        self.database = Database(data_dir / "alerts.db", ALERTS_SCHEMA, durable=True)
        self._profile, self._rules, self._notify = profile, {rule.name: rule for rule in rules}, notify

    def evaluate(self, federations: Sequence[Health], now: float) -> None:
        present = {
            (health.totals.federation, name): signal
            for health in federations
            for name, signal in health.signals.items()
            if name in self._rules
        }
        with self.database.transaction() as sql:
            stored = {row[:2]: row[2:] for row in self._rows()}
            for federation, name in sorted(present.keys() | stored.keys()):
                before = stored.get((federation, name), (None, None, None, None, None))
                state, since, pending_since, severity, summary = before
                rule, signal = self._rules.get(name), present.get((federation, name))
                if rule and signal and rule.holds(signal.value, firing=state == "firing"):
                    pending_since = now if pending_since is None else pending_since
                    if state == "firing" or now - pending_since >= rule.for_seconds:
                        state, severity, summary = "firing", rule.severity, f"{federation}: {signal.cause}."
                else:
                    state, pending_since = state and "resolved", None
                since = since if state == before[0] else now
                if (after := (state, since, pending_since, severity, summary)) != before:
                    row = (federation, name, *after)
                    sql.execute("REPLACE INTO alerts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (self._profile, *row))
                    if self._notify and state != before[0]:
                        sql.execute(
                            "INSERT INTO notices VALUES (NULL, ?, ?, 0, ?)", (now, now, json.dumps(_document(row)))
                        )

    def alerts(self) -> list[dict[str, Any]]:
        """Firing ones first, and the newest first among equals."""
        rows = sorted((row for row in self._rows() if row[2]), key=lambda row: (row[2] != "firing", -row[3]))
        return [_document(row) for row in rows]

    def _rows(self) -> list[Any]:
        return self.database.query(f"SELECT {_COLUMNS} FROM alerts WHERE profile = ?", self._profile)


def _document(row: Sequence[Any]) -> dict[str, Any]:
    federation, name, state, since, _, severity, summary = row
    alert = {"name": name, "federation": federation, "state": state, "summary": summary}
    return alert | {"severity": severity, "since": iso_time(since)}
