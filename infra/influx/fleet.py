"""Each run's present state and its incidents, as the points that Grafana's tables list.

They are overwritten as they change. InfluxDB keeps a field that is left out, so each is always written.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from influxdb_client.client.write.point import Point

from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.points import WITHDRAWN, PointFields, budget_fields, plain_point
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.wording import incident_document, shown_names
from fedgauge.scoring.overview import STATES, overview_row
from fedgauge.scoring.scorer import Scorer

INCIDENTS_LISTED = 200
# Finding the incidents of old runs can take long after a start, and those in progress must not wait for all of them.
_PASS_SECONDS = 5.0


class FleetPoints:
    """Keeps the measurements `run` and `incident` current."""

    def __init__(self, influx: Influx, scorer: Scorer) -> None:
        self._influx, self._scorer = influx, scorer
        self._runs: dict[str, PointFields] = {}
        self._incidents: dict[str, list[Incident]] = {}

    def publish(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Write what has changed, the latest runs first. After a few seconds it leaves the rest to the next call."""
        self._forget_if_lost()
        deadline, alerts_of = time.monotonic() + _PASS_SECONDS, defaultdict(list)
        for alert in alerts:
            alerts_of[alert["federation"]].append(alert)
        for health in sorted(federations, key=lambda one: -one.totals.last_received_at):
            if time.monotonic() > deadline:
                return
            name, stamp_ns = health.totals.federation, health.totals.stamp_ns
            incidents = self._scorer.watcher.record(health.totals, self._scorer.series).incidents
            if incidents != self._incidents.get(name):
                self._influx.write(self._incident_points(name, stamp_ns, incidents))
                self._incidents[name] = incidents
            if (fields := _run_fields(health, alerts_of[name], incidents)) != self._runs.get(name):
                tags = {"federation": name, "profile": self._scorer.profile.name}
                self._influx.write([plain_point("run", stamp_ns, tags, fields | {"written": time.time_ns()})])
                self._runs[name] = fields

    def forget(self, federation: str) -> None:
        """Have a federation's points written again, if it has any from now on."""
        self._runs.pop(federation, None)
        self._incidents.pop(federation, None)

    def _forget_if_lost(self) -> None:
        """Have everything written again if points have gone, as with a database that was dropped and rebuilt."""
        query = 'SELECT count("urgency") FROM "run" WHERE "profile" = $profile AND time >= 0'
        if sum(count for _, count in self._influx.query(query, profile=self._scorer.profile.name)) < len(self._runs):
            self._runs, self._incidents = {}, {}

    def _incident_points(self, federation: str, stamp_ns: int, incidents: list[Incident]) -> Iterator[Point]:
        """A point for each place in the list. A late event can shorten it, and the places beyond are then unlisted."""
        ranked = sorted(incidents, key=lambda one: (one.last_round is not None, -one.first_round))[:INCIDENTS_LISTED]
        names = shown_names(self._scorer.series.parts(federation, "site")) if ranked else {}
        tags = {"federation": federation}
        for place, incident in enumerate(ranked):
            document = incident_document(incident, names)
            fields = {key: document[key] for key in ("id", "name", "severity", "first_round", "excess_g", "summary")}
            fields |= {"last_round": incident.last_round or WITHDRAWN, "place": place, "listed": True}
            yield plain_point("incident", stamp_ns + place, tags, fields)
        query = 'SELECT "place" FROM "incident" WHERE "federation" = $federation AND "listed" = true AND time >= 0'
        for stamped, _ in self._influx.query(query, federation=federation):
            if not stamp_ns <= stamped < stamp_ns + len(ranked):
                yield plain_point("incident", stamped, tags, {"listed": False})


def _run_fields(health: Health, alerts: list[dict[str, Any]], incidents: list[Incident]) -> PointFields:
    row = overview_row(health, alerts)
    standing = [one.kind.name for one in incidents if one.last_round is None and one.severity != "info"]
    firing = [alert["name"] for alert in alerts if alert["state"] == "firing"]
    last = health.last
    fields: PointFields = {
        "state": row["state"],
        "urgency": STATES.index(row["state"]),
        "troubles": ", ".join(sorted({*firing, *standing})),
        "standing_incidents": len(standing),
        "reached": last.reached if last else None,
        "trust": row["trust_score"],
        "trust_high": last.cumulative.bounds[1] if last else None,
        "sustainability": row["sustainability"],
        "sustainability_ceiling": row["sustainability_ceiling"],
        "emitted_g": row["emissions_g"],
        "last_received_ms": 1000 * health.totals.last_received_at or None,
        **budget_fields(health.forecast),
    }
    return {name: WITHDRAWN if value is None else value for name, value in fields.items()}
